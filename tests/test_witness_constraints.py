"""Witnesses and counterexamples respect ranges, rules and groups of dummy columns."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import create_lightgbm, create_xgboost
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from whyso import Explainer, WhysoError
from whyso.trees import Leaf, Split, build

GRID = pd.DataFrame(itertools.product(range(6), repeat=3), columns=list("uvw"))
VALUE_LISTS = st.lists(st.integers(0, 5), min_size=1, max_size=3)
INTERVALS = st.tuples(st.integers(0, 2), st.integers(2, 5))
DUMMY_COLUMNS = ["level_a", "level_b", "level_c"]


def match_rule(frame, rule):
    """Return a mask of the rows that satisfy `rule`, which maps a column to an interval or a list of values."""
    matches = np.ones(len(frame), bool)
    for name, constraint in rule.items():
        if isinstance(constraint, tuple):
            matches &= frame[name].between(*constraint)
        else:
            matches &= frame[name].isin(constraint)
    return matches


def build_dummy_model():
    """Return a model that is 1 for the level `c`, for the invalid input a = b = 1, and otherwise 0."""
    a_and_b_tree = Split(0, 0.5, Leaf(0.0), Split(1, 0.5, Leaf(0.0), Leaf(1.0)))
    c_tree = Split(2, 0.5, Leaf(0.0), Leaf(1.0))
    return build([a_and_b_tree, c_tree], DUMMY_COLUMNS)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 5),
    is_categorical=st.booleans(),
    row_index=st.integers(0, len(GRID) - 1),
    rule=st.dictionaries(st.sampled_from("uvw"), VALUE_LISTS | INTERVALS, min_size=2),
)
def test_list_is_set_of_values_and_tuple_is_interval(seed, is_categorical, row_index, rule):
    weights = np.random.default_rng(seed).normal(size=3)
    labels = np.sin(GRID.to_numpy() @ weights * 0.6) + np.cos(2 * GRID["u"]) > 0.8
    model = DecisionTreeClassifier(max_depth=5, random_state=0)
    if is_categorical:
        model = make_pipeline(OneHotEncoder(), model)
    model.fit(GRID, labels)
    explainer = Explainer(model)
    row = GRID[row_index : row_index + 1]
    has_other_class = model.predict(GRID) != model.predict(row)

    verdict = explainer.check(row, rule, missing=False)
    has_counterexample = has_other_class[match_rule(GRID, rule)].any()
    assert verdict.holds == (not has_counterexample)
    if has_counterexample:
        assert match_rule(verdict.counterexample, rule).all()
        assert verdict.counterexample.dtypes.equals(GRID.dtypes)
        assert model.predict(verdict.counterexample) != model.predict(row)

    ranges = {name: constraint for name, constraint in rule.items() if isinstance(constraint, list)}
    allowed_values = {name: [*values, row[name].item()] for name, values in ranges.items()}
    is_witness = has_other_class & match_rule(GRID, allowed_values)
    change_counts = (row.to_numpy() != GRID).sum(axis=1)

    contrast = explainer.contrast(row, ranges=ranges)
    assert contrast.found == is_witness.any()
    assert contrast.impossible != is_witness.any()
    if contrast.found:
        assert match_rule(contrast.witness, allowed_values).all()
        assert contrast.changed.sum() == change_counts[is_witness].min()


def test_contrast_selects_nearest_listed_value():
    frame = pd.DataFrame({"u": np.arange(10.0)})
    model = DecisionTreeClassifier().fit(frame, frame["u"].isin([1, 4, 7, 9]))
    explainer = Explainer(model)
    for make_collection in (list, set, np.array):
        contrast = explainer.contrast(frame[5:6], ranges={"u": make_collection([9, 7.25, 1, 6])})
        assert contrast.conditions == ["u goes from 5 to 7.25"]


def test_counterexample_satisfies_rule_with_unknown_categories_and_unused_columns():
    frame = pd.DataFrame({"code": [0, 1, 3] * 5, "unused": 7})
    classifier = create_lightgbm("Classifier", min_child_samples=1, learning_rate=1)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), classifier).fit(frame, frame["code"] != 3)
    explainer = Explainer(model)
    row = frame[2:3]

    assert explainer.check(row, {"code": (3, 3), "unused": [1, 9]}).holds
    for constraint, expected_code in (([3, 40], 40), ((3, 9), 4)):
        verdict = explainer.check(row, {"code": constraint, "unused": [1, 9]})
        assert verdict.counterexample.iloc[0].tolist() == [expected_code, 9]


def test_range_that_is_invalid_for_its_column_is_rejected():
    frame = pd.DataFrame({"town": pd.Categorical(list("pqr") * 20), "age": np.arange(60)})
    labels = (frame["town"] == "p") & (frame["age"] > 20)
    explainer = Explainer(create_xgboost("Classifier", enable_categorical=True).fit(frame, labels))
    invalid_ranges = [
        ({"town": ("p", "q")}, "for a set, pass a list"),
        ({"town": (0, 1)}, "holds labels"),
        ({"age": (1, 2, 3)}, "A tuple is an interval"),
        ({"age": (3, -1)}, r"must be \(low, high\)"),
        ({"age": []}, "at least one value"),
        ({"age": ["old"]}, "does not take"),
        ({"age": [2.5]}, "holds integers"),
    ]
    for ranges, message in invalid_ranges:
        with pytest.raises(WhysoError, match=message):
            explainer.contrast(frame[:1], ranges=ranges)


def test_float32_value_is_within_range_that_ends_at_its_decimal_representation():
    frame = pd.DataFrame({"u": np.arange(10, dtype=np.float32) / 10})
    explainer = Explainer(DecisionTreeClassifier().fit(frame, frame["u"] > 0.45))
    assert explainer.contrast(frame[8:9], ranges={"u": (0.1, 0.8)}).found


@pytest.mark.parametrize("dtype", [int, bool, float])
@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize(
    "model", [GradientBoostingClassifier(max_depth=1), ExtraTreesClassifier(5)], ids=["boosting", "forest"]
)
def test_witness_has_valid_dummy_encoding(model, drop_first, dtype):
    levels = pd.DataFrame(itertools.product(range(4), range(0, 100, 20), range(2)), columns=["region", "pay", "rural"])
    valid_rows = pd.get_dummies(levels, columns=["region"], drop_first=drop_first, dtype=dtype)
    dummy_columns = [name for name in valid_rows if name.startswith("region")]
    valid_encodings = set(valid_rows[dummy_columns].itertuples(index=False))

    rng = np.random.default_rng(0)
    training_indices = rng.integers(len(valid_rows), size=400)
    scores = levels["pay"] + 20 * (levels["region"] > 0) + 10 * levels["rural"]
    labels = scores[training_indices] + rng.normal(0, 8, 400) > 75
    model.set_params(random_state=0).fit(valid_rows.iloc[training_indices], labels)
    predictions = model.predict(valid_rows)

    explainer = Explainer(model, valid_rows, groups={"location": [*dummy_columns, "rural"]})
    contrasts = explainer.contrast_each(valid_rows, frozen="pay")

    for index, contrast in enumerate(contrasts):
        has_other_class = predictions != predictions[index]
        has_same_pay = valid_rows["pay"] == valid_rows["pay"][index]
        assert contrast.found == has_other_class[has_same_pay].any()
        if contrast.found:
            assert set(contrast.witness[dummy_columns].itertuples(index=False)) <= valid_encodings
            assert contrast.witness.dtypes.equals(valid_rows.dtypes)


def test_witness_of_zero_row_sets_at_most_one_dummy_without_background():
    explainer = Explainer(build_dummy_model(), groups={"level": DUMMY_COLUMNS})

    contrast = explainer.contrast([0, 0, 0], interval=0.5)
    assert contrast.witness.tolist() == [[0, 0, 1]]
    assert "at most one 1" in repr(contrast)

    constrained_contrast = explainer.contrast([0, 0, 0], interval=0.5, ranges={"level_c": [0]})
    assert constrained_contrast.impossible


def test_counterexample_has_valid_dummy_encoding_if_one_exists():
    explainer = Explainer(build_dummy_model(), np.eye(3, dtype=int), groups={"level": DUMMY_COLUMNS})
    assert explainer.check([1, 0, 0], {}, interval=0.5).counterexample.tolist() == [[0, 0, 1]]
    assert explainer.check([1, 0, 0], {"level_c": 0}, interval=0.5).counterexample.tolist() == [[1, 1, 0]]
