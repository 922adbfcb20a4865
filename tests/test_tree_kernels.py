"""The CPU tree kernels, against enumeration and closed forms."""

import math
from functools import partial

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from random_forests import COLUMN_TO_PLAYER_MAPS, FEATURE_COUNT, VALUE_INDICES, build_groups, forests
from samples import create_catboost, create_lightgbm, create_xgboost, generate_numeric_data
from sklearn.ensemble import RandomForestRegressor

from whyso import Explainer, maskers
from whyso.trees import Leaf, Split, build
from whyso.trees.kernels import lookup

BACKGROUND_WEIGHTS = st.sampled_from((None, [1, 0, 2.5, 4]))


def assert_matches_enumeration(explainer, rows, index, coalition_tables):
    """Compare the results for the leading `rows` with `coalition_tables`, which has one table per compared row."""
    result = explainer.attribute(rows, index=index)
    interactions = explainer.interactions(rows, index=index).to_dense()
    for row_index, table in enumerate(coalition_tables):
        assert_allclose(result.values[row_index], oracles.compute_values(table, index), atol=1e-12)
        assert_allclose(interactions[row_index], oracles.compute_interactions(table, index), atol=1e-12)
        assert_allclose(result.base[row_index], table[0], atol=1e-12)
        assert_allclose(result.prediction[row_index], table[-1], atol=1e-12)


def build_conjunction_model(depth):
    """Return a tree that is 1 if all of its `depth` features are 1, and otherwise 0."""
    tree = Leaf(1.0)
    for feature in range(depth):
        tree = Split(feature, 0.5, Leaf(0.0), tree)
    return build([tree], depth)


@pytest.fixture
def saabas_model():
    """A tree whose mean is 3 at the root and 6 at the root's right child."""
    right_child = Split(1, 0.0, Leaf(2.0, cover=1), Leaf(10.0, cover=1))
    return build([Split(0, 0.0, Leaf(0.0, cover=2), right_child)], 2)


@settings(max_examples=60)
@given(forests(), VALUE_INDICES, COLUMN_TO_PLAYER_MAPS)
def test_path_dependent_values_and_interactions_match_enumeration(forest, index, column_to_player):
    trees, rows, _ = forest
    explainer = Explainer(build(trees, FEATURE_COUNT), groups=build_groups(column_to_player))
    coalition_tables = [oracles.compute_path_dependent_table(trees, row, column_to_player) for row in rows[:2]]

    assert_matches_enumeration(explainer, rows, index, coalition_tables)


@settings(max_examples=60)
@given(forests(), VALUE_INDICES, COLUMN_TO_PLAYER_MAPS, BACKGROUND_WEIGHTS)
def test_interventional_values_and_interactions_match_enumeration(forest, index, column_to_player, weights):
    trees, rows, background = forest
    masker = maskers.Background(background, weights)
    explainer = Explainer(build(trees, FEATURE_COUNT), masker, groups=build_groups(column_to_player))
    predict_rows = partial(oracles.predict_forest, trees)
    coalition_tables = [
        oracles.compute_interventional_table(predict_rows, rows, row_index, background, column_to_player, weights)
        for row_index in range(min(3, len(rows)))
    ]

    assert_matches_enumeration(explainer, rows, index, coalition_tables)


@pytest.mark.parametrize("depth", [20, 40, 100])
@pytest.mark.parametrize("row_count", [1, 70])
def test_deep_conjunction_matches_the_unanimity_game(depth, row_count):
    explainer = Explainer(build_conjunction_model(depth), np.zeros((3, depth)))

    result = explainer.interactions(np.ones((row_count, depth)))

    assert_allclose(result.total, 1 / depth, rtol=1e-12)
    assert len(result.pairs) == math.comb(depth, 2)
    assert_allclose(result.values, 0.5 / (depth - 1), rtol=1e-12)


@pytest.mark.parametrize("depth", [20, 40, 100])
@pytest.mark.parametrize("row_count", [1, 70])
def test_deep_conjunction_has_additive_values(depth, row_count):
    model = build_conjunction_model(depth)
    is_one = np.random.default_rng(0).random((row_count, depth)) < 0.98
    random_rows = is_one.astype(float)
    rows_with_one_zero = 1 - np.eye(depth)

    path_dependent_result = Explainer(model).attribute(random_rows)
    interventional_result = Explainer(model, random_rows).attribute(rows_with_one_zero)

    path_dependent_result.check_additivity(1e-12)
    interventional_result.check_additivity(1e-12)


