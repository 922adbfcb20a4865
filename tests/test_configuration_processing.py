"""The options of a configuration that change its values, each against a direct computation."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import create_lightgbm, create_xgboost, generate_mixed_data
from signal_data import FRAME, LINEAR_MODEL, TARGET, TREE_MODEL
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import whyso
from whyso import Explainer, WhysoError, surrogates
from whyso.surrogates import training_data
from whyso.surrogates.model_parameters import create_matching_regressor

ROWS = FRAME[:4]
CORRELATIONS = FRAME.corr().abs().to_numpy()
SINGLE_COLUMNS = [[0], [1], [2], [3]]
SIGNAL_COLUMNS = [[0, 1], [2], [3]]
DECISION_TREE = DecisionTreeRegressor(max_depth=5, random_state=0).fit(FRAME, TARGET)
FOREST = RandomForestClassifier(3, max_depth=4, random_state=0).fit(FRAME, np.digitize(TARGET, [-1, 1]))


def evaluate_tree(tree, row, known_columns, present_columns, node=0):
    """Return a scikit-learn tree's expected output and cover, without the branches that `known_columns` exclude."""
    if tree.children_left[node] < 0:
        return tree.value[node, 0], tree.weighted_n_node_samples[node]
    children = tree.children_left[node], tree.children_right[node]
    values, covers = zip(*(evaluate_tree(tree, row, known_columns, present_columns, child) for child in children))
    column = tree.feature[node]
    branch = int(np.float32(row[column]) > tree.threshold[node])
    if column in known_columns:
        return values[branch], covers[branch]
    return values[branch] if column in present_columns else np.average(values, 0, covers), sum(covers)


def enumerate_shapley_values(trees, output, row, groups, known_columns):
    def evaluate_coalition(players):
        present_columns = [column for player in players for column in groups[player]]
        return np.mean([evaluate_tree(tree, row, known_columns, present_columns)[0][output] for tree in trees])

    values = np.zeros(len(groups))
    for player in range(len(groups)):
        other_players = set(range(len(groups))) - {player}
        for size in range(len(groups)):
            for coalition in combinations(other_players, size):
                gain = evaluate_coalition((*coalition, player)) - evaluate_coalition(coalition)
                values[player] += gain / (len(groups) * comb(len(groups) - 1, size))
    return values


def compute_pair_weight(first, second, column_values, processing):
    block = CORRELATIONS[np.ix_(first, second)]
    products = np.abs(np.outer(column_values[first], column_values[second]))
    if first == second:
        return 1
    if processing.get("use_max_cov"):
        return block.max()
    return np.average(block, weights=products) if processing.get("learn_cov_matrix") and products.any() else 0


def compute_iterative_values(trees, output, row, groups, processing):
    column_values = enumerate_shapley_values(trees, output, row, SINGLE_COLUMNS, [])
    weights = [[compute_pair_weight(first, second, column_values, processing) for second in groups] for first in groups]
    values = np.zeros(len(groups))
    remaining_players = list(range(len(groups)))
    known_columns = []
    for _ in range(processing.get("iteration_cnt", len(groups))):
        current_values = weights @ enumerate_shapley_values(trees, output, row, groups, known_columns)
        values[remaining_players] = current_values[remaining_players]
        player = remaining_players.pop(np.abs(current_values[remaining_players]).argmax())
        known_columns += groups[player]
    return values


@pytest.mark.parametrize(
    ("model", "processing"),
    [
        (DECISION_TREE, {}),
        (DECISION_TREE, {"iteration_cnt": 2}),
        (DECISION_TREE, {"learn_cov_matrix": 1}),
        (DECISION_TREE, {"learn_cov_matrix": 1, "grouping": "BY_SIGNAL"}),
        (DECISION_TREE, {"learn_cov_matrix": 1, "grouping": "BY_SIGNAL", "use_max_cov": 1}),
        (FOREST, {"grouping": "BY_SIGNAL"}),
    ],
)
def test_iterative_values_match_enumeration(model, processing):
    config = {"type": "tree_shap", "processing": {"iterative": 1, **processing}}
    explainer = whyso.configure(model, config, FRAME)
    attribution = explainer.attribute(ROWS[:2])
    assert not attribution.semantics.additive

    trees = [estimator.tree_ for estimator in getattr(model, "estimators_", [model])]
    groups = SIGNAL_COLUMNS if "grouping" in processing else SINGLE_COLUMNS
    for row, output in np.ndindex(2, len(attribution.outputs)):
        expected = compute_iterative_values(trees, output, ROWS.to_numpy()[row], groups, processing)
        assert_allclose(attribution.values[row, :, output], expected, atol=1e-9)

    reordered = explainer.attribute(ROWS[:2].iloc[:, ::-1])
    assert_allclose(reordered[:, attribution.players].values, attribution.values, atol=1e-9)


