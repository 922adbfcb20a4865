"""Reasons and contrasts follow a user-defined `predict`, and are never proved from trees that it overrides."""

import threading
import time

import numpy as np
import oracles
import pandas as pd
import pytest
from conformance import BINARY, SCORES, TWO_TARGETS, Case, X, check_conformance
from numpy.testing import assert_allclose
from samples import create_xgboost
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from whyso import Explainer, WhysoError

GATE_THRESHOLD = 3.5


def is_gated(rows):
    """Return the mask of the rows for which the gated models ignore their trees and predict 0."""
    return np.asarray(rows)[:, 2] > GATE_THRESHOLD


class GatedClassifier(DecisionTreeClassifier):
    def predict(self, X, check_input=True):
        return np.where(is_gated(X), 0, super().predict(X, check_input))


class GatedRegressor(DecisionTreeRegressor):
    def predict(self, X):
        return np.where(is_gated(X), 0.0, super().predict(X))


class GatedProbabilityForest(RandomForestClassifier):
    def predict_proba(self, X):
        return np.where(is_gated(X)[:, None], [1.0, 0.0], super().predict_proba(X))


class GatedXGBClassifier(XGBClassifier):
    def predict(self, X):
        return np.where(is_gated(X), 0, super().predict(X))


class GatedXGBRegressor(XGBRegressor):
    def predict(self, X):
        return np.where(is_gated(X), 0.0, super().predict(X))


class LowThresholdClassifier(LogisticRegression):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.2).astype(int)


class UserClassifier:
    classes_ = ["no", "yes"]  # noqa: RUF012

    def predict_proba(self, rows):
        probability = expit(np.asarray(rows)[:, 0] - 2)
        return np.column_stack([1 - probability, probability])

    def predict(self, rows):
        return np.where(self.predict_proba(rows)[:, 1] > 0.7, "yes", "no")


def patch_predict(model):
    original_predict = model.predict
    model.predict = lambda rows: np.where(is_gated(rows), 0, original_predict(rows))
    return model


def assert_searches_follow_predict(model, source, row_count):
    """Check that the reasons and contrasts of `source` agree with `model.predict`."""
    rows = X[:row_count]
    background = X[-1:]
    background_label = model.predict(background)[0]
    explainer = Explainer(source, background)

    reasons = explainer.reason_each(rows)
    contrasts = explainer.contrast_each(rows)

    for reason, contrast, label in zip(reasons, contrasts, model.predict(rows), strict=True):
        assert not reason.proved
        assert reason.prediction == contrast.prediction == label
        assert model.predict(reason.pruned)[0] == label
        assert contrast.found or label == background_label
        if contrast.found:
            assert model.predict(contrast.witness)[0] == contrast.outcome
            assert contrast.outcome != label


OVERRIDDEN_CLASSIFIER_FACTORIES = {
    "subclass": lambda: GatedClassifier(max_depth=1).fit(X, BINARY),
    "predict_proba": lambda: GatedProbabilityForest(3, max_depth=1, random_state=0).fit(X, BINARY),
    "booster": lambda: GatedXGBClassifier(n_estimators=3, max_depth=1).fit(X, BINARY),
    "instance attribute": lambda: patch_predict(DecisionTreeClassifier(max_depth=1).fit(X, BINARY)),
    "pipeline step": lambda: make_pipeline("passthrough", GatedClassifier(max_depth=1)).fit(X, BINARY),
    "pipeline attribute": lambda: patch_predict(
        make_pipeline(StandardScaler(), create_xgboost("Classifier")).fit(X, BINARY)
    ),
    "grid search": lambda: GridSearchCV(GatedClassifier(), {"max_depth": [1]}, cv=2).fit(X, BINARY),
    "ensemble member": lambda: VotingClassifier([("a", GatedProbabilityForest(3))], voting="soft").fit(X, BINARY),
}


@pytest.mark.parametrize("name", OVERRIDDEN_CLASSIFIER_FACTORIES)
def test_overridden_classifier_is_searched_and_never_proved(name):
    model = OVERRIDDEN_CLASSIFIER_FACTORIES[name]()

    assert_searches_follow_predict(model, source=model, row_count=12)
    with pytest.raises(WhysoError, match="overrides"):
        Explainer(model).reason(X[:1])
    with pytest.raises(WhysoError, match="overrides"):
        Explainer(model, X[:5]).check(X[:1], {"a": (0, 1)})


