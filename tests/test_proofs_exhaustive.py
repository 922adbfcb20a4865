"""Proved reasons and contrasts, against the model's predictions on every input of a small domain."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from finite_domains import (
    InputGrid,
    create_forest,
    create_pipeline,
    enumerate_inputs,
    enumerate_minimal_reasons,
    generate_discrete_data,
    is_sufficient,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import create_catboost, create_lightgbm, create_xgboost
from sklearn import ensemble
from sklearn.impute import SimpleImputer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from whyso import Explainer

# Libraries put thresholds on or beyond the training values, so these values can reach leaves that those do not.
INTERIOR_VALUES = {"a": [0.75, 1.25], "c": [0.75, 1.25]}
EXTERIOR_VALUES = {"a": [-9.0, 9.0], "b": [-9.0, 9.0]}


class ModelCase(NamedTuple):
    model: object
    class_count: int  # 0 for a regressor
    has_missing: bool = False
    has_categories: bool = False


# The length of a case's name is the seed of its data.
MODEL_CASES = {
    "tree": ModelCase(DecisionTreeClassifier(max_depth=5, random_state=0), class_count=3),
    "regression tree": ModelCase(DecisionTreeRegressor(max_depth=5, random_state=0), class_count=0),
    "forest": ModelCase(create_forest(max_depth=4), class_count=2),
    "forest with missing values": ModelCase(create_forest(max_depth=5), class_count=3, has_missing=True),
    "boosting": ModelCase(ensemble.GradientBoostingClassifier(n_estimators=8, learning_rate=0.5), class_count=2),
    "adaboost": ModelCase(
        ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=6, random_state=0), class_count=3
    ),
    "tuned threshold": ModelCase(
        TunedThresholdClassifierCV(create_xgboost("Classifier"), scoring="f1", cv=2), class_count=2
    ),
    "isolation forest": ModelCase(
        ensemble.IsolationForest(n_estimators=5, random_state=0, contamination=0.31), class_count=2
    ),
    "xgboost": ModelCase(
        create_xgboost("Classifier", enable_categorical=True), class_count=3, has_missing=True, has_categories=True
    ),
    "xgboost raw logits": ModelCase(create_xgboost("Classifier", objective="binary:logitraw"), class_count=2),
    "xgboost regression": ModelCase(create_xgboost(), class_count=0, has_missing=True),
    "lightgbm": ModelCase(
        create_lightgbm("Classifier", learning_rate=0.5), class_count=2, has_missing=True, has_categories=True
    ),
    "lightgbm zero as missing": ModelCase(
        create_lightgbm("Classifier", learning_rate=0.5, zero_as_missing=True), class_count=3
    ),
    "catboost": ModelCase(create_catboost("Classifier"), class_count=3, has_missing=True),
    "scaled pipeline": ModelCase(
        create_pipeline(
            OneHotEncoder(),
            make_pipeline(SimpleImputer(strategy="most_frequent", add_indicator=True), StandardScaler()),
            create_xgboost("Classifier"),
        ),
        class_count=2,
        has_missing=True,
        has_categories=True,
    ),
    "sparse pipeline": ModelCase(
        create_pipeline(OneHotEncoder(), MinMaxScaler(), create_xgboost("Classifier"), sparse_threshold=1),
        class_count=2,
        has_categories=True,
    ),
    "codes in a pipeline": ModelCase(
        create_pipeline(
            OrdinalEncoder(),
            "passthrough",
            ensemble.HistGradientBoostingClassifier(max_iter=6, categorical_features=[0]),
        ),
        class_count=2,
        has_missing=True,
        has_categories=True,
    ),
    "xgboost codes": ModelCase(
        create_xgboost("Classifier", enable_categorical=True, feature_types=list("qqcqq")), class_count=2
    ),
    "vote of pipelines": ModelCase(
        ensemble.VotingClassifier(
            [
                ("a", create_pipeline(OneHotEncoder(), "passthrough", create_forest())),
                ("b", create_pipeline(OrdinalEncoder(), MinMaxScaler(), create_forest(max_depth=3))),
            ],
            voting="soft",
        ),
        class_count=3,
        has_categories=True,
    ),
    "ordinal pipeline": ModelCase(
        create_pipeline(OrdinalEncoder(), "passthrough", create_lightgbm("Classifier", learning_rate=0.5)),
        class_count=3,
        has_categories=True,
    ),
}


def extend_domains(domains, extra_values):
    return {name: domain + extra_values.get(name, []) for name, domain in domains.items()}


def drop_missing_values(domains):
    return {name: list(filter(pd.notna, domain)) for name, domain in domains.items()}


def predict_row(model, row):
    return np.ravel(model.predict(row))[0]


def assert_reasons_match_oracle(explainer, grid, index, **options):
    row = grid.get_row(index)
    reason = explainer.reason(row, **options)
    differences = grid.find_differences(index, reason.interval)
    minimal_reasons = enumerate_minimal_reasons(differences)
    minimal_masks = np.array(list(minimal_reasons))
    assert reason.holds_for == "every input"
    assert is_sufficient(reason.kept, differences)
    assert reason.prediction == pytest.approx(grid.predictions[index], abs=1e-5)
    assert reason.minimality == "subset-minimal"
    assert tuple(reason.kept) in minimal_reasons

    smallest_reason = explainer.reason(row, smallest=True, **options)
    assert smallest_reason.minimality == "smallest"
    assert tuple(smallest_reason.kept) in minimal_reasons
    assert smallest_reason.n_kept == minimal_masks.sum(axis=1).min()

    weights = 1 + np.arange(row.shape[1]) % 3
    weighted_reason = explainer.reason(row, weights=weights, **options)
    assert weighted_reason.kept @ weights == (minimal_masks @ weights).min()

    all_reasons = explainer.reasons(row, 100, **options)
    assert all_reasons.complete
    assert sorted(tuple(reason.kept) for reason in all_reasons) == sorted(minimal_reasons)
    assert all_reasons.necessary == list(row.columns[minimal_masks.all(axis=0)])
    assert all_reasons.relevant == list(row.columns[minimal_masks.any(axis=0)])

    for method, widen in itertools.product(("auto", "direct", "per-tree"), (False, True)):
        reason = explainer.reason(row, method=method, widen=widen, **options)
        assert is_sufficient(reason.kept, differences)
        assert_conditions_imply_prediction(reason, grid, index)


def assert_conditions_imply_prediction(reason, grid, index):
    is_match = grid.match_conditions(reason.details)
    predictions = grid.predictions[is_match]
    assert is_match[index]
    if reason.interval:
        assert (predictions >= reason.interval.low).all()
        assert (predictions <= reason.interval.high).all()
    else:
        assert (predictions == reason.prediction).all()


def assert_contrasts_match_oracle(explainer, grid, index, **options):
    row = grid.get_row(index)
    column_count = row.shape[1]
    weights = 1 + np.arange(column_count) % 3 / 2
    constraint_sets = [{}, {"weights": weights}, {"frozen": [0]}]
    for label in getattr(grid.model, "classes_", ()):
        if label != grid.predictions[index]:
            constraint_sets.append({"target": label})

    for constraints in constraint_sets:
        contrast = explainer.contrast(row, **constraints, **options)
        if "target" in constraints:
            differences = grid.compare_cells(index)[grid.predictions == constraints["target"]]
        else:
            differences = grid.find_differences(index, contrast.interval)
        changes_frozen_column = differences[:, constraints.get("frozen", [])].any(axis=1)
        feasible_changes = differences[~changes_frozen_column]

        assert contrast.minimality == "smallest"
        assert contrast.found == (len(feasible_changes) > 0)
        assert contrast.impossible == (len(feasible_changes) == 0)
        if contrast.found:
            costs = constraints.get("weights", np.ones(column_count))
            assert contrast.changed @ costs == (feasible_changes @ costs).min()
            assert_witness_is_valid(contrast, row, grid.model)


def assert_witness_is_valid(contrast, row, model):
    witness = contrast.witness
    is_equal = witness.to_numpy(object) == row.to_numpy(object)
    is_missing_in_both = witness.isna().to_numpy() & row.isna().to_numpy()
    is_unchanged = (is_equal | is_missing_in_both)[0]
    assert (is_unchanged != contrast.changed).all()
    assert (witness.dtypes == row.dtypes).all()
    assert predict_row(model, witness) == pytest.approx(contrast.outcome, abs=1e-5)
    assert contrast.outcome != contrast.prediction


@pytest.mark.parametrize("name", MODEL_CASES)
def test_proofs_match_exhaustive_enumeration(name):
    model, class_count, has_missing, has_categories = MODEL_CASES[name]
    frame, y, domains = generate_discrete_data(len(name), class_count, has_missing, has_categories)
    explainer = Explainer(model.fit(frame, y))
    domains = extend_domains(domains, INTERIOR_VALUES if "forest" in name else EXTERIOR_VALUES)

    # An isolation forest's thresholds are random, so no small grid reaches all of its leaves.
    if name != "isolation forest":
        grid = InputGrid(model, drop_missing_values(domains), frame)
        for index in np.random.default_rng(0).choice(len(grid), 4):
            assert_reasons_match_oracle(explainer, grid, index, missing=False)
            assert_contrasts_match_oracle(explainer, grid, index)

    # Soundness, unlike minimality, can be checked on a grid that does not reach every leaf.
    grid = InputGrid(model, domains, frame)
    for index in np.random.default_rng(1).choice(len(grid), 12):
        row = grid.get_row(index)
        reason = explainer.reason(row, widen=True)
        assert is_sufficient(reason.kept, grid.find_differences(index, reason.interval))
        if class_count:
            assert (grid.predictions[grid.match_conditions(reason.details)] == grid.predictions[index]).all()
        contrast = explainer.contrast(row)
        if contrast.found:
            assert predict_row(model, contrast.witness) != grid.predictions[index]


@settings(max_examples=25)
@given(st.integers(0, 1 << 30), st.integers(2, 3), st.sampled_from((2, 4, 5)))
def test_proofs_resolve_ties_between_pure_leaves(seed, class_count, tree_count):
    rng = np.random.default_rng(seed)
    domains = dict.fromkeys("abcdef", (0.0, 1.0))
    frame = enumerate_inputs(domains)
    y = rng.integers(class_count, size=len(frame))
    model = ensemble.RandomForestClassifier(tree_count, random_state=seed).fit(frame, y)
    explainer = Explainer(model)
    grid = InputGrid(model, domains, frame)
    index = rng.integers(len(frame))

    assert_reasons_match_oracle(explainer, grid, index, missing=False)
    assert_contrasts_match_oracle(explainer, grid, index)


def test_domain_includes_missing_values_by_default():
    frame, y, domains = generate_discrete_data(seed=3, class_count=2, has_missing=True)
    model = create_xgboost("Classifier").fit(frame, y)
    explainer = Explainer(model)
    # Columns "c" to "e" had no missing values in training, but the proof must cover them.
    extra_values = EXTERIOR_VALUES | {name: [np.nan] for name in "cde"}
    grid = InputGrid(model, extend_domains(domains, extra_values), frame)

    for index in range(5, len(grid), 200):
        assert_reasons_match_oracle(explainer, grid, index)
        assert_contrasts_match_oracle(explainer, grid, index, blank=True)


def test_proofs_match_exhaustive_enumeration_on_compas(shared):
    data = pd.read_csv(shared / "data" / "compas.csv")
    y = data.pop(data.columns[-1])
    frame = data.iloc[:, :9]
    domains = {name: list(range(frame[name].max() + 1)) for name in frame}
    forest = ensemble.RandomForestClassifier(20, max_depth=6, random_state=0)
    booster = create_xgboost("Classifier", n_estimators=30)

    for model in (forest, booster):
        explainer = Explainer(model.fit(frame, y))
        grid = InputGrid(model, domains, frame)
        for index in np.random.default_rng(0).choice(len(grid), 3):
            assert_reasons_match_oracle(explainer, grid, index, missing=False)
            assert_contrasts_match_oracle(explainer, grid, index)


@pytest.mark.parametrize("seed", range(4))
def test_witness_keeps_one_hot_group_valid(seed):
    frame, y, domains = generate_discrete_data(seed, class_count=2, has_categories=True)
    encoded_frame = pd.get_dummies(frame, dtype=float)
    one_hot_columns = list(encoded_frame)[4:]
    frozen_columns = ["a", "b", "c"]
    model = create_forest(max_depth=4).fit(encoded_frame, y)
    explainer = Explainer(model, groups={"e": one_hot_columns})
    inputs = pd.get_dummies(enumerate_inputs(domains), dtype=float)
    predictions = model.predict(inputs)

    for index in range(0, len(inputs), 7):
        contrast = explainer.contrast(inputs[index : index + 1], frozen=frozen_columns)
        differences = (inputs != inputs.iloc[index])[predictions != predictions[index]]
        feasible_changes = differences[~differences[frozen_columns].any(axis=1)]
        assert contrast.found == (len(feasible_changes) > 0)
        if contrast.found:
            changed_player_counts = feasible_changes["d"].astype(int) + feasible_changes[one_hot_columns].any(axis=1)
            assert contrast.changed.sum() == changed_player_counts.min()
            assert sorted(contrast.witness[one_hot_columns].iloc[0]) == [0, 0, 0, 1]
            assert model.predict(contrast.witness) != predictions[index]


@pytest.mark.parametrize("transformation", ["catboost", "function"])
def test_proofs_are_sound_for_columns_with_opaque_transformations(transformation):
    frame, y, domains = generate_discrete_data(seed=5, class_count=2, has_categories=True)
    if transformation == "catboost":
        model = create_catboost("Classifier", cat_features=["e"])
    else:
        model = create_pipeline(OneHotEncoder(), FunctionTransformer(np.cos), create_forest())
    explainer = Explainer(model.fit(frame, y), frame)
    grid = InputGrid(model, domains, frame)

    for index in range(0, len(grid), 15):
        row = grid.get_row(index)
        reason = explainer.reason(row)
        assert (grid.predictions[grid.match_conditions(reason.details)] == grid.predictions[index]).all()
        contrast = explainer.contrast(row)
        assert contrast.changed.sum() <= grid.find_differences(index).sum(axis=1).min()
        assert model.predict(contrast.witness) != grid.predictions[index]
        assert "only the values" in repr(contrast)
