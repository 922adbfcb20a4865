"""Writes a file for every tag of format 1, and records what the loaded objects expose through the public interface."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from PIL import Image
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import whyso
from whyso import Explainer, maskers, surrogates

PARQUET_NAMES = ("attribution", "estimated", "interactions", "cohorts", "reason", "contrasts", "verdict", "polars")
MASKER_NAMES = ("nearest", "gaussian", "gibbs", "gan")
SURROGATE_NAMES = ("tree-proxy", "missing-proxy", "neighbours")
GENERATOR_UNIT_COUNT = 4
PUBLIC_FIELDS = {
    "Attribution": "values base prediction stderr players outputs exact converged semantics evaluations",
    "Semantics": "index absence scale method additive notes",
    "Interactions": "pairs values stderr main total attribution",
    "Reason": "kept players names prediction interval holds_for minimality conditions details coverage gap threshold "
    "remaining_gap",
    "Contrast": "changed players names prediction outcome found impossible minimality conditions details",
    "Condition": "feature name operator threshold sign weight or_missing",
    "Reasons": "necessary relevant complete",
    "Verdict": "holds outcome",
    "Correlations": "matrix names",
}


def build_table(row_count=60):
    index = np.arange(row_count)
    jobs = np.array(["a", "b", "c"])
    return pd.DataFrame({"age": 20 + 7 * index % 45, "pay": index % 11 / 4, "job": jobs[index % 3]})


def predict_score(table):
    return table["age"].to_numpy() / 16 + table["pay"].to_numpy() * (table["job"] == "b").to_numpy()


def predict_red(inputs):
    return [0.125 + 0.75 * ("red" in str(item)) for item in inputs]


def predict_brightness(images):
    return [np.mean(image) / 255 for image in images]


def attribute_table(table):
    explainer = Explainer(lambda rows: np.arange(rows.shape[0]) % 3, table[:1])
    return explainer.attribute(table, "leave-one-out")


def build_results():
    """Return each type of result, by the stem of its file name."""
    table = build_table()[["age", "pay"]]
    scores = predict_score(build_table())
    labels = np.where(scores > 3, "yes", "no")
    classifier = DecisionTreeClassifier(max_depth=3, random_state=0).fit(table, labels)
    regressor = DecisionTreeRegressor(max_depth=2, random_state=0).fit(table, scores)
    tree_explainer = Explainer(classifier, table)
    attribution = tree_explainer.attribute(table[:4])
    function_explainer = Explainer(lambda rows: np.sin(rows.sum(1)), np.eye(12)[:2])
    image_explainer = Explainer(predict_brightness, masker=maskers.Image("grid", 4, 0))
    return {
        "attribution": attribution.with_ids(["007", "008", "009", None]),
        "estimated": function_explainer.attribute(np.arange(24).reshape(2, 12) / 32, "permutation", budget=200),
        "summed": attribution.summed({"both": ["age", "pay"]}),
        "interactions": tree_explainer.interactions(table[:2]),
        "cohorts": attribution.cohorts(["u", "v", "u", "v"]),
        "reason": Explainer(regressor, table).reason(table[:1], widen=True),
        "reasons": tree_explainer.reasons(table[:1], 2),
        "contrasts": tree_explainer.contrast_each(table[:2]),
        "verdict": tree_explainer.check(table[:1], {"age": (0, None)}),
        "text": Explainer(predict_red).attribute("a red\ncar"),
        "document": Explainer(predict_red).reason({"a": 1, "b": [{"$": "red"}, float("nan")]}),
        "image": image_explainer.reason(Image.new("RGB", (4, 4), "white")),
    }


def build_table_type_results():
    """Return a result for each type of table and of cell, by the stem of its file name."""
    import torch

    pandas_table = pd.DataFrame(
        {
            "float": np.array([1.5, np.nan], np.float32),
            "nullable": pd.array([1, None], "Int16"),
            "category": pd.Categorical(["y", None], ["y", "x"], ordered=True),
            "instant": pd.to_datetime(["2020-01-01", None]).tz_localize("UTC"),
            "band": pd.cut([1, 5], [0, 4, 10]),
        },
        pd.MultiIndex.from_tuples([("x", 1), ("y", 2)], names=["key", None]),
    )
    polars_table = pl.DataFrame({"a": [1.0, None], "b": ["x", None], "c": [datetime.date(2020, 1, 2)] * 2})
    scalars = [datetime.time(1, 2), datetime.timedelta(1, 2), Decimal("1.50"), b"\0x", np.datetime64("2020-01-02")]
    identifiers = {"id": np.array(scalars, object)}
    constant_explainer = Explainer(lambda rows: rows.sum(1), masker=maskers.Constant(0))
    dict_explainer = Explainer(lambda inputs: inputs["u"].sum((1, 2)), {"u": np.zeros((1, 2, 2))})
    tensor_explainer = Explainer(lambda images: images.mean((1, 2, 3)), masker=maskers.Image("grid", 4, 0))
    return {
        "pandas": attribute_table(pandas_table),
        "polars": attribute_table(polars_table),
        "arrow": attribute_table(pa.table({"a": [1.0, None], "b": ["x", "y"]})),
        "sparse": constant_explainer.attribute(sparse.eye_array(3).tocsr()),
        "scalars": constant_explainer.attribute(np.ones((5, 1))).with_ids(identifiers),
        "arrays": dict_explainer.attribute({"u": np.ones((2, 2, 2))}),
        "tensor": tensor_explainer.reason(torch.ones(3, 6, 6)),
    }


def build_fitted_objects():
    """Return each type of fitted masker, surrogate and configuration, by the stem of its file name."""
    table = build_table()
    estimator = HistGradientBoostingRegressor(max_iter=3, max_depth=2, learning_rate=0.5)
    proxy_options = {"estimator": estimator, "min_fidelity": -10}
    configuration = {"type": "knn", "share": 0.2, "filters": {"max_count": 2}, "processing": {"learn_cov_matrix": 1}}
    return {
        "correlations": whyso.Correlations.fit(table),
        "nearest": maskers.Nearest.fit(table, 4),
        "gaussian": maskers.Gaussian.fit(table, 4),
        "gibbs": maskers.Gibbs.fit(table[:12], 4, sweeps=2),
        "gan": shrink_generator(maskers.GAN.fit(table, 4, steps=2)),
        "tree-proxy": surrogates.TreeProxy.fit(predict_score, table, **proxy_options),
        "missing-proxy": surrogates.MissingProxy.fit(predict_score, table, **proxy_options),
        "neighbours": surrogates.Neighbours.fit(predict_score, table, share=0.2),
        "configuration": whyso.configure(predict_score, configuration, table),
    }


def shrink_generator(masker):
    """Keep only the first units of the first hidden layer, so that the file is small."""
    input_layer = masker.layers[0]
    output_layer = masker.layers[-1]
    hidden_weights = output_layer[:GENERATOR_UNIT_COUNT]
    skip_weights = output_layer[-len(input_layer) :]
    masker.layers[:] = [input_layer[:, :GENERATOR_UNIT_COUNT], np.vstack([hidden_weights, skip_weights])]
    return masker


def describe_value(value):
    """Return the documented content of a loaded result as JSON types."""
    class_name = type(value).__name__
    field_names = PUBLIC_FIELDS.get(class_name, "").split()
    description = {name: describe_value(getattr(value, name)) for name in field_names}
    if class_name in ("Many", "Reasons"):
        description["items"] = [describe_value(item) for item in value]
    if class_name == "Cohorts":
        description["items"] = {name: describe_value(item) for name, item in value.items()}
    if description:
        return description
    if isinstance(value, pd.DataFrame):
        return describe_value(value.to_numpy(object))
    if isinstance(value, np.ndarray | np.generic):
        return describe_value(value.tolist())
    if isinstance(value, list | tuple):
        return [describe_value(item) for item in value]
    return value


def describe_file(path):
    """Return the fields of a saved result, or the output of a saved masker, surrogate or configuration."""
    rows = build_table(2)
    if path.stem == "configuration":
        return describe_value(whyso.configure(predict_score, path).attribute(rows).values)
    loaded = whyso.load(path)
    if path.stem in MASKER_NAMES:
        return describe_value(loaded.sample(rows[:1], [True, False, False]))
    if path.stem in SURROGATE_NAMES:
        return describe_value(Explainer(loaded).attribute(rows).values)
    return describe_value(loaded)


def write_files(output_directory):
    """Save every object, and return the description of each file by its name."""
    saveables = build_results() | build_table_type_results() | build_fitted_objects()
    paths = [output_directory / f"{name}.json" for name in saveables]
    paths += [output_directory / f"{name}.parquet" for name in PARQUET_NAMES]
    for path in paths:
        saveables[path.stem].save(path)
    return {path.name: json.loads(json.dumps(describe_file(path))) for path in paths}
