"""Categorical columns are mapped to the codes that a booster was trained with."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import create_catboost, create_lightgbm, create_xgboost, generate_mixed_data

from whyso import Explainer, WhysoError
from whyso.trees import read


def reverse_town_categories(frame):
    """Return a frame with the same towns, but with other category codes."""
    towns = frame["town"]
    return frame.assign(town=towns.cat.reorder_categories(towns.cat.categories[::-1]))


@pytest.mark.parametrize(
    "model", [create_xgboost(enable_categorical=True), create_lightgbm(), create_catboost(cat_features=["town", "job"])]
)
def test_values_are_independent_of_table_type_and_column_order(model):
    frame, y = generate_mixed_data()
    model.fit(frame, y)
    explainer = Explainer(model, frame[:20])
    expected = explainer.attribute(frame).values

    text_frame = frame.astype({"town": str, "job": str})
    tables = [
        reverse_town_categories(frame),
        text_frame,
        pl.from_pandas(frame),
        pl.from_pandas(text_frame),
        pa.table(frame),
        pa.table(text_frame),
    ]
    for table in tables:
        assert_array_equal(explainer.attribute(table).values, expected)

    column_order = [2, 3, 0, 1]
    result = explainer.attribute(frame.iloc[:, column_order].assign(extra="text"))
    assert result.players == ["pay", "job", "age", "town", "extra"]
    assert_array_equal(result.values[:, :-1], expected[:, column_order])
    assert_array_equal(result.values[:, -1], 0)

    series = frame.iloc[3]
    assert_array_equal(explainer.attribute(series).values, expected[3:4])

    unpickled_explainer = pickle.loads(pickle.dumps(explainer))
    assert_array_equal(unpickled_explainer.attribute(frame).values, expected)


@pytest.mark.parametrize("key", ["values", "utf8_bytes"])
def test_xgboost_category_labels_are_read_from_either_key(key):
    frame, y = generate_mixed_data()
    model = create_xgboost(enable_categorical=True).fit(frame, y)
    document = json.loads(model.get_booster().save_raw("json"))
    for encoding in document["learner"]["gradient_booster"]["model"]["cats"]["enc"]:
        saved_key = "values" if "values" in encoding else "utf8_bytes"
        encoding[key] = encoding.pop(saved_key)

    assert_allclose(read(document).predict(frame)[:, 0], model.predict(frame), atol=1e-5)


def test_xgboost_without_recorded_labels_uses_category_codes_of_input():
    frame, y = generate_mixed_data()
    codes = frame.assign(town=frame["town"].cat.codes, job=frame["job"].cat.codes).to_numpy()
    model = create_xgboost("Classifier", enable_categorical=True, feature_types=["q", "c", "q", "c"])
    model.fit(codes, y > np.median(y))
    explainer = Explainer(model)

    for rows in (frame[:20], reverse_town_categories(frame)[:20]):
        result = explainer.attribute(rows)
        assert_allclose(result.prediction[:, 0], model.predict(rows, output_margin=True), atol=1e-5)
        for contrast, label in zip(explainer.contrast_each(rows), model.predict(rows), strict=True):
            assert contrast.prediction == label
            assert contrast.outcome != label
            assert model.predict(contrast.witness) == contrast.outcome
    with pytest.raises(WhysoError, match="did not record the labels of column 'town'"):
        explainer.attribute(frame.astype({"town": str}))


@pytest.mark.parametrize("store_count", [3, 6])
def test_lightgbm_labels_belong_to_category_column_and_not_to_categorical_feature(tmp_path, store_count):
    rng = np.random.default_rng(0)
    size_names = ["small", "medium", "large"]
    sizes = pd.Categorical.from_codes(rng.integers(len(size_names), size=300), size_names, ordered=True)
    frame = pd.DataFrame({"size": sizes, "store": rng.integers(store_count, size=300)})
    y = (frame["size"] == "large") | (frame["store"] == 1)
    model = create_lightgbm("Classifier", learning_rate=0.5).fit(frame, y, categorical_feature=["store"])
    explainer = Explainer(model)

    negative_row = frame[~y][:1]
    contrast = explainer.contrast(negative_row, frozen=["store"])
    assert contrast.minimality == "smallest"
    assert contrast.witness["size"].tolist() == ["large"]

    path = tmp_path / "rows.csv"
    frame.to_csv(path, index=False)
    if store_count == len(size_names):
        # The recorded labels could belong to either column, and a CSV file has no dtypes to resolve that.
        with pytest.raises(WhysoError, match="Column 'size' must hold numbers"):
            next(explainer.stream(path))
    else:
        result = next(explainer.stream(path))
        assert_array_equal(result.values, explainer.attribute(frame).values)
