"""Invalid tables, models and options raise an error that names the cause."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import create_catboost, create_lightgbm, create_xgboost, generate_mixed_data, generate_numeric_data
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from whyso import Explainer, WhysoError, maskers

X, Y = generate_numeric_data()
FRAME = pd.DataFrame(X, columns=list("abcd"))
WIDE_X, _ = generate_numeric_data(row_count=12, column_count=40)
MODELS = [
    create_xgboost(),
    create_lightgbm(),
    create_catboost(),
    RandomForestRegressor(3),
    Ridge(),
    make_pipeline(StandardScaler(), create_xgboost()),
]


def predict_sine_of_sum(rows):
    return np.sin(rows.sum(axis=1))


def get_class_name(model):
    return type(model).__name__


@pytest.mark.parametrize("model", MODELS, ids=get_class_name)
def test_invalid_table_or_background_is_rejected(model):
    model.fit(FRAME, Y)
    explainer = Explainer(model, FRAME[:5])
    invalid_tables = [
        (FRAME.drop(columns="c"), "lacks columns.*'c'"),
        (pd.concat([FRAME, FRAME[["b"]]], axis=1), "repeated names: 'b'"),
        (FRAME.assign(d="many"), "many"),
        (pl.from_pandas(FRAME.assign(d="many")), "many"),
        (X[:, :3], "3 columns, but the model has 4"),
        (np.zeros((2, 2, 4)), "rows by columns"),
        ([[1, 2, 3, 4], [1]], "different lengths"),
        (None, "NoneType"),
    ]
    for table, message in invalid_tables:
        with pytest.raises(WhysoError, match=message):
            explainer.attribute(table)

    invalid_backgrounds = [(FRAME[:0], "empty"), (FRAME[["a"]], "background lacks")]
    for background, message in invalid_backgrounds:
        with pytest.raises(WhysoError, match=message):
            Explainer(model, background)


@pytest.mark.parametrize("model", [*MODELS, SVR(), predict_sine_of_sum], ids=get_class_name)
def test_zero_rows_give_empty_result(model):
    if hasattr(model, "fit"):
        model.fit(FRAME, Y)
    explainer = Explainer(model, FRAME[:5])

    attribution = explainer.attribute(FRAME[:0])
    assert attribution.values.shape == (0, 4, 1)
    assert attribution.base.shape == (0, 1)
    assert len(attribution.to_frame()) == 0
    assert "0 rows" in repr(attribution)

    interactions = explainer.interactions(FRAME[:0])
    assert interactions.to_dense().shape == (0, 4, 4, 1)


@pytest.mark.parametrize(
    "model",
    [
        create_xgboost(),
        create_lightgbm(),
        create_catboost(),
        RandomForestRegressor(),
        SVR(),
        make_pipeline(StandardScaler(), create_xgboost()),
        VotingRegressor([]),
    ],
)
def test_unfitted_model_is_rejected(model):
    with pytest.raises(WhysoError, match="not fitted"):
        Explainer(model, X)


def test_missing_value_is_rejected_if_model_does_not_support_it():
    model = GradientBoostingRegressor(n_estimators=2).fit(FRAME, Y)
    with pytest.raises(WhysoError, match="'a' has a missing value"):
        Explainer(model).attribute(FRAME.assign(a=np.nan))


def test_infinite_value_is_rejected_for_linear_model():
    model = Ridge().fit(FRAME, Y)
    with pytest.raises(WhysoError, match="'b' has a missing or infinite"):
        Explainer(model, FRAME).attribute(FRAME.assign(b=np.inf))


def test_unknown_category_is_rejected_if_model_does_not_support_it():
    frame, target = generate_mixed_data()
    for model in (create_xgboost(enable_categorical=True), make_pipeline(OneHotEncoder(), create_xgboost())):
        model.fit(frame, target)
        with pytest.raises(WhysoError, match="nowhere"):
            Explainer(model).attribute(frame.assign(town="nowhere"))


def test_model_whose_predict_differs_from_its_trees_is_rejected():
    class ShiftedForest(RandomForestRegressor):
        def predict(self, X):
            return super().predict(X) + 1e-4

    model = ShiftedForest(3).fit(X, Y)
    with pytest.raises(WhysoError, match="own predict gives"):
        Explainer(model).attribute(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_names": ["a", "b"]}, "2 names, but 4"),
        ({"feature_names": list("aabc")}, "repeated"),
        ({"output_names": ["a", "b"]}, "2 names, but 1"),
        ({"groups": {"g": ["nothing"]}}, "'nothing'"),
        ({"groups": [[0, 1], [1, 2]]}, "two groups"),
        ({"threads": 0}, "threads"),
        ({"output": "odds"}, "Choose from"),
        ({"output": "probability"}, "probability"),
        ({"output": "log_loss"}, "y="),
        ({"link": "probit"}, "Choose from"),
        ({"masker": maskers.Reference(X[0])}, "not both"),
    ],
)
@pytest.mark.parametrize("model", [create_xgboost().fit(X, Y), predict_sine_of_sum])
def test_invalid_explainer_option_is_rejected(model, options, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(model, X[:3], **options).attribute(X[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "Choose from"),
        ({"method": "tree"}, "sum of trees"),
        ({"method": "owen"}, "need groups"),
        ({"method": "permutation", "index": "banzhaf"}, "does not give Banzhaf"),
        ({"method": "exact"}, "allows 23 players"),
        ({"budget": 0}, "budget must be"),
        ({"precision": -1}, "precision must be"),
        ({"base_margin": [0]}, "tree models"),
    ],
)
def test_invalid_request_is_rejected_before_any_model_call(options, message):
    def fail_on_call(rows):
        pytest.fail("the model was called")

    with pytest.raises(WhysoError, match=message):
        Explainer(fail_on_call, WIDE_X[:5]).attribute(WIDE_X[5:], **options)


@pytest.mark.parametrize("method", ["auto", "kernel", "permutation", "neyman", "lime", "leave-one-out"])
def test_insufficient_budget_error_states_minimum_budget(method):
    explainer = Explainer(predict_sine_of_sum, WIDE_X[:5])
    with pytest.raises(WhysoError, match="too small") as exception_info:
        explainer.attribute(WIDE_X, method, budget=20)
    min_budget = int(re.search(r"budget=(\d+)", str(exception_info.value))[1])

    attribution = explainer.attribute(WIDE_X, method, budget=min_budget)
    assert attribution.evaluations <= len(WIDE_X) * min_budget
    with pytest.raises(WhysoError, match="too small"):
        explainer.attribute(WIDE_X, method, budget=min_budget - 1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rows: predict_sine_of_sum(rows)[:1], "wrong length"),
        (lambda rows: predict_sine_of_sum(rows) * np.nan, "NaN"),
        (lambda rows: predict_sine_of_sum(rows) + np.inf, "infinity"),
        (lambda rows: rows[:, :2] if len(rows) > 1 else rows[:, :1], "changed its output width"),
        (lambda rows: ["yes"] * len(rows), "must return numbers"),
        (42, "not a model"),
    ],
)
def test_invalid_model_or_model_output_is_rejected(model, message):
    with pytest.raises(WhysoError, match=message):
        Explainer(model, X[:3]).attribute(X[3:5])


def test_exception_raised_by_model_keeps_its_traceback():
    def raise_on_large_values(rows):
        if rows.max() >= 50:
            raise ZeroDivisionError
        return predict_sine_of_sum(rows)

    explainer = Explainer(raise_on_large_values, X[:3], threads=2)
    rows = np.vstack([X[:3], X[:3] + 99])
    with pytest.raises(ZeroDivisionError) as exception_info:
        explainer.attribute(rows)
    assert exception_info.traceback[-1].name == "raise_on_large_values"


def test_oversized_dense_array_error_states_its_size():
    rows, target = generate_numeric_data(row_count=200, column_count=30_000)
    model = create_xgboost(n_estimators=1, max_bin=4).fit(rows, target)
    interactions = Explainer(model).interactions(rows)
    with pytest.raises(WhysoError, match=r"1,440\.0 GB"):
        interactions.to_dense()
