"""Every result round-trips through JSON and Parquet, and invalid files are rejected."""

import dataclasses
import datetime
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from samples import create_xgboost, generate_mixed_data
from scipy import sparse

import whyso
from whyso import Explainer, WhysoError, maskers
from whyso.data.tables import Table

SAVED_DIRECTORY = Path(__file__).parent / "saved"
EARLY_STOP_PROBABILITY = 0.15
FRAME, TARGET = generate_mixed_data()
MIXED_PANDAS_FRAME = pd.DataFrame(
    {
        "a": np.array([1.5, np.nan, np.inf], np.float32),
        "A": np.array([2**62 + 1, 0, 1]),
        "$": pd.array([1, None, 3], "Int16"),
        "when": pd.to_datetime(["2020-01-01", None, "2021-06-01"]).tz_localize("Europe/Paris"),
        "day": pd.to_datetime(["2020-01-01", None, "2021-06-01"]),
        "band": pd.cut([1, 5, 9], [0, 4, 10]),
        "base": pd.Series(["", "é", None], dtype="string").array,
        "quarter": pd.PeriodIndex(["2020Q1", None, "1999Q4"], freq="Q-MAR"),
        "flag": [True, False, True],
    },
    index=pd.MultiIndex.from_tuples([("x", 1), ("y", 2), ("z", 3)], names=["key", None]),
)
MIXED_POLARS_FRAME = pl.DataFrame(
    {
        "a": [1.0, None, np.nan],
        "b": [1, None, 3],
        "c": ["x", None, "y"],
        "d": [datetime.date(2020, 1, 2)] * 3,
        "e": pl.Series(["x", None, "y"], dtype=pl.Enum(["y", "x", "z"])),
    }
)


def detect_red(inputs):
    return [0.1 + 0.8 * ("red" in str(item)) for item in inputs]


@functools.cache
def get_tree_explainer():
    labels = np.digitize(TARGET, np.quantile(TARGET, [0.3, 0.6]))
    return Explainer(create_xgboost("Classifier", enable_categorical=True).fit(FRAME, labels))


def attribute_table(rows):
    """Return an attribution that stores `rows`. The model reads no cell, so it accepts every dtype."""
    explainer = Explainer(lambda table: np.arange(table.shape[0]) % 3, rows[:1])
    return explainer.attribute(rows, "leave-one-out")


def estimate_attribution():
    explainer = Explainer(lambda rows: np.sin(rows.sum(axis=1)), np.eye(14)[:2])
    return explainer.attribute(np.ones((2, 14)) / 3, budget=200)


def attribute_sparse_matrix():
    explainer = Explainer(lambda rows: rows.sum(axis=1), masker=maskers.Constant(0))
    return explainer.attribute(sparse.eye_array(3).tocsr())


def attribute_named_arrays():
    explainer = Explainer(lambda arrays: arrays["u"].sum(axis=(1, 2)), {"u": np.zeros((1, 2, 2))})
    return explainer.attribute({"u": np.ones((2, 2, 2))})


def find_image_reason():
    explainer = Explainer(lambda images: [np.mean(image) / 255 for image in images], masker=maskers.Image("grid", 4, 0))
    return explainer.reason(Image.new("RGB", (6, 6), "white"))


RESULT_FACTORIES = {
    "values": lambda: get_tree_explainer().attribute(FRAME[:9]).with_ids([*"abcdefgh", None]),
    "no rows": lambda: get_tree_explainer().attribute(FRAME[:0]),
    "sliced": lambda: get_tree_explainer().attribute(FRAME[:9])[[3, 1], ["job", "age"], 1],
    "summed": lambda: get_tree_explainer().attribute(FRAME[:3]).summed({"both": ["age", "job"]}),
    "estimated": estimate_attribution,
    "pandas": lambda: attribute_table(MIXED_PANDAS_FRAME),
    "polars": lambda: attribute_table(MIXED_POLARS_FRAME),
    "arrow": lambda: attribute_table(pa.table({"a": [1.0, None], "b": ["x", "y"]})),
    "sparse": attribute_sparse_matrix,
    "arrays": attribute_named_arrays,
    "interactions": lambda: get_tree_explainer().interactions(FRAME[:4]),
    "cohorts": lambda: get_tree_explainer().attribute(FRAME[:20]).cohorts("job"),
    "reason": lambda: get_tree_explainer().reason(FRAME[:1], widen=True),
    "reasons": lambda: get_tree_explainer().reasons(FRAME[:1], 2),
    "contrast": lambda: get_tree_explainer().contrast(FRAME[:1]),
    "contrasts": lambda: get_tree_explainer().contrast_each(FRAME[:3]),
    "verdict": lambda: get_tree_explainer().check(FRAME[:1], {"age": (0, None)}),
    "text": lambda: Explainer(detect_red).attribute("a red\ncar"),
    "document": lambda: Explainer(detect_red).attribute({"$": "array", "b": [{"c": "red"}, float("nan")]}),
    "document reason": lambda: Explainer(detect_red).reason({"a": None, "b": [{"$": "red"}]}),
    "image": find_image_reason,
}


def convert_to_dense(array):
    return array.toarray() if sparse.issparse(array) else np.asarray(array)


def list_items(container):
    return list(container.items() if isinstance(container, dict) else container)


