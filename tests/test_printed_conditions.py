"""Printed conditions and their coverage are true as written, according to the model's `predict`."""

import itertools
import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from samples import create_catboost, create_lightgbm, create_xgboost
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from whyso import Explainer
from whyso.results.conditions import Interval
from whyso.trees import Leaf, Split, build
from whyso.trees.proofs.bounds import KnownValues, choose_bound

NUMBER_PATTERN = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[+-]?\d+)?")
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
MODEL_FACTORIES = {
    "tree": lambda: DecisionTreeClassifier(max_depth=3, random_state=0),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=3, learning_rate=1, min_samples_leaf=5),
    "xgboost": lambda: create_xgboost("Classifier", n_estimators=3),
    "lightgbm": lambda: create_lightgbm("Classifier", n_estimators=3, learning_rate=1),
    "catboost": lambda: create_catboost("Classifier", iterations=3),
    "scaled": lambda: make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=3, random_state=0)),
}
REASON_OPTIONS = [{}, {"widen": True}, {"widen": True, "missing": False}, {"method": "direct"}]


def find_column_name(frame, condition):
    return next(name for name in frame if re.search(rf"\b{name}\b", condition))


def evaluate_condition(frame, condition):
    """Return a mask of the rows that satisfy one printed condition, as pandas evaluates it."""
    is_present = frame[find_column_name(frame, condition)].notna()
    if " is " in condition:
        return is_present if "not" in condition else ~is_present

    allows_missing = condition.endswith(" or missing")
    expression = condition.removesuffix(" or missing")
    expression = expression.replace(" = ", " == ").replace("{", "[").replace("}", "]")
    is_satisfied = frame.eval(expression, engine="python")
    return is_satisfied.where(is_present, allows_missing).astype(bool)


def match_conditions(frame, conditions):
    """Return a mask of the rows that satisfy all printed conditions."""
    matches = pd.Series(True, frame.index)
    for condition in conditions:
        matches &= evaluate_condition(frame, condition)
    return matches.to_numpy()


def list_boundary_values(text, dtype):
    """Return the values of `dtype` at and adjacent to each number in `text`."""
    values = []
    for literal in NUMBER_PATTERN.findall(text):
        if dtype.kind == "f":
            value = dtype.type(literal)
            values += [np.nextafter(value, -np.inf), value, np.nextafter(value, np.inf)]
        else:
            value = math.floor(float(literal))
            values += [value - 1, value, value + 1, value + 2]
    return np.array(values, dtype)


def assert_reason_holds(model, reason, row, frame):
    """Check the row, the rows of `frame`, and every combination of values at the printed bounds."""
    assert match_conditions(row, reason.conditions).all()

    arrays_by_column = {name: [row[name].to_numpy(), frame[name].to_numpy()[:3]] for name in frame}
    for condition in reason.conditions:
        name = find_column_name(frame, condition)
        arrays_by_column[name].append(list_boundary_values(condition, frame[name].dtype))
    column_values = [np.concatenate(arrays) for arrays in arrays_by_column.values()]
    grid = pd.DataFrame(itertools.product(*column_values), columns=frame.columns).astype(frame.dtypes)

    inputs = pd.concat([grid, frame], ignore_index=True)
    matching_inputs = inputs[match_conditions(inputs, reason.conditions)]
    predictions = np.ravel(model.predict(matching_inputs))
    assert (predictions == reason.prediction).all()


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    dtype=st.sampled_from(["float64", "float32", "int64"]),
    scale=st.sampled_from([(0, 0.1), (0, 1), (0, 1e-7), (1_700_000_000, 10), (-3, 0.37), (2**55, 2**34)]),
    has_background=st.booleans(),
)
@example(seed=0, dtype="int64", scale=(1_700_000_000, 10), has_background=False)
@example(seed=0, dtype="float32", scale=(0, 0.1), has_background=True)
@example(seed=0, dtype="float64", scale=(0, 0.1), has_background=True)
def test_printed_reason_holds_in_input_dtype(model_name, seed, dtype, scale, has_background):
    steps = np.random.default_rng(seed).integers(-30, 30, (150, 2))
    offset, step_size = scale
    frame = pd.DataFrame(np.round(offset + step_size * steps, 9), columns=["u", "v"]).astype(dtype)
    if frame.nunique().min() < 3:
        return  # The dtype cannot resolve the step size.
    labels = (np.sin(steps[:, 0] / 7) + steps[:, 1] / 30 > 0).astype(int)
    model = MODEL_FACTORIES[model_name]().fit(frame, labels)
    explainer = Explainer(model, frame if has_background else None)

    for index, options in enumerate(REASON_OPTIONS):
        row = frame[index : index + 1]
        reason = explainer.reason(row, **options)
        assert_reason_holds(model, reason, row, frame)
        if has_background:
            assert reason.coverage == match_conditions(frame, reason.conditions).sum()