@pytest.mark.parametrize("is_wide", [False, True])
def test_iterative_values_of_stumps_equal_shapley_values(is_wide):
    """Conditioning does not change the other terms of an additive model."""
    frame, target = generate_mixed_data()
    if is_wide:  # only the columns that the trees read are encoded
        frame = pd.DataFrame(np.zeros((len(frame), 300))).add_prefix("unused").join(frame)
    labels = pd.qcut(target, 3, labels=False)
    model = create_lightgbm("Classifier", max_depth=1, n_estimators=20, n_jobs=1).fit(frame, labels)
    explainer = whyso.configure(model, {"type": "tree_shap", "processing": "{iterative=1}"})
    assert_allclose(explainer.attribute(frame[:3]).values, Explainer(model).attribute(frame[:3]).values, atol=1e-12)


def test_iterative_rejects_a_background():
    explainer = whyso.configure(TREE_MODEL, {"type": "tree_shap", "processing": "{iterative=1}"}, background=FRAME)
    with pytest.raises(WhysoError, match="no background"):
        explainer.attribute(ROWS)


def test_greedy_subtraction_matches_a_loop():
    groups = {"outer": [0, 3]}
    group_columns = [[0, 3], [1], [2]]
    processing = {"grouping": groups, "group_by_sum": 1, "learn_cov_matrix": 1, "greedy_subtraction": 1}
    actual = whyso.configure(FOREST, {"type": "tree_shap", "processing": processing}, FRAME).attribute(ROWS)

    weights = np.array([CORRELATIONS[columns].max(axis=0) for columns in group_columns])
    column_values = Explainer(FOREST).attribute(ROWS).values
    for row, output in np.ndindex(len(ROWS), 3):
        values = column_values[row, :, output]
        expected = weights @ values
        remaining_groups = [0, 1, 2]
        while remaining_groups:
            selected_group = remaining_groups.pop(np.abs(expected[remaining_groups]).argmax())
            for group in remaining_groups:
                expected[group] -= 2 * (weights[selected_group] * values)[group_columns[group]].sum()
        assert_allclose(actual.values[row, :, output], expected, atol=1e-9)


@pytest.mark.parametrize("group_by_sum", [0, 1])
def test_zero_missing_zeroes_groups_without_any_cell(group_by_sum):
    rows = ROWS.copy()
    rows.iloc[0, :2] = rows.iloc[1, 0] = rows.iloc[2, 3] = np.nan
    processing = {"grouping": "BY_SIGNAL", "group_by_sum": group_by_sum}
    config = {"type": "tree_shap", "processing": processing}
    expected = whyso.configure(TREE_MODEL, config).attribute(rows).values.copy()
    assert expected[0, 0] != 0 and expected[2, 2] != 0
    expected[0, 0] = expected[2, 2] = 0

    actual = whyso.configure(TREE_MODEL, config | {"processing": processing | {"zero_missing": 1}}).attribute(rows)
    assert_array_equal(actual.values, expected)
    assert not actual.semantics.additive


def test_zero_missing_detects_missing_categories():
    frame, target = generate_mixed_data()
    model = create_xgboost(enable_categorical=True).fit(frame, target)
    rows = frame[:6].mask(np.eye(6, frame.shape[1], dtype=bool))
    actual = whyso.configure(model, {"type": "tree_shap", "processing": "{zero_missing=1}"}).attribute(rows)
    assert_array_equal(actual.values[..., 0], np.where(rows.isna(), 0, Explainer(model).attribute(rows).values[..., 0]))


def test_summed_interactions_match_xgboost(tmp_path):
    import xgboost

    config = {
        "type": "tree_shap",
        "interaction_shap": 1,
        "filters": "{max_count=4}",
        "processing": "{grouping=BY_SIGNAL;group_by_sum=1}",
    }
    explainer = whyso.configure(TREE_MODEL, config)
    column_matrices = TREE_MODEL.get_booster().predict(xgboost.DMatrix(ROWS), pred_interactions=True)[:, :4, :4]
    membership = np.eye(3)[[0, 0, 1, 2]]
    matrices = membership.T @ column_matrices @ membership
    assert_allclose(explainer.interactions(ROWS).to_dense()[..., 0], matrices, atol=1e-5)

    attribution = explainer.attribute(ROWS)
    expected = np.hstack([matrices.diagonal(0, 1, 2), 2 * matrices[:, [0, 0, 1], [1, 2, 2]]])
    assert attribution.players == ["Glucose", "BP", "Age", "Glucose * BP", "Glucose * Age", "BP * Age"]
    assert_allclose(attribution.values[..., 0], expected, atol=1e-5)
    attribution.check_additivity()
    attribution.save(tmp_path / "values.json")
    pd.testing.assert_frame_equal(whyso.load(tmp_path / "values.json").contributors(4), explainer.contributors(ROWS))


