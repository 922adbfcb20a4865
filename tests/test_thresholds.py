"""Reasons and contrasts follow the decision threshold of a classifier, for either positive class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import (
    create_catboost,
    create_lightgbm,
    create_xgboost,
    discretize_target,
    generate_mixed_data,
    generate_numeric_data,
)
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder
from sklearn.svm import SVC, LinearSVC

from whyso import Explainer, WhysoError, maskers

MATRIX, SCORES = generate_numeric_data()
X = pd.DataFrame(MATRIX).add_prefix("x")
NOISE = np.random.default_rng(0).normal(0, 0.3 * SCORES.std(), len(X))
Y = np.where(np.median(SCORES) < SCORES + NOISE, "bad", "good")
IS_GOOD = Y == "good"
ZERO_ROW = 0 * X[:1]
# The probabilities of the models "with ties" are multiples of 0.2, so they can equal a threshold.
BASE_CLASSIFIERS = {
    "boosting": GradientBoostingClassifier(n_estimators=10, random_state=0),
    "forest with ties": RandomForestClassifier(5, random_state=0),
    "linear": LogisticRegression(),
    "neighbours with ties": KNeighborsClassifier(5),
}
# Maps a case name to (unfitted model, threshold, whether its reasons are proved).
THRESHOLD_OPTION_CASES = {
    "boosting": (BASE_CLASSIFIERS["boosting"], 0.6, True),
    "forest with ties": (BASE_CLASSIFIERS["forest with ties"], 0.8, True),
    "linear": (BASE_CLASSIFIERS["linear"], 0.6, False),
    "neighbours with ties": (BASE_CLASSIFIERS["neighbours with ties"], 0.8, False),
    "xgboost": (create_xgboost("Classifier"), 0.6, True),
    "lightgbm with a steeper sigmoid": (create_lightgbm("Classifier", sigmoid=2.0), 0.6, True),
    "lightgbm one-vs-all": (create_lightgbm("Classifier", objective="multiclassova", num_class=2), 0.6, False),
    "catboost with two outputs": (create_catboost("Classifier", loss_function="MultiClass"), 0.6, True),
    "adaboost": (AdaBoostClassifier(n_estimators=8, random_state=0), 0.7, False),
    "platt scaling": (SVC(probability=True, random_state=0), 0.6, False),
    "fixed threshold": (FixedThresholdClassifier(BASE_CLASSIFIERS["boosting"], threshold=0.2), 0.6, True),
}


def assert_follows_threshold(explainer, model):
    """Check that the reasons and contrasts of `explainer` agree with `model.predict`."""
    rows = X[:30]
    labels = model.predict(rows)
    most_probable_labels = model.classes_[model.predict_proba(rows).argmax(axis=1)]
    assert (labels != most_probable_labels).any()  # otherwise the threshold has no effect on these rows

    reasons = explainer.reason_each(rows)
    assert [reason.prediction for reason in reasons] == list(labels)
    kept_mask = np.array([reason.kept for reason in reasons])
    # A search replaces absent columns by 0, but a proof holds for any replacement.
    replacements = [0]
    if explainer.proves:
        replacements += [X[30:60].to_numpy(), X[60:90].to_numpy()]
    for replacement in replacements:
        assert_array_equal(model.predict(rows.where(kept_mask, replacement)), labels)

    contrasts = explainer.contrast_each(rows)
    assert [contrast.prediction for contrast in contrasts] == list(labels)
    has_witness = np.array([contrast.found for contrast in contrasts])
    witnesses = pd.concat(contrast.witness for contrast in contrasts if contrast.found)
    assert (model.predict(witnesses) != labels[has_witness]).all()


@pytest.mark.parametrize("positive_label", ["bad", "good"])
@pytest.mark.parametrize("name", BASE_CLASSIFIERS)
def test_tuned_and_fixed_thresholds_are_followed(name, positive_label):
    scorer = make_scorer(fbeta_score, beta=1.5, pos_label=positive_label)
    tuned_model = TunedThresholdClassifierCV(BASE_CLASSIFIERS[name], scoring=scorer)
    fixed_model = FixedThresholdClassifier(BASE_CLASSIFIERS[name], threshold=0.4, pos_label=positive_label)
    is_tree_model = name in ("boosting", "forest with ties")

    for model in (tuned_model, fixed_model):
        model.fit(X, Y)
        assert_follows_threshold(Explainer(model, masker=maskers.Constant(0)), model)
        if is_tree_model:
            assert_follows_threshold(Explainer(model), model)


@pytest.mark.parametrize("name", ["boosting", "linear"])
def test_margin_threshold_of_frozen_pipeline_is_followed(name):
    pipeline = make_pipeline(MinMaxScaler(), BASE_CLASSIFIERS[name]).fit(X, Y)
    model = FixedThresholdClassifier(
        FrozenEstimator(pipeline), threshold=-0.4, pos_label="bad", response_method="decision_function"
    )
    model.fit(X, Y)
    assert_follows_threshold(Explainer(model, masker=maskers.Constant(0)), model)


@pytest.mark.parametrize("threshold", [0.5, 0.6])
def test_threshold_in_subclass_is_proved_only_with_threshold_option(threshold):
    class Custom(GradientBoostingClassifier):
        def predict(self, X):
            is_positive = self.predict_proba(X)[:, 1] >= threshold
            return self.classes_[is_positive.astype(int)]

    frame, y = generate_mixed_data(categorical_dtype=object)
    encoder = make_column_transformer((OneHotEncoder(), ["town", "job"]), remainder="passthrough")
    model = make_pipeline(encoder, Custom(n_estimators=5)).fit(frame, y > np.median(y))
    rows = frame[:8]

    with pytest.raises(WhysoError, match=r"Custom\.predict overrides.*no proof can hold.*background"):
        Explainer(model).reason(frame[:1])
    for options, is_proved in (({"background": frame[:1]}, False), ({"threshold": threshold}, True)):
        reasons = Explainer(model, **options).reason_each(rows)
        assert [reason.prediction for reason in reasons] == list(model.predict(rows))
        assert {reason.proved for reason in reasons} == {is_proved}


@pytest.mark.parametrize("mixes_columns", [False, True])
def test_catboost_probability_threshold_is_followed(mixes_columns):
    preprocessor = PCA() if mixes_columns else "passthrough"
    model = make_pipeline(preprocessor, create_catboost("Classifier")).fit(X, Y)
    model[-1].set_probability_threshold(0.7)
    assert_follows_threshold(Explainer(model, masker=maskers.Constant(0)), model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", THRESHOLD_OPTION_CASES)
def test_threshold_option_applies_to_proofs_and_searches(name):
    model, threshold, is_provable = THRESHOLD_OPTION_CASES[name]
    model = clone(model).fit(X, IS_GOOD.astype(int))
    reference = FixedThresholdClassifier(FrozenEstimator(model), threshold=threshold, response_method="predict_proba")
    reference.fit(X, IS_GOOD)

    for options in ({"background": ZERO_ROW}, {"masker": maskers.Constant(0)}):
        assert_follows_threshold(Explainer(model, threshold=threshold, **options), reference)
    assert Explainer(model, ZERO_ROW, threshold=threshold).proves == is_provable


def test_threshold_option_applies_to_saved_model_and_function(tmp_path):
    model = create_xgboost("Classifier").fit(X, IS_GOOD)
    path = tmp_path / "model.json"
    model.save_model(path)
    reference = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.7).fit(X, IS_GOOD)

    assert_follows_threshold(Explainer(path, threshold=0.7), reference)
    for function in (model.predict_proba, lambda rows: model.predict_proba(rows)[:, 1]):
        assert_follows_threshold(Explainer(function, ZERO_ROW, threshold=0.7), reference)


@pytest.mark.parametrize(
    ("model", "y", "threshold", "message"),
    [
        (BASE_CLASSIFIERS["boosting"], Y, 1.0, "strictly between 0 and 1"),
        (BASE_CLASSIFIERS["boosting"], Y, "high", "strictly between 0 and 1"),
        (BASE_CLASSIFIERS["boosting"], discretize_target(SCORES, 3), 0.8, "has 3 classes"),
        (BASE_CLASSIFIERS["linear"], discretize_target(SCORES, 3), 0.8, "has 3 classes"),
        (create_xgboost(), SCORES, 0.8, "no classes"),
        (Ridge(), SCORES, 0.8, "no classes"),
        (LinearSVC(), Y, 0.8, "outputs a margin"),
        (VotingClassifier([("linear", BASE_CLASSIFIERS["linear"])]), Y, 0.8, "outputs a vote"),
    ],
)
def test_inapplicable_threshold_is_rejected(model, y, threshold, message):
    model = clone(model).fit(X, y)
    with pytest.raises(WhysoError, match=message):
        Explainer(model, X[:3], threshold=threshold)
