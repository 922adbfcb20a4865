"""Values under `output=` and `link=` are those of the transformed function."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from samples import (
    create_catboost,
    create_lightgbm,
    create_xgboost,
    discretize_target,
    generate_numeric_data,
    predict_nonlinear,
)
from scipy.special import expit, logit, softmax
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from whyso import Explainer

X, Y = generate_numeric_data()
CLASSIFIERS = [
    create_xgboost("Classifier"),
    create_lightgbm("Classifier", sigmoid=2.0),
    create_catboost("Classifier"),
    RandomForestClassifier(n_estimators=4, max_depth=4, random_state=0),
    AdaBoostClassifier(n_estimators=4, random_state=0),
    LogisticRegression(),
    GradientBoostingClassifier(n_estimators=4, random_state=0),
]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_probability_and_log_loss_values_match_enumeration(model, class_count):
    y = discretize_target(Y, class_count)
    model = clone(model).fit(X, y)
    rows = X[:4]
    labels = y[:4]
    background = X[4:9]

    result = Explainer(model, background, output="probability").attribute(rows)
    expected = oracles.compute_interventional(model.predict_proba, rows, background)
    assert result.exact
    assert result.semantics.scale == "probability"
    # A binary result may have only the output of the positive class.
    assert_allclose(result.values, expected[:, :, -len(result.outputs) :], atol=1e-6)

    def compute_class_losses(batch):
        return -np.log(model.predict_proba(batch).clip(min=np.finfo(float).eps.item()))

    result = Explainer(model, background, output="log_loss").attribute(rows, y=labels)
    expected = oracles.compute_interventional(compute_class_losses, rows, background)
    assert_allclose(result.values[:, :, 0], expected[range(len(rows)), :, labels], atol=1e-5)


@pytest.mark.parametrize(("class_count", "inverse_link"), [(2, expit), (3, lambda margins: softmax(margins, axis=1))])
def test_exact_margin_values_reduce_error_of_probability_estimates(class_count, inverse_link):
    x, y = generate_numeric_data(row_count=1000, column_count=12)
    model = create_lightgbm("Classifier", n_estimators=40).fit(x, discretize_target(y, class_count))
    rows = x[:3]
    background = x[3:8]

    def predict_probability(batch):
        return inverse_link(model.predict(batch, raw_score=True))

    result = Explainer(model, background, output="probability").attribute(rows, "permutation", budget=1000)
    black_box_result = Explainer(predict_probability, background).attribute(rows, "permutation", budget=1000)

    expected = oracles.compute_interventional(predict_probability, rows, background)
    errors = result.values - expected
    black_box_errors = black_box_result.values - expected
    assert not result.exact
    assert (np.abs(errors) <= 5 * result.stderr + 1e-12).all()
    assert (errors**2).sum() < (black_box_errors**2).sum()
    result.check_additivity()


def test_probability_includes_base_margin():
    model = create_xgboost("Classifier").fit(X, Y > 0)
    base_margin = np.array([-1.0, 2.0])

    result = Explainer(model, X[2:9], output="probability").attribute(X[:2], base_margin=base_margin)

    expected = model.predict_proba(X[:2], base_margin=base_margin)[:, 1]
    assert_allclose(result.prediction[:, 0], expected, atol=1e-6)


def test_link_applies_after_averaging():
    model = create_xgboost("Classifier").fit(X, Y > 0)
    rows = X[:2]
    background = X[2:9]

    def predict_probability(batch):
        return model.predict_proba(batch)[:, 1].astype(float)

    def compute_logit_values(table):
        return oracles.compute_values(logit(table))

    expected = oracles.compute_interventional(predict_probability, rows, background, compute_logit_values)
    for source in (model, predict_probability):
        result = Explainer(source, background, link="logit").attribute(rows)
        assert_allclose(result.values, expected, atol=1e-6)


def test_output_function_applies_before_averaging():
    rows = X[:2]
    background = X[2:9]

    result = Explainer(predict_nonlinear, background, output=np.square).attribute(rows)

    expected = oracles.compute_interventional(lambda batch: predict_nonlinear(batch) ** 2, rows, background)
    assert_allclose(result.values, expected, atol=1e-12)


def test_estimate_with_link_is_additive_and_within_budget():
    x, _ = generate_numeric_data(row_count=40, column_count=20)

    def predict_probability(batch):
        return 0.5 + np.sin(batch.sum(axis=1)) / 3

    result = Explainer(predict_probability, x[1:6], link="logit").attribute(x[:1], budget=2000)

    assert result.evaluations <= 2000
    result.check_additivity()
