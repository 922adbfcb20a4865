"""Compares each private attribute that whyso reads from scikit-learn and PyTorch with their public behaviour."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from whyso.models.sklearn import private
from whyso.models.torch_private import get_parameter_versions

X = np.random.default_rng(0).normal(size=(120, 3))
LABELS = (X[:, 0] > 0.5).astype(int)
COUNTS = np.exp(X[:, 0])
CODES = np.arange(len(X)) % 4


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (PoissonRegressor(), True),
        (LinearRegression(), False),
        (HistGradientBoostingRegressor(loss="poisson", max_iter=1), True),
        (HistGradientBoostingRegressor(max_iter=1), False),
    ],
)
def test_log_link_follows_the_loss(model, expected):
    assert private.has_log_link(model.fit(X, COUNTS)) is expected


def test_label_binarizer_records_a_multilabel_target():
    model = RidgeClassifier().fit(X, X > 0)
    assert private.get_label_binarizer(model).y_type_ == "multilabel-indicator"


@pytest.mark.parametrize("positive_class", [0, 1])
def test_tuned_positive_class_is_that_of_the_scorer(positive_class):
    scorer = make_scorer(f1_score, pos_label=positive_class)
    model = TunedThresholdClassifierCV(LogisticRegression(), scoring=scorer, cv=2, thresholds=3).fit(X, LABELS)
    assert private.get_tuned_positive_class(model) == positive_class


def test_one_hot_widths_omit_dropped_categories():
    encoder = OneHotEncoder(drop="if_binary").fit(np.column_stack([LABELS, CODES]))
    assert private.get_one_hot_widths(encoder) == [1, 4]


def test_branch_columns_are_indices():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    transformer = ColumnTransformer([("first", "passthrough", ["c", "a"])], remainder="passthrough").fit(frame)
    assert private.get_branch_columns(transformer, "first") == [2, 0]
    assert private.get_branch_columns(transformer, "remainder") == [1]


def test_tree_nodes_equal_the_public_arrays():
    model = DecisionTreeRegressor(max_depth=3).fit(X, COUNTS)
    nodes = private.get_tree_nodes(model)
    assert_array_equal(nodes["left_child"], model.tree_.children_left)
    assert_array_equal(nodes["right_child"], model.tree_.children_right)
    for name in ("feature", "threshold", "missing_go_to_left", "weighted_n_node_samples"):
        assert_array_equal(nodes[name], getattr(model.tree_, name))


def test_max_category_count_is_that_of_the_data():
    if "categorical_features" not in inspect.signature(DecisionTreeRegressor).parameters:
        pytest.skip("the decision trees of this scikit-learn have no categorical splits")
    model = DecisionTreeRegressor(categorical_features=[0, 1]).fit(np.column_stack([LABELS, CODES]), COUNTS)
    assert private.get_max_category_count(model) == 4


def test_initial_margin_is_the_log_odds_of_the_prior():
    model = GradientBoostingClassifier(n_estimators=1).fit(X, LABELS)
    margins = private.compute_initial_margins(model, X[:1].astype(np.float32))
    assert_allclose(margins, [[logit(LABELS.mean())]])


def test_histogram_tree_and_baseline_reproduce_the_prediction():
    rows = np.column_stack([X[:, 0], 10 * CODES])
    y = np.isin(CODES, [0, 3]).astype(float)
    model = HistGradientBoostingRegressor(max_iter=1, max_depth=1, categorical_features=[1]).fit(rows, y)
    ((column, categories),) = private.get_categories(model).items()
    assert (column, categories.tolist()) == (1, [0, 10, 20, 30])

    (tree,) = private.get_histogram_trees(model)
    root = tree.nodes[0]
    goes_left = (int(tree.left_bitsets[root["bitset_idx"], 0]) >> CODES) & 1
    leaf_values = tree.nodes["value"][np.where(goes_left, root["left"], root["right"])]
    assert_allclose(private.get_histogram_baseline(model) + leaf_values, model.predict(rows))


def test_parameter_versions_change_only_with_an_update():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(2, 1)
    versions = get_parameter_versions(network)
    network(torch.ones(1, 2)).sum().backward()
    assert get_parameter_versions(network) == versions
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    assert get_parameter_versions(network) != versions
