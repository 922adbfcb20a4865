"""A corrupt model file raises `WhysoError`, and never crashes the process."""

import json
import re

import numpy as np
import pytest
from samples import create_catboost, create_lightgbm, create_xgboost, generate_mixed_data, generate_numeric_data

from whyso import Explainer, WhysoError
from whyso.trees import read

X, Y = generate_numeric_data()
MODEL_FACTORIES = {
    "model.json": create_xgboost,
    "model.ubj": create_xgboost,
    "model.txt": create_lightgbm,
    "model.cbm": create_catboost,
    "deep.cbm": lambda: create_catboost(grow_policy="Depthwise"),
}
CORRUPTION_COUNT = 150


def test_file_that_its_library_cannot_load_is_rejected(tmp_path):
    text = create_lightgbm().fit(X, Y).booster_.model_to_string()
    path = tmp_path / "model.txt"
    path.write_text(text.replace("objective=regression", "objective=regr", 1))
    with pytest.raises(WhysoError, match="its library must run it, but cannot"):
        Explainer(path, X[:2])


@pytest.mark.parametrize("file_name", MODEL_FACTORIES)
def test_truncated_or_corrupt_file_never_crashes(tmp_path, file_name):
    path = tmp_path / file_name
    model = MODEL_FACTORIES[file_name]().fit(X, Y)
    booster = getattr(model, "booster_", model)
    booster.save_model(str(path))
    content = path.read_bytes()

    for fraction in (0, 0.01, 0.3, 0.6, 0.9):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(WhysoError, match=re.escape(file_name)):
            read(path)

    if path.suffix == ".cbm":
        byte_pattern = rb"[\x00-\x10]"  # Sizes and offsets consist of small bytes.
        replacements = [b"\x00", b"\x07", b"\xbf"]
    else:
        byte_pattern = rb"\d"
        replacements = [b"0", b"9", b"-", b"99999"]
    offsets = [match.start() for match in re.finditer(byte_pattern, content)]
    rng = np.random.default_rng(0)
    for offset in rng.choice(offsets, CORRUPTION_COUNT):
        replacement = replacements[rng.integers(len(replacements))]
        path.write_bytes(content[:offset] + replacement + content[offset + 1 :])
        try:
            attribution = Explainer(path).attribute(X[:3])
        except WhysoError:
            continue
        attribution.check_additivity()


def fit_categorical_catboost():
    frame, target = generate_mixed_data(categorical_dtype=object)
    return create_catboost(cat_features=["town", "job"]).fit(frame, target)


def test_corrupt_catboost_categorical_data_is_rejected(tmp_path):
    def get_ctr_tables(document):
        return document["ctr_data"].values()

    def get_splits(document):
        return [split for tree in document["oblivious_trees"] for split in tree["splits"]]

    path = tmp_path / "model"
    fit_categorical_catboost().save_model(str(path), format="json")
    corruptions = [
        (lambda document: [document], {"ctr_data": {}}),
        (get_ctr_tables, {"hash_stride": 0}),
        (get_ctr_tables, {"hash_stride": 2**31}),
        (get_ctr_tables, {"counter_denominator": np.nan}),
        (get_splits, {"split_index": 2**31}),
        (lambda document: document["features_info"]["ctrs"], {"ctr_type": "x"}),
        (lambda document: document["features_info"]["categorical_features"], {"flat_feature_index": 9}),
    ]
    for select_nodes, corrupt_fields in corruptions:
        document = json.loads(path.read_text())
        for node in select_nodes(document):
            node.update(corrupt_fields)
        with pytest.raises(WhysoError, match="damaged"):
            read(document)


def test_truncated_catboost_category_tables_are_rejected(tmp_path):
    path = tmp_path / "model"
    fit_categorical_catboost().save_model(str(path))
    path.write_bytes(path.read_bytes()[:-40])  # The file ends with the category tables, which only CatBoost reads.
    with pytest.raises(WhysoError, match="CatBoost cannot read it"):
        read(path)


def build_xgboost_document():
    booster = create_xgboost().fit(X, Y).get_booster()
    return json.loads(booster.save_raw("json"))


@pytest.mark.parametrize(
    ("field", "node_index", "value", "message"),
    [
        ("left_children", 1, 0, "cycle"),
        ("split_indices", 0, 4, "outside the model's 4"),
        ("split_type", 0, 7, "split type 7"),
    ],
)
def test_invalid_xgboost_node_is_rejected(field, node_index, value, message):
    document = build_xgboost_document()
    first_tree = document["learner"]["gradient_booster"]["model"]["trees"][0]
    first_tree[field][node_index] = value
    with pytest.raises(WhysoError, match=message):
        Explainer(document)


def test_unknown_xgboost_objective_is_rejected():
    document = build_xgboost_document()
    document["learner"]["objective"]["name"] = "reg:new"
    with pytest.raises(WhysoError, match="reg:new"):
        Explainer(document)
