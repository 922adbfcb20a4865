"""An explainer detects changes to its model, and never returns stale results."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import create_catboost, create_lightgbm, create_xgboost, discretize_target, generate_numeric_data
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from whyso import Explainer

X, Y = generate_numeric_data(row_count=80)
NEW_Y = 100 + X[:, 1]
BACKGROUND = X[10:15]


class UserRegressor:
    def __init__(self):
        self.call_count = 0

    def fit(self, X, y):
        self.weights = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        self.call_count += 1
        return X @ self.weights


def refit_model(model):
    model.fit(X, NEW_Y)


def add_estimators(model):
    model.set_params(warm_start=True, n_estimators=40).fit(X, NEW_Y)


def scale_coefficients(model):
    model.coef_ *= 2


# Maps a case name to (unfitted model, function that modifies the fitted model in place).
MUTATION_CASES = {
    "linear": (Ridge(), refit_model),
    "tree": (DecisionTreeRegressor(max_depth=3), refit_model),
    "neighbours": (KNeighborsRegressor(), refit_model),
    "xgboost": (create_xgboost(), refit_model),
    "lightgbm": (create_lightgbm(), refit_model),
    "catboost": (create_catboost(), refit_model),
    "user class": (UserRegressor(), refit_model),
    "forest warm start": (ensemble.RandomForestRegressor(20, max_depth=2), add_estimators),
    "boosting warm start": (ensemble.GradientBoostingRegressor(n_estimators=3), add_estimators),
    "partial fit": (SGDRegressor(), lambda model: model.partial_fit(X, NEW_Y)),
    "edited coefficients": (Ridge(), scale_coefficients),
    "catboost scale": (create_catboost(), lambda model: model.set_scale_and_bias(2.0, 1.0)),
    "catboost shrink": (create_catboost(), lambda model: model.shrink(2)),
    "last step": (make_pipeline(StandardScaler(), Ridge()), lambda model: refit_model(model[-1])),
    "first step": (make_pipeline(StandardScaler(), create_xgboost()), lambda model: model[0].fit(3 * X + 1)),
    "ensemble member": (
        ensemble.VotingRegressor([("a", create_xgboost())]),
        lambda model: refit_model(model.estimators_[0]),
    ),
}


def warm_up_explainer(explainer):
    """Run the initial scheduled verifications, so that the next call has none, and return the last result."""
    for _ in range(5):
        result = explainer.attribute(X[:1])
    return result


def assert_is_current(explainer, model, stale_result):
    actual = explainer.attribute(X[:1])
    expected = Explainer(model, BACKGROUND).attribute(X[:1])
    assert not np.allclose(expected.values, stale_result.values)
    assert_allclose(actual.values, expected.values)
    assert_allclose(actual.prediction, expected.prediction)


@pytest.mark.parametrize("name", MUTATION_CASES)
def test_values_and_reasons_follow_modified_model(name):
    model, modify_model = MUTATION_CASES[name]
    model.fit(X, Y)
    explainer = Explainer(model, BACKGROUND, cache=1000)
    stale_result = warm_up_explainer(explainer)
    explainer.reason(X[:1])
    explainer_copy = explainer.replace_workers(1, False)
    stale_pickle = pickle.dumps(explainer)

    modify_model(model)

    unpickled_explainer = pickle.loads(pickle.dumps(explainer))
    for current_explainer in (explainer, explainer_copy, unpickled_explainer):
        assert_is_current(current_explainer, model, stale_result)
        reason = current_explainer.reason(X[:1])
        assert_allclose(reason.prediction, model.predict(X[:1])[0], rtol=1e-5)
    # The earlier pickle holds a copy of the unmodified model.
    stale_explainer = pickle.loads(stale_pickle)
    assert_allclose(stale_explainer.attribute(X[:1]).values, stale_result.values)


def test_unpickled_explainer_tracks_unpickled_model():
    original_model = Ridge().fit(X, Y)
    serialized = pickle.dumps((original_model, Explainer(original_model, BACKGROUND)))
    model, explainer = pickle.loads(serialized)
    stale_result = warm_up_explainer(explainer)

    refit_model(model)

    assert_is_current(explainer, model, stale_result)


def test_xgboost_booster_is_reread_after_update():
    matrix = xgboost.DMatrix(X, Y)
    booster = xgboost.train({}, matrix, num_boost_round=2)
    explainer = Explainer(booster, BACKGROUND)
    stale_result = warm_up_explainer(explainer)

    booster.update(matrix, iteration=2)

    assert_is_current(explainer, booster, stale_result)


def test_lightgbm_booster_is_reread_after_update():
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, Y), num_boost_round=2, keep_training_booster=True)
    explainer = Explainer(booster, BACKGROUND)
    stale_result = warm_up_explainer(explainer)

    booster.update()

    assert_is_current(explainer, booster, stale_result)


@pytest.mark.parametrize("create_model", [create_xgboost, create_catboost])
def test_estimator_is_reread_after_load_model(create_model, tmp_path):
    path = str(tmp_path / "model.ubj")
    create_model().fit(X, NEW_Y).save_model(path)
    model = create_model().fit(X, Y)
    explainer = Explainer(model, BACKGROUND)
    stale_result = warm_up_explainer(explainer)

    model.load_model(path)

    assert_is_current(explainer, model, stale_result)


def test_cache_is_invalidated_when_model_called_by_function_changes():
    model = GaussianNB().fit(X, Y > 0)
    for function in (model.predict_proba, lambda rows: model.predict_proba(rows)):
        explainer = Explainer(function, BACKGROUND, cache=1000)
        stale_result = warm_up_explainer(explainer)
        assert stale_result.evaluations == 0

        model.partial_fit(X, X[:, 1] > 0)

        assert_is_current(explainer, function, stale_result)


def test_cache_is_invalidated_by_optimizer_step():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(4, 1).double().eval()
    explainer = Explainer(network, BACKGROUND, cache=1000)
    stale_result = warm_up_explainer(explainer)

    loss = network(torch.from_numpy(X + 1)).sum()
    loss.backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()

    assert_is_current(explainer, network, stale_result)


def test_call_counter_in_model_does_not_invalidate_cache():
    explainer = Explainer(UserRegressor().fit(X, Y), BACKGROUND, cache=1000)
    result = warm_up_explainer(explainer)
    assert result.evaluations == 0


@pytest.mark.parametrize("model", [DecisionTreeClassifier(max_depth=2), LogisticRegression()])
def test_reasons_follow_new_classes_and_thresholds(model):
    model.fit(X, Y > 0)
    explainer = Explainer(model, BACKGROUND)
    explainer.reason(X[:1])
    new_labels = np.array(["a", "b", "c"])[discretize_target(Y, 3)]
    model.fit(X, new_labels)
    assert explainer.reason(X[:1]).prediction == model.predict(X[:1])[0]

    wrapper = FixedThresholdClassifier(model, threshold=0.01).fit(X, Y > 0)
    explainer = Explainer(wrapper, BACKGROUND)
    for threshold in (0.01, 0.99):
        wrapper.set_params(threshold=threshold)
        reasons = explainer.reason_each(X[:9])
        assert [reason.prediction for reason in reasons] == list(wrapper.predict(X[:9]))