@pytest.mark.parametrize("model", [GatedRegressor(max_depth=1), GatedXGBRegressor(n_estimators=2, max_depth=1)])
def test_overridden_regressor_is_called_or_verified_on_every_row(model):
    model.fit(X, SCORES)
    gated_rows = X[is_gated(X)]
    ungated_rows = X[~is_gated(X)]

    # With a background, the model is called.
    is_proved = check_conformance(Case(model, is_classifier=False))
    assert not is_proved
    result = Explainer(model, gated_rows).attribute(X[:3])
    assert_allclose(result.values, oracles.compute_interventional(model.predict, X[:3], gated_rows), atol=1e-6)

    # Without one, the trees are used, and one gated row is detected even after several successful calls.
    explainer = Explainer(model)
    for _ in range(4):
        result = explainer.attribute(ungated_rows)
        assert_allclose(result.prediction[:, 0], model.predict(ungated_rows), atol=1e-6)
    mixed_rows = pd.concat([ungated_rows[:41], gated_rows[:1], ungated_rows[41:]])
    with pytest.raises(WhysoError, match="does more than add up"):
        explainer.attribute(mixed_rows)


def test_subclass_that_overrides_no_prediction_method_is_proved():
    class WeightedTree(DecisionTreeClassifier):
        def fit(self, X, y):
            return super().fit(X, y, sample_weight=1 + y)

        def predict_percent(self, X):
            return 100 * self.predict_proba(X)

    model = WeightedTree(max_depth=3).fit(X, BINARY)
    is_proved = check_conformance(Case(model, is_classifier=True))
    assert is_proved


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "create_model",
    [
        lambda: LowThresholdClassifier().fit(X, BINARY),
        UserClassifier,
        lambda: SVC(probability=True, class_weight={1: 5}, C=0.1, random_state=0).fit(X, BINARY),
    ],
)
def test_search_follows_predict_where_it_differs_from_most_probable_class(create_model):
    model = create_model()
    rows = X[:40]
    most_probable_labels = np.array(model.classes_)[model.predict_proba(rows).argmax(axis=1)]
    assert (most_probable_labels != model.predict(rows)).any()

    assert_searches_follow_predict(model, source=model, row_count=len(rows))
    assert_searches_follow_predict(model, source=model.predict_proba, row_count=8)


def test_verification_calls_count_toward_budget_and_are_serialized():
    class CountingClassifier(UserClassifier):
        def __init__(self):
            self.batch_sizes = []
            self.lock = threading.RLock()

        def predict_proba(self, rows):
            is_acquired = self.lock.acquire(blocking=False)
            assert is_acquired
            self.batch_sizes.append(len(rows))
            time.sleep(0)  # lets another thread run while the lock is held
            self.lock.release()
            return super().predict_proba(rows)

        def predict(self, rows):
            return np.array(self.classes_)[self.predict_proba(rows).argmax(axis=1)]

    model = CountingClassifier()
    explainer = Explainer(model, X[:4], threads=4)

    reason = explainer.reason(X[5:6], budget=22)
    assert reason.evaluations == sum(model.batch_sizes)
    assert reason.evaluations <= 22

    contrasts = explainer.contrast_each(X[:20])
    assert len(contrasts) == 20


def test_predict_that_returns_unknown_class_is_rejected():
    model = UserClassifier()
    model.predict = lambda rows: ["abstain"] * len(rows)
    with pytest.raises(WhysoError, match="'abstain', which is not among"):
        Explainer(model, X[:3]).reason(X[:1])


@pytest.mark.parametrize(
    "attribute_name",
    [
        "masked",
        "default_score",
        "coding",
        "for_input",
        "tree_outputs",
        "recoded",
        "fidelity",
        "absence",
        "most_tokens",
        "encoding",
        "encode_table",
        "to_predictor",
        "default_score",
        "notes",
        "loss",
    ],
)
def test_user_model_attribute_named_like_whyso_attribute_is_ignored(attribute_name):
    class TextModel:
        def __call__(self, texts):
            return [float("good" in text) for text in texts]

    class TableModel:
        def predict(self, rows):
            coefficients = TWO_TARGETS[:3, 0]
            return coefficients @ np.asarray(rows).T

    text_model = TextModel()
    setattr(text_model, attribute_name, "nearest-neighbour")
    result = Explainer(text_model).attribute("a good film")
    assert_allclose(result.values.ravel(), [0, 1, 0], atol=1e-12)

    table_model = TableModel()
    setattr(table_model, attribute_name, "nearest-neighbour")
    result = next(Explainer(table_model, X[:5]).stream([X[:2]]))
    assert_allclose(result.values, oracles.compute_interventional(table_model.predict, X[:2], X[:5]), atol=1e-12)