@settings(max_examples=300)
@given(
    cut=st.floats(-1e20, 1e20) | st.floats(-9, 9, width=32) | st.integers(-99, 99).map(lambda tenths: tenths / 10),
    tolerance=st.sampled_from([0, 1e-4, 0.03, 1]),
    distance=st.floats(0, 2),
    is_upper=st.booleans(),
    dtype=st.sampled_from([np.dtype("float32"), np.dtype("float64")]),
)
def test_printed_bound_implies_cut_and_includes_row(cut, tolerance, distance, is_upper, dtype):
    def is_proved(values):
        return (np.asarray(values, np.float64) <= cut) == is_upper

    row_value = dtype.type(cut - distance if is_upper else cut + distance)
    known_values = KnownValues(dtype, np.zeros(0))
    operator, bound = choose_bound(cut, cut, tolerance, is_upper, known_values, float(row_value))

    compare = COMPARISONS[operator]
    values = list_boundary_values(f"{bound!r} {cut!r}", dtype)
    assert is_proved(values[compare(values, bound)]).all()
    assert is_proved(values[compare(values.astype(np.float64), bound)]).all()
    assert compare(row_value, bound) == is_proved(row_value)
    spacing = abs(np.spacing(dtype.type(cut)))
    assert abs(bound - cut) <= tolerance + 2 * spacing + 2e-30


def test_printed_bounds_have_few_digits():
    frame, labels = load_iris(return_X_y=True, as_frame=True)
    frame = frame.set_axis(list("abcd"), axis=1)
    for rows in (frame, frame.astype("float32")):
        for model in (
            DecisionTreeClassifier(random_state=0),
            create_xgboost("Classifier"),
            create_lightgbm("Classifier"),
        ):
            model.fit(rows, labels)
            for background in (None, rows):
                reasons = Explainer(model, background).reason_each(rows[::15], widen=True)
                conditions = [condition for reason in reasons for condition in reason.conditions]
                literals = NUMBER_PATTERN.findall(" ".join(conditions))
                assert literals
                assert max(map(len, literals)) <= len("0.799"), literals


def test_rounded_bound_excludes_no_integer_and_no_background_row():
    model = build([Split(0, 1003.54321, Leaf(0.0), Leaf(1.0))], ["x"])

    reason = Explainer(model).reason([[5.0]], interval=0.5)
    assert reason.conditions == ["x <= 1003"]

    reason = Explainer(model, [[0.0], [1003.53], [2000.0]]).reason([[5.0]], interval=0.5)
    assert reason.conditions == ["x <= 1003.54"]
    assert reason.coverage == 2


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
@pytest.mark.parametrize(("encoding", "special_value"), [("sentinel", -1), ("zero", 0), ("codes", 2)])
def test_printed_reason_holds_for_numbers_that_model_rounds_to_special_value(encoding, special_value, dtype):
    min_value = 0 if encoding == "codes" else -3
    frame = pd.DataFrame(np.random.default_rng(0).integers(min_value, 6, (300, 2)), columns=["u", "v"])
    labels = ((frame["u"] == special_value) | (frame["v"] > 3)).astype(int)
    frame = frame.astype(dtype)
    if encoding == "sentinel":
        model = create_xgboost("Classifier", missing=special_value).fit(frame, labels)
    else:
        model = create_lightgbm("Classifier", learning_rate=1, zero_as_missing=encoding == "zero")
        model.fit(frame, labels, categorical_feature=["u"] if encoding == "codes" else [])
    explainer = Explainer(model, frame)

    for index in range(8):
        row = frame[index : index + 1]
        reason = explainer.reason(row, widen=True)
        assert_reason_holds(model, reason, row, frame)
        assert reason.coverage == match_conditions(frame, reason.conditions).sum()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_column_with_unsupported_transformer_is_printed_as_equality(dtype):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["u", "v"]).astype(dtype)
    frame.iloc[1:4] = frame.iloc[0].to_numpy()
    model = make_pipeline(KBinsDiscretizer(5), DecisionTreeClassifier(random_state=0)).fit(frame, frame["u"] > 0.8)

    reason = Explainer(model, frame).reason(frame[:1])

    value = frame["u"].to_numpy()[0]
    assert reason.conditions[0] == f"u = {value!s}"
    assert reason.coverage == match_conditions(frame, reason.conditions).sum() == 4


