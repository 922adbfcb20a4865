"""A dict, or a list of dicts, is explained like the data frame that pandas builds from it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_data import FRAME, TARGET, assert_same_attribution
from numpy.testing import assert_allclose
from samples import create_xgboost, generate_mixed_data
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from whyso import Explainer, maskers
from whyso.data.tables import as_table

PEOPLE, PEOPLE_TARGET = generate_mixed_data(categorical_dtype=object)
CELL_STRATEGIES = [
    st.integers(-(2**62), 2**62),
    st.floats(),
    st.booleans(),
    st.sampled_from(["", "a", "007"]),
    st.floats(width=32).map(np.float32),
    st.integers(0, 9).map(np.int8),
    st.sampled_from([datetime.date(2020, 1, 2), pd.Timestamp("2020-01-02"), Decimal("1.5"), pd.NA, pd.NaT]),
    st.none(),
]


def fit_people_pipeline(estimator, imputes_text):
    text_steps = [SimpleImputer(strategy="most_frequent")] if imputes_text else []
    text_pipeline = make_pipeline(*text_steps, OneHotEncoder(handle_unknown="ignore"))
    preprocessor = make_column_transformer((SimpleImputer(), ["age", "pay"]), (text_pipeline, ["town", "job"]))
    return make_pipeline(preprocessor, estimator).fit(PEOPLE, PEOPLE_TARGET)


@settings(max_examples=150)
@given(data=st.data(), row_count=st.integers(1, 3))
def test_records_have_dtypes_and_cells_of_equivalent_frame(data, row_count):
    columns = {}
    for name in ("a", "b"):
        strategies = data.draw(st.lists(st.sampled_from(CELL_STRATEGIES), min_size=1, max_size=2))
        columns[name] = [data.draw(st.one_of(strategies)) for _ in range(row_count)]
    records = [dict(zip(columns, cells)) for cells in zip(*columns.values())]
    expected = pd.DataFrame(records)
    inputs = [records, columns]
    if row_count == 1:
        inputs.append(records[0])

    for rows in inputs:
        actual = as_table(rows).native
        assert actual.dtypes.equals(expected.dtypes)
        assert actual.isna().equals(expected.isna())
        assert actual[actual.notna()].equals(expected[expected.notna()])
        if row_count == 1:
            assert list(map(type, actual.iloc[0])) == list(map(type, expected.iloc[0]))


def test_dict_of_series_is_aligned_and_keeps_categories():
    columns = {
        "a": pd.Series([1, 2], index=["x", "y"]),
        "b": pd.Series(["v", "u"], index=["y", "x"], dtype="category"),
    }
    pd.testing.assert_frame_equal(as_table(columns).native, pd.DataFrame(columns))


@pytest.mark.parametrize("imputes_text", [False, True])
@pytest.mark.parametrize(
    "estimator", [LinearRegression(), KNeighborsRegressor(), create_xgboost()], ids=["linear", "agnostic", "tree"]
)
def test_record_with_missing_value_has_prediction_of_model(estimator, imputes_text):
    model = fit_people_pipeline(estimator, imputes_text)
    explainers = [Explainer(model, PEOPLE[:5]), Explainer(model, masker=maskers.Nearest.fit(PEOPLE[:30], 2))]
    for name, missing_value in (("job", None), ("job", np.nan), ("age", None)):
        record = {"age": 40, "town": "town 1", "pay": 1.5, "job": "cook", name: missing_value}
        frame = pd.DataFrame([record])
        expected_prediction = model.predict(frame.astype({"job": object}))
        for explainer in explainers:
            attribution = explainer.attribute(record)
            assert_allclose(attribution.prediction[:, 0], expected_prediction, atol=1e-5)
            assert_same_attribution(attribution, explainer.attribute(frame))


def test_nan_in_text_column_needs_no_background():
    model = fit_people_pipeline(create_xgboost(), imputes_text=True)
    record = {"job": np.nan, "age": 40, "town": "town 1", "pay": 1.5}
    frame = pd.DataFrame([record]).astype({"job": object})
    attribution = Explainer(model).attribute(record)
    assert_allclose(attribution.prediction[:, 0], model.predict(frame), atol=1e-5)


@pytest.mark.parametrize("overrides", [{}, {"job": None}, {"job": np.nan}, {"age": None}], ids=str)
@pytest.mark.parametrize("has_background", [False, True])
def test_record_has_reason_and_contrast_of_equivalent_frame(overrides, has_background):
    frame, target = generate_mixed_data()
    model = create_xgboost(enable_categorical=True).fit(frame, target)
    explainer = Explainer(model, frame[:50] if has_background else None)
    record = {"age": 40, "town": "town 1", "pay": 1.5, "job": "007", **overrides}
    row = pd.DataFrame([record])

    record_reason = explainer.reason(record, widen=True)
    frame_reason = explainer.reason(row, widen=True)
    assert record_reason.conditions == frame_reason.conditions
    assert record_reason.coverage == frame_reason.coverage

    record_contrast = explainer.contrast(record, frozen=["town"])
    frame_contrast = explainer.contrast(row, frozen=["town"])
    assert record_contrast.found
    assert record_contrast.conditions == frame_contrast.conditions
    assert record_contrast.witness["age"].dtype == frame_contrast.witness["age"].dtype


def test_linear_booster_accepts_none_in_numeric_column():
    model = xgboost.XGBRegressor(booster="gblinear", n_estimators=5).fit(FRAME, TARGET)
    record = {**FRAME.iloc[0].to_dict(), "b": None}
    expected = model.predict(FRAME[:1].assign(b=np.nan))
    for explainer in (Explainer(model, FRAME[:3]), Explainer(model, masker=maskers.Gaussian.fit(FRAME, 4))):
        for row in (record, pd.DataFrame([record])):
            assert_allclose(explainer.attribute(row).prediction[:, 0], expected, atol=1e-6)