def assert_deep_equal(actual, expected):
    """Assert recursively that `actual` has the types and the values of `expected`. NaN equals NaN."""
    if isinstance(expected, Table):
        assert actual.names == expected.names
        assert_deep_equal(actual.native, expected.native)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pl.DataFrame | pa.Table):
        assert expected.equals(actual)
        assert actual.schema == expected.schema
    elif isinstance(expected, np.ndarray | Image.Image) or sparse.issparse(expected):
        assert type(actual) is type(expected)
        assert_array_equal(convert_to_dense(actual), convert_to_dense(expected), strict=True)
    elif dataclasses.is_dataclass(expected):
        assert type(actual) is type(expected)
        for field in dataclasses.fields(expected):
            assert_deep_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict | list | tuple):
        assert type(actual) is type(expected)
        assert len(actual) == len(expected)
        for actual_item, expected_item in zip(list_items(actual), list_items(expected)):
            assert_deep_equal(actual_item, expected_item)
    elif hasattr(expected, "parents"):  # A hierarchy of players.
        assert_deep_equal(actual.parents, expected.parents)
    else:
        are_both_nan = actual != actual and expected != expected
        assert actual == expected or are_both_nan


def replace_random_node(document, replacement, rng):
    """Descend from the root of a JSON document along random keys, and replace the node where the descent stops."""
    parent = document
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        key = rng.choice(keys)
        child = parent[key]
        has_children = isinstance(child, dict | list) and len(child) > 0
        if not has_children or rng.random() < EARLY_STOP_PROBABILITY:
            parent[key] = replacement
            return
        parent = child


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
@pytest.mark.parametrize("result_name", RESULT_FACTORIES)
def test_result_round_trips(result_name, suffix, tmp_path):
    result = RESULT_FACTORIES[result_name]()
    path = tmp_path / f"it's[1]{suffix}"  # The name has a quote and glob characters.

    result.save(path)
    loaded = whyso.load(path)

    assert_deep_equal(loaded, result)
    assert repr(loaded) == repr(result)
    if suffix == ".json":
        json.loads(path.read_text(), parse_constant=pytest.fail)  # Standard JSON has no NaN or Infinity.


def test_pandas_reads_saved_parquet_file(tmp_path):
    attribution = get_tree_explainer().attribute(FRAME[:5])
    path = tmp_path / "values.parquet"
    attribution.save(path)
    expected = attribution.to_frame()
    assert_array_equal(pd.read_parquet(path)[list(expected)], expected)


@pytest.mark.parametrize("file_name", ["values-1.json", "values-1.parquet"])
def test_version_1_attribution_loads(file_name):
    attribution = whyso.load(SAVED_DIRECTORY / file_name)
    assert attribution.players == ["size", "kind"]
    assert attribution.outputs == ["output"]
    assert attribution.semantics.absence == "interventional"
    assert_allclose(attribution.values[..., 0], [[-1, 0.5], [1, -0.5]])
    assert attribution.data.native["kind"].tolist() == ["a", "b"]
    assert attribution.ids.get_column(0).tolist() == ["007", "008"]


def test_version_1_reason_loads():
    reason = whyso.load(SAVED_DIRECTORY / "reason-1.json")
    assert reason.conditions == ["x0 > 0.5"]


def test_version_1_masker_loads():
    masker = whyso.load(SAVED_DIRECTORY / "masker-1.json")
    assert_array_equal(masker.sample([2.0, 0], [True, False]), [[2, 4]])


def test_invalid_or_newer_json_file_is_rejected(tmp_path):
    document = json.loads((SAVED_DIRECTORY / "values-1.json").read_text())
    valid_content = json.dumps(document)
    invalid_contents = [
        (json.dumps(document | {"version": 2}), "newer whyso, in format 2"),
        (valid_content[:-9], "cut short or damaged"),
        (valid_content.replace('"Semantics"', '"os.system"'), "names 'os.system'"),
        (valid_content.replace('["size", "kind"], "outputs"', '["size"], "outputs"'), "values does not have the shape"),
        ("[1]", "not written by whyso"),
    ]
    path = tmp_path / "invalid.json"
    for content, message in invalid_contents:
        path.write_text(content)
        with pytest.raises(WhysoError, match=message):
            whyso.load(path)


def test_parquet_file_of_another_program_is_rejected(tmp_path):
    path = tmp_path / "plain.parquet"
    FRAME.to_parquet(path)
    with pytest.raises(WhysoError, match="not written by whyso"):
        whyso.load(path)


@settings(max_examples=300)
@given(
    source_path=st.sampled_from(sorted(SAVED_DIRECTORY.glob("*.json"))),
    rng=st.randoms(),
    replacement=st.sampled_from([None, -1, 10**12, "x", [], {}, [[0]], 0.5]),
)
def test_corrupt_file_raises_whyso_error_or_loads_as_declared_class(tmp_path, source_path, rng, replacement):
    document = json.loads(source_path.read_text())
    replace_random_node(document, replacement, rng)
    path = tmp_path / "corrupt.json"
    path.write_text(json.dumps(document))
    try:
        loaded = whyso.load(path)
    except WhysoError as error:
        assert str(error)
    else:
        assert type(loaded).__name__ == document["kind"]


def test_failed_save_keeps_existing_file(tmp_path):
    path = tmp_path / "existing.json"
    path.write_text("earlier")
    reason = Explainer(detect_red).reason({"a": {"red"}})

    with pytest.raises(WhysoError, match="holds a set"):
        reason.save(path)

    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]