def test_coverage_counts_missing_values_and_categories_as_printed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 9, (300, 2)), columns=["u", "v"])
    frame = frame.mask(rng.random((300, 2)) < 0.2)
    frame["town"] = pd.Categorical(rng.choice(["p", "q", "r", "s", "t", None], 300))
    labels = (frame["u"] > 5) | frame["town"].isin(["p"])
    model = create_lightgbm("Classifier", learning_rate=1).fit(frame, labels)
    explainer = Explainer(model, frame)
    object_frame = frame.astype({"town": object})

    for index, covers_missing in itertools.product(range(12), (True, False)):
        reason = explainer.reason(frame[index : index + 1], widen=True, missing=covers_missing)
        quoted_conditions = [re.sub(r"\b([pqrst])\b", r"'\1'", condition) for condition in reason.conditions]
        assert reason.coverage == match_conditions(object_frame, quoted_conditions).sum()
        has_missing_note = "missing values are outside the proof" in repr(reason)
        assert has_missing_note != covers_missing


def test_category_that_contains_comma_is_quoted():
    frame = pd.DataFrame({"town": ["Oslo, Norway", "Oslo", "Norway"] * 5})
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(frame, frame["town"] == "Oslo, Norway")
    assert Explainer(model).reason(frame[:1]).conditions == ["town = 'Oslo, Norway'"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_contrast_prints_exact_values_of_witness(dtype):
    values = 2**60 + 1 + 2**40 * np.arange(40) if dtype == "int64" else np.arange(40) / 10
    frame = pd.DataFrame({"u": values}).astype(dtype)
    model = create_xgboost("Classifier").fit(frame, np.arange(40) > 20)
    for index in (7, 33):
        contrast = Explainer(model).contrast(frame[index : index + 1])
        old_value = frame["u"].to_numpy()[index]
        new_value = contrast.witness["u"].to_numpy()[0]
        assert contrast.conditions == [f"u goes from {old_value!s} to {new_value!s}"]


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_cohort_name_is_condition_that_selects_its_rows(dtype):
    values = 1_700_000_001 + np.arange(40) if dtype == "int64" else 1234.5 + np.arange(40) / 1000
    frame = pd.DataFrame({"u": values, "v": 12_345_671 + np.arange(40) % 3}).astype(dtype)
    model = LinearRegression().fit(frame, np.arange(40))
    attribution = Explainer(model, frame).attribute(frame)
    for column, cohort_count in (("u", 2), ("v", 3)):
        cohorts = attribution.cohorts(column)
        assert len(cohorts) == cohort_count
        for name, cohort in cohorts.items():
            expected_rows = frame[match_conditions(frame, [name])]
            assert cohort.data.native.equals(expected_rows)


@given(prediction=st.floats(-1e12, 1e12), distance=st.floats(0, 1e3))
def test_printed_interval_contains_proved_interval(prediction, distance):
    interval = Interval(prediction - distance, prediction + distance)
    printed_low, printed_high = map(float, NUMBER_PATTERN.findall(str(interval)))
    assert printed_low <= interval.low
    assert printed_high >= interval.high
    assert (printed_low, printed_high) == pytest.approx(interval, rel=1e-5)
