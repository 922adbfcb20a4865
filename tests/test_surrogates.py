"""Surrogates approximate their model, and are rejected if their fidelity is low."""

import numpy as np
import pytest
from dependent_data import LINEAR_MODEL, WEIGHTS, X, compute_relative_error, generate_mixed_frame
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import whyso
from whyso import Explainer, WhysoError, surrogates

NEIGHBOR_FRACTION = 0.02


def test_missing_proxy_approximates_closed_form_and_round_trips(tmp_path):
    rows = X[:6]
    proxy = surrogates.MissingProxy.fit(LINEAR_MODEL, X)
    attribution = Explainer(proxy).attribute(rows)
    assert compute_relative_error(attribution, rows) < 0.1
    assert proxy.fidelity > 0.95
    assert "explains a proxy" in attribution.summary
    assert attribution.semantics.absence == "conditional"
    assert_allclose(attribution.prediction, proxy.predict(rows), atol=1e-9)

    path = tmp_path / "proxy.json"
    proxy.save(path)
    loaded_proxy = whyso.load(path)
    assert_array_equal(Explainer(loaded_proxy).attribute(rows).values, attribution.values)

    with pytest.raises(WhysoError, match="would not hold for the model"):
        Explainer(proxy).reason(X[0])


def test_missing_proxy_fits_labels_with_custom_estimator():
    is_ill = np.random.default_rng(0).random(len(X)) < expit(X @ WEIGHTS)
    labels = np.where(is_ill, "ill", "well")
    model = LogisticRegression().fit(X, labels)
    estimator = make_pipeline(SimpleImputer(), LinearRegression())

    proxy = surrogates.MissingProxy.fit(model, X, labels, estimator=estimator)
    attribution = Explainer(proxy).attribute(X[:50])
    assert attribution.outputs == ["well"]
    assert attribution.semantics.scale == "probability"
    attribution.check_additivity()

    with pytest.raises(WhysoError, match="does not follow the model"):
        surrogates.MissingProxy.fit(model, X, labels[::-1], estimator=estimator)


def test_missing_proxy_requires_estimator_that_supports_nan():
    with pytest.raises(WhysoError, match="takes NaN"):
        surrogates.MissingProxy.fit(LINEAR_MODEL, X, estimator=GradientBoostingRegressor())


def test_tree_proxy_fits_categories_and_missing_values():
    def predict(rows):
        return np.column_stack([3.0 * (rows["kind"] == "b"), rows["dose"].isna() + 0.1 * rows["size"]])

    frame = generate_mixed_frame()
    proxy = surrogates.TreeProxy.fit(predict, frame, estimator=RandomForestRegressor(5, random_state=0))
    reversed_rows = frame.iloc[:9, ::-1]
    assert_allclose(proxy.predict(reversed_rows), predict(frame[:9]), atol=1e-6)


def test_tree_proxy_approximates_interventional_values_of_linear_model():
    background = X[:100]
    rows = X[:20]
    proxy = surrogates.TreeProxy.fit(LINEAR_MODEL, X)
    actual = Explainer(proxy, background).attribute(rows).values[..., 0]
    expected = (rows - background.mean(axis=0)) * WEIGHTS
    assert np.abs(actual - expected).mean() < 0.06


def test_fidelity_below_minimum_is_rejected():
    def predict_noise(rows):
        return np.sin(1e4 * rows.sum(axis=1))

    with pytest.raises(WhysoError, match=r"R² on 75 held-out rows is -?0\.\d+, below min_fidelity=0\.8"):
        surrogates.TreeProxy.fit(predict_noise, X[:500])
    proxy = surrogates.TreeProxy.fit(predict_noise, X[:500], min_fidelity=-9)
    assert proxy.fidelity < 0.2


@pytest.mark.parametrize("options", [{}, {"quantile": 0.7}, {"threshold": 0.5}])
def test_neighbours_surrogate_matches_formula(options):
    rows = X[:500] * [1, 10, 100, 1]
    model = LogisticRegression().fit(rows, X[:500] @ WEIGHTS > 0)
    query_row = rows[0] + 0.01
    squared_differences = ((rows - query_row) / rows.std(axis=0)) ** 2
    scores = model.predict_proba(rows)[:, 1]
    if "quantile" in options:
        scores = scores > np.quantile(scores, options["quantile"])
    elif "threshold" in options:
        scores = scores > options["threshold"]

    def compute_neighbor_log_odds(columns):
        distances = squared_differences[:, columns].sum(axis=1)
        is_neighbor = distances <= np.quantile(distances, NEIGHBOR_FRACTION)
        smoothed_mean = (scores[is_neighbor].sum() + 0.5) / (is_neighbor.sum() + 1)
        return logit(smoothed_mean)

    full_log_odds = compute_neighbor_log_odds([0, 1, 2, 3])
    columns_without_player = [[1, 2, 3], [0, 3], [0, 1, 2]]
    expected = [full_log_odds - compute_neighbor_log_odds(columns) for columns in columns_without_player]

    surrogate = surrogates.Neighbours.fit(model, rows, **options)
    attribution = Explainer(surrogate, groups=[[1, 2]]).attribute(query_row)
    assert_allclose(attribution.values.ravel(), expected, atol=1e-9)
    assert not attribution.semantics.additive


def test_seed_determines_a_proxy_whose_estimator_has_no_random_state():
    estimator = RandomForestRegressor(n_estimators=3, max_depth=4)

    def fit_and_predict(seed):
        proxy = surrogates.TreeProxy.fit(LINEAR_MODEL, X[:200], estimator=estimator, min_fidelity=0, seed=seed)
        return proxy.predict(X[:20])

    assert_array_equal(fit_and_predict(seed=1), fit_and_predict(seed=1))
    assert estimator.random_state is None
