"""Reasons, contrasts and output names follow the decision rule of each type of model."""

import pickle

import numpy as np
import oracles
import pandas as pd
import pytest
import xgboost
from conformance import BINARY, MULTICLASS, MULTILABEL, POSITIVE, SCORES, Case, X, check_conformance
from numpy.testing import assert_allclose, assert_array_equal
from samples import create_lightgbm, create_xgboost, generate_mixed_data
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from whyso import Explainer, WhysoError, maskers
from whyso.models.decision import DecisionRule
from whyso.trees import read


def create_boosting_classifier():
    return GradientBoostingClassifier(n_estimators=4, max_depth=2, learning_rate=0.8)


def compute_score(rows):
    """Return a regression output that lies in [0, 1], like a probability."""
    return rows["a"].to_numpy() / 4


@pytest.fixture(scope="module")
def multilabel_model():
    return OneVsRestClassifier(create_boosting_classifier()).fit(X, MULTILABEL)


def test_incorrect_decision_rule_is_rejected_in_every_later_proof():
    model = FixedThresholdClassifier(create_xgboost("Classifier"), threshold=0.7).fit(X, BINARY)
    trees = read(model)
    # A margin of 0 is a probability of 0.5, which is not the threshold of the model.
    incorrect_rule = DecisionRule.from_outputs(trees.outputs).set_boundary(0).select_target(None)
    explainer = Explainer(trees.select_target(incorrect_rule))
    probabilities = model.predict_proba(X)[:, 1]
    agreeing_row = X[probabilities < 0.5][:1]

    for rows in (X, agreeing_row):
        with pytest.raises(WhysoError, match="predicts 0 where its trees give 1"):
            explainer.reason_each(rows)


@pytest.mark.parametrize(
    "model",
    [KMeans(2, random_state=0), KMeans(4, random_state=0), VotingClassifier([("a", LogisticRegression())])],
)
def test_predicted_labels_are_explained_as_one_hot_votes(model):
    model.fit(X, MULTICLASS)
    label_count = len(np.unique(model.predict(X)))

    def predict_one_hot(rows):
        return np.eye(label_count)[model.predict(rows)]

    expected = oracles.compute_interventional(predict_one_hot, X[:3], X[3:9])
    for source in (model, model.predict):
        result = Explainer(source, X[3:9]).attribute(X[:3])
        assert result.outputs == [str(label) for label in range(label_count)]
        assert result.semantics.scale == "vote"
        assert_allclose(result.values, expected, atol=1e-12)


def test_one_vs_one_margins_are_named_by_class_pair():
    labels = np.array(["a", "b", "c"])[MULTICLASS]
    model = SVC(decision_function_shape="ovo").fit(X, labels)

    result = Explainer(model, X[:4]).attribute(X[:5])

    assert result.outputs == ["a vs b", "a vs c", "b vs c"]
    assert_allclose(result.prediction, model.decision_function(X[:5]))


def test_multilabel_model_requires_valid_output_selection(multilabel_model):
    expected = multilabel_model.predict(X[:10])
    proving_explainer = Explainer(multilabel_model)
    searching_explainer = Explainer(multilabel_model, masker=maskers.Constant(1))

    for explainer in (proving_explainer, searching_explainer):
        for invalid_output in (None, 3, -1, True, "unknown"):
            with pytest.raises(WhysoError, match=r"predicts 3 labels. Select one with output="):
                explainer.reason(X[:1], output=invalid_output)
        for output_index in range(3):
            reasons = explainer.reason_each(X[:10], output=str(output_index))
            assert_array_equal([reason.prediction for reason in reasons], expected[:, output_index])


def test_proofs_select_output_by_index_or_name(multilabel_model):
    explainer = Explainer(multilabel_model, output_names=["x", "y", "z"])
    row = X[X["b"] > 3][:1]  # the second label is b > 2

    assert explainer.check(row, {"b": (3, None)}, output="y").holds
    assert explainer.conditions(row, output=1).prediction == 1
    assert explainer.reasons(row, output=1).necessary == ["b"]
    unpickled_explainer = pickle.loads(pickle.dumps(explainer))
    assert unpickled_explainer.reason(row, output="y").names == ["b"]


def test_multiclass_model_rejects_output_selection():
    model = create_boosting_classifier().fit(X, MULTICLASS)
    with pytest.raises(WhysoError, match=r"but the model has one. To select a class, pass target="):
        Explainer(model).reason(X[:1], output=1)


def test_multi_output_function_accepts_output_selection():
    explainer = Explainer(lambda rows: expit(rows.to_numpy() - 2), X[:1] * 0)
    row = pd.DataFrame([[1.0, 3.0, 1.0]], columns=X.columns)

    assert explainer.contrast(row, output=1).names == ["b"]
    assert explainer.reason(row, output=2).prediction == 0
    assert explainer.reason(row, output=2, interval=0.01).names == ["c"]


def test_each_target_uses_threshold_of_its_member():
    forest = RandomForestClassifier(5, max_depth=2, random_state=0)
    model = MultiOutputClassifier(FixedThresholdClassifier(forest, threshold=0.7)).fit(X, MULTILABEL)

    reasons = Explainer(model).reason_each(X, output=0)

    assert_array_equal([reason.prediction for reason in reasons], model.predict(X)[:, 0])