@pytest.mark.parametrize("background_size", [None, 150])
@pytest.mark.parametrize(
    "model",
    [
        create_xgboost(max_depth=6),
        create_xgboost(max_depth=10),
        create_lightgbm(num_leaves=31),
        create_catboost(),
        RandomForestRegressor(2, random_state=0),
    ],
)
def test_results_are_bit_identical_for_any_batch_and_thread_count(model, background_size):
    X, y = generate_numeric_data(3000, 24)
    model.fit(X, y)
    background = None if background_size is None else X[-background_size:]
    serial_explainer = Explainer(model, background, threads=1)
    parallel_explainer = Explainer(model, background, threads=2)
    expected_values = serial_explainer.attribute(X).values
    expected_pair_values = serial_explainer.interactions(X[:100]).values

    assert_array_equal(parallel_explainer.attribute(X).values, expected_values)
    for batch in (slice(5, 6), slice(7, 12), slice(30, 100)):
        assert_array_equal(parallel_explainer.attribute(X[batch]).values, expected_values[batch])
        assert_array_equal(parallel_explainer.interactions(X[batch]).values, expected_pair_values[batch])


@pytest.mark.parametrize("max_cells", [lookup.MAX_CELLS, 30_000])
def test_leaf_wise_trees_are_exact_whether_tabulated_or_traversed(max_cells, monkeypatch):
    # Leaf-wise trees have paths of every length, so tiles of every size occur, as well as untiled trees.
    monkeypatch.setattr(lookup, "MAX_CELLS", max_cells)
    X = np.random.default_rng(0).normal(size=(2000, 11))
    y = np.exp(X[:, :9].sum(axis=1) / 3) + X[:, 9] * X[:, 10]
    model = create_lightgbm(n_estimators=12, num_leaves=40).fit(X, y)
    X[::7, 3] = np.nan

    lightgbm_values = model.predict(X[:200], pred_contrib=True)[:, :-1]  # the last column is the base value
    path_dependent_result = Explainer(model).attribute(X[:200])
    assert_allclose(path_dependent_result.values[..., 0], lightgbm_values, atol=1e-12)

    rows = X[12:15]
    background = X[:9]
    explainer = Explainer(model, background)
    expected_values = oracles.compute_interventional(model.predict, rows, background)
    expected_interactions = oracles.compute_interventional(
        model.predict, rows, background, oracles.compute_interactions
    )
    assert_allclose(explainer.attribute(rows).values, expected_values, atol=1e-12)
    assert_allclose(explainer.interactions(rows).to_dense(), expected_interactions, atol=1e-12)


def test_background_too_large_to_cache_is_not_subsampled():
    X, y = generate_numeric_data(70_000)
    model = create_xgboost().fit(X[:500], y[:500])
    rows = X[:3]
    first_half_values = Explainer(model, X[:35_000]).attribute(rows).values
    second_half_values = Explainer(model, X[35_000:]).attribute(rows).values

    result = Explainer(model, X).attribute(rows)

    assert_allclose(result.values, (first_half_values + second_half_values) / 2, atol=1e-12)
    result.check_additivity()


def test_saabas_values_are_changes_of_the_node_mean_along_the_path(saabas_model):
    result = Explainer(saabas_model).attribute([[1, 1], [-1, 1]], "saabas")

    assert_allclose(result.values[:, :, 0], [[6 - 3, 10 - 6], [0 - 3, 0]])
    assert result.semantics.index == "saabas"
    assert not result.exact


def test_saabas_values_take_covers_from_the_background(saabas_model):
    background = [[1, 1], [1, 1], [1, -1], [-1, 0]]
    root_mean = (10 + 10 + 2 + 0) / 4
    right_child_mean = (10 + 10 + 2) / 3

    result = Explainer(saabas_model, background).attribute([[1, 1]], "saabas")

    assert_allclose(result.base.item(), root_mean)
    assert_allclose(result.values.ravel(), [right_child_mean - root_mean, 10 - right_child_mean])


def test_built_model_applies_tree_weights_tree_outputs_and_base_margin():
    stump = Split(0, 0.0, Leaf(1.0), Leaf(3.0))
    rows = [[1.0]]
    base_margin = [[0, 1]]

    model = build([stump, stump, stump], ["a"], base=[10, 20], weights=[1, 2, 4], tree_outputs=[0, 1, 1])
    assert model.tree_outputs.tolist() == [0, 1, 1]
    assert_allclose(model.predict(rows), [[13, 38]])
    assert_allclose(model.predict(rows, base_margin=base_margin), [[3, 19]])

    result = Explainer(model).attribute(rows, base_margin=base_margin)
    assert_allclose(result.base[0], [2, 13])
    assert_allclose(result.values[0, 0], [1, 6])
    assert_allclose(result.prediction[0], [3, 19])


def test_lightgbm_category_between_minus_one_and_zero_is_code_zero():
    X = np.random.default_rng(0).integers(0, 8, (600, 1)).astype(float)
    y = 5.0 * (X[:, 0] == 0)
    model = create_lightgbm().fit(X, y, categorical_feature=[0])
    rows = np.array([[-1.0], [-0.999], [-0.5], [0.0], [0.5]])

    result = Explainer(model).attribute(rows)

    assert_allclose(result.prediction[:, 0], model.predict(rows))
