"""Closed-form values of linear models match enumeration."""

import pickle

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from samples import discretize_target, generate_mixed_data, generate_numeric_data, get_raw_output_function
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from whyso import Explainer, methods
from whyso.linear import correlated

X, Y = generate_numeric_data()
SPARSE_PREPROCESSOR = make_column_transformer(
    (OneHotEncoder(), ["town", "job"]), remainder=StandardScaler(), sparse_threshold=1
)
LINEAR_CASES = [
    (LinearRegression(), X, np.column_stack([Y, X[:, 0]])),
    (LogisticRegression(), X, discretize_target(Y, 3)),
    (LinearSVC(), sparse.csr_matrix(X), discretize_target(Y, 2)),
    (make_pipeline(SPARSE_PREPROCESSOR, Ridge()), *generate_mixed_data()),
]


def compute_gaussian_game_table(coefficients, row, background):
    """Return the conditional mean of a centred linear model for each coalition, under a Gaussian fit."""
    covariance = np.cov(background.T)
    centred_row = row - background.mean(axis=0)
    table = []
    for mask in oracles.enumerate_coalitions(len(row)):
        present_covariance = covariance[np.ix_(mask, mask)]
        conditional_mean = covariance[:, mask] @ np.linalg.solve(present_covariance, centred_row[mask])
        table.append([coefficients @ conditional_mean])
    return np.array(table)


@pytest.mark.parametrize(("model", "x", "y"), LINEAR_CASES)
def test_closed_form_matches_enumeration_without_model_calls(model, x, y):
    model.fit(x, y)
    rows = x[:3]
    background = x[3:9]
    explainer = pickle.loads(pickle.dumps(Explainer(model, background)))

    result = explainer.attribute(rows)

    assert result.semantics.method == "linear"
    assert result.evaluations == 0
    assert_allclose(
        result.values, oracles.compute_interventional(get_raw_output_function(model), rows, background), atol=1e-12
    )
    assert_allclose(explainer.attribute(rows, "exact").values, result.values, atol=1e-12)
    result.check_additivity()


def test_generalized_linear_model_is_explained_on_link_scale():
    model = PoissonRegressor().fit(X, np.exp(Y / 4))

    result = Explainer(model, X).attribute(X[:3])

    assert result.semantics.scale == "log"
    assert_allclose(result.prediction[:, 0], np.log(model.predict(X[:3])))


def test_correlated_values_match_gaussian_conditional_game(monkeypatch):
    mixing_matrix = np.random.default_rng(0).normal(size=(4, 4))
    x = X @ mixing_matrix
    model = Ridge().fit(x, Y)
    expected = oracles.compute_values(compute_gaussian_game_table(model.coef_, x[0], x))

    result = Explainer(model, x).attribute(x[:1], methods.Linear(correlated=True))
    assert result.exact
    assert result.semantics.absence == "conditional"
    assert_allclose(result.values[0], expected, atol=1e-7)

    monkeypatch.setattr(correlated, "MAX_ENUMERATED_PLAYERS", 0)
    estimate = Explainer(model, x).attribute(x[:1], methods.Linear(correlated=True))
    assert not estimate.exact
    assert (np.abs(estimate.values[0] - expected) < 4 * estimate.stderr[0]).all()
    estimate.check_additivity()