@pytest.mark.parametrize(
    ("model", "y", "is_binary"),
    [
        (RandomForestClassifier(2), BINARY, True),
        (create_xgboost("Classifier"), MULTILABEL[:, :2], False),
        (OneVsRestClassifier(LogisticRegression()), MULTILABEL[:, :2], False),
        (create_xgboost(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]), SCORES, False),
    ],
)
def test_semantics_state_whether_two_outputs_are_two_classes(model, y, is_binary):
    model.fit(X, y)

    result = Explainer(model, X[:2]).attribute(X[:1])

    assert len(result.outputs) == 2
    assert result.semantics.is_binary == is_binary


def test_score_output_is_not_interpreted_as_probability():
    scores = compute_score(X)
    explainer = Explainer(compute_score, X, output="score")

    reason = explainer.reason(X[:1])

    assert reason.prediction == pytest.approx(scores[0])
    assert np.ptp(reason.interval) == pytest.approx(scores.std() / 2)
    assert explainer.attribute(X[:1]).semantics.scale == "score"
    # By default, the same function is interpreted as a classifier.
    assert Explainer(compute_score, X).reason(X[:1]).interval is None


@pytest.mark.parametrize("options", [{"link": "logit"}, {"threshold": 0.5}])
def test_score_output_rejects_probability_options(options):
    with pytest.raises(WhysoError, match="needs a probability"):
        Explainer(compute_score, X, output="score", **options)


@pytest.mark.parametrize("classifier", [LogisticRegression(), create_xgboost("Classifier")])
def test_classifier_rejects_score_output(classifier):
    classifier.fit(X, BINARY)
    with pytest.raises(WhysoError, match="predicts classes"):
        Explainer(classifier, X[:3], output="score").reason(X[:1])


def test_bound_method_of_regressor_is_explained_as_regressor():
    # The predictions lie in (0, 1), like probabilities.
    regressor = Ridge().fit(X, expit(SCORES / 9))
    check_conformance(Case(regressor.predict, is_classifier=False, predict=regressor.predict))


@pytest.mark.parametrize(
    ("classifier", "y"), [(LogisticRegression(), 2 * MULTICLASS), (create_lightgbm("Classifier"), 2 * BINARY + 3)]
)
def test_bound_method_of_classifier_is_explained_as_classifier(classifier, y):
    classifier.fit(X, y)
    for method in (classifier.predict, classifier.predict_proba):
        check_conformance(Case(method, is_classifier=True, predict=classifier.predict))


def test_output_function_applies_to_contrasts_of_tree_model():
    model = DecisionTreeRegressor(max_depth=3).fit(X, POSITIVE)
    explainer = Explainer(model, X[:2], output=lambda outputs: outputs / 100)
    assert not explainer.proves

    contrast = explainer.contrast(X[:1])

    assert contrast.prediction == pytest.approx(model.predict(X[:1])[0] / 100)
    assert contrast.outcome == pytest.approx(model.predict(contrast.witness)[0] / 100)


@pytest.mark.skipif(xgboost.__version__ < "3.1", reason="this XGBoost records no category labels")
@pytest.mark.parametrize("town", ["town 1", None])
def test_wrapped_xgboost_accepts_categories_as_text(town):
    frame, y = generate_mixed_data()
    model = FixedThresholdClassifier(create_xgboost("Classifier", enable_categorical=True), threshold=0.6).fit(
        frame, y > 1
    )
    row = frame[:1].assign(town=pd.Categorical([town], dtype=frame["town"].dtype))
    text_row = row.astype({"town": object, "job": str})
    dict_row = row.iloc[0].to_dict() | {"town": town}
    expected = model.predict(row)[0]

    for explainer in (Explainer(model), Explainer(model, masker=maskers.Background(frame[:5]))):
        for converted_row in (text_row, dict_row):
            assert explainer.reason(converted_row).prediction == expected
            assert explainer.contrast(converted_row).prediction == expected


@pytest.mark.parametrize(
    "create_wrapper",
    [
        lambda member, rows: CalibratedClassifierCV(member, cv=2),
        lambda member, rows: CalibratedClassifierCV(FrozenEstimator(member.fit(rows, BINARY))),
        lambda member, rows: StackingClassifier([("member", member)], cv=2),
        lambda member, rows: OneVsRestClassifier(make_pipeline("passthrough", member)),
    ],
)
def test_wrapped_lightgbm_accepts_column_names_with_spaces(create_wrapper):
    rows = X.add_suffix(" (cm)")
    model = create_wrapper(create_lightgbm("Classifier"), rows).fit(rows, BINARY)
    explainer = Explainer(model, rows[:3], output="probability")
    reordered_rows = rows.iloc[:2, ::-1]

    result = explainer.attribute(reordered_rows)

    assert result.players == list(reordered_rows.columns)
    assert_allclose(result.prediction[:, -1], model.predict_proba(rows[:2])[:, 1])
    assert explainer.reason(rows[:1]).prediction == model.predict(rows[:1])[0]