@pytest.mark.parametrize("group_by_sum", [0, 1])
def test_single_group_has_no_interactions(group_by_sum):
    processing = {"grouping": {"all": list(FRAME)}, "group_by_sum": group_by_sum}
    config = {"type": "tree_shap", "interaction_shap": 1, "processing": processing}
    attribution = whyso.configure(TREE_MODEL, config).attribute(ROWS)
    assert attribution.players == ["all"]
    assert_allclose(attribution.values[:, 0, 0] + attribution.base[:, 0], TREE_MODEL.predict(ROWS), atol=1e-5)


def test_interactions_require_the_option():
    with pytest.raises(WhysoError, match="interaction_shap=1"):
        whyso.configure(TREE_MODEL, {"type": "tree_shap"}).interactions(ROWS)


def predict_rate(rows):
    return np.exp(np.asarray(rows)[:, 0] / 4) + 1


@pytest.mark.parametrize("threshold", [None, 2.3])
def test_neighbour_ratios_match_sorted_distances(threshold, tmp_path):
    surrogates.Neighbours.fit(predict_rate, FRAME, share=0.1, threshold=threshold, ratio=True).save(tmp_path / "a.json")
    attribution = Explainer(whyso.load(tmp_path / "a.json")).attribute(ROWS)

    z_scores = ((FRAME - FRAME.mean()) / FRAME.std()).to_numpy()
    scores = predict_rate(FRAME) if threshold is None else predict_rate(FRAME) > threshold
    prior_scores = [] if threshold is None else [scores.mean()]

    def average_neighbours(row, columns):
        distances = np.square(z_scores - z_scores[row])[:, columns].sum(axis=1)
        return np.mean([*scores[np.argsort(distances)[:40]], *prior_scores])

    expected = np.empty((4, 4))
    for row, column in np.ndindex(4, 4):
        expected[row, column] = average_neighbours(row, range(4)) / average_neighbours(row, np.arange(4) != column)
    assert_allclose(attribution.values[..., 0], expected)

    lowering = attribution.contributors(1, sign=-1)
    assert len(lowering)
    assert_allclose(lowering["contribution"], expected.min(axis=1)[expected.min(axis=1) < 1 - 1e-12])
    with pytest.raises(WhysoError, match="Ratios cannot be summed"):
        attribution.summed("BY_SIGNAL")


def test_neighbour_ratios_reject_negative_scores():
    with pytest.raises(WhysoError, match="ratio=True requires scores that are not negative"):
        surrogates.Neighbours.fit(LINEAR_MODEL, FRAME, ratio=True)


@pytest.fixture
def few_masked_rows(monkeypatch):
    monkeypatch.setattr(training_data, "_TARGET_MASKED_ROWS", 4000)


@pytest.mark.usefixtures("few_masked_rows")
@pytest.mark.parametrize(
    "model",
    [
        create_xgboost("Classifier", n_estimators=17, max_depth=3),
        create_lightgbm("Classifier", n_estimators=17, max_depth=3, learning_rate=0.3, n_jobs=1),
        make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=17, max_depth=3, learning_rate=0.3)),
    ],
    ids=["xgboost", "lightgbm", "pipeline"],
)
def test_missing_shap_proxy_has_the_models_trees(model, tmp_path):
    model.fit(FRAME, TARGET > 0)
    explainer = whyso.configure(model, {"type": "missing_shap", "min_fidelity": 0.3}, FRAME)
    explainer.save(tmp_path / "fitted.json")
    loaded = whyso.configure(model, tmp_path / "fitted.json")

    node_counts = loaded.fitted_configuration.learned.regressor.node_counts
    assert len(node_counts) == 17 and node_counts.max() == 15
    assert_array_equal(loaded.attribute(ROWS).values, explainer.attribute(ROWS).values)
    assert "model's own parameters" in explainer.attribute(ROWS).summary


@pytest.mark.usefixtures("few_masked_rows")
def test_missing_shap_uses_the_default_proxy_below_min_fidelity():
    model = create_xgboost(n_estimators=1, max_depth=1).fit(FRAME, TARGET)
    proxy = whyso.configure(model, {"type": "missing_shap"}, FRAME).fitted_configuration.learned
    assert proxy.fidelity > 0.8 and not proxy.uses_model_parameters
    with pytest.raises(WhysoError, match="below min_fidelity"):
        whyso.configure(model, {"type": "missing_shap", "use_model_parameters": 1}, FRAME)


def test_model_parameters_require_a_booster():
    with pytest.raises(WhysoError, match="got a LinearRegression"):
        surrogates.MissingProxy.fit(LINEAR_MODEL, FRAME, estimator="model")


def test_classification_parameters_are_not_copied():
    model = create_xgboost("Classifier", scale_pos_weight=9, learning_rate=0.07, early_stopping_rounds=2)
    parameters = create_matching_regressor(model, 0).get_params()
    assert parameters["learning_rate"] == 0.07 and parameters["objective"] == "reg:squarederror"
    assert parameters["scale_pos_weight"] is None and parameters["early_stopping_rounds"] is None
