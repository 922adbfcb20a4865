"""The checks that every model family must pass. Each compares whyso with the model's `predict`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from whyso import Explainer

_rng = np.random.default_rng(0)
# The columns are positive, for the naive Bayes models and the generalized linear models.
X = pd.DataFrame(_rng.uniform(0.1, 4, size=(120, 3)).round(2), columns=["a", "b", "c"])
_noise = _rng.normal(0, 0.3, len(X))
SCORES = (X["a"] - 2 + (X["b"] - 2) * (X["c"] - 1) / 2 + _noise).to_numpy()
BINARY = (SCORES > 0).astype(int)
MULTICLASS = np.digitize(SCORES, np.quantile(SCORES, [1 / 3, 2 / 3]))
POSITIVE = np.exp(SCORES / 3)
TWO_TARGETS = np.column_stack([SCORES, X["b"] * X["c"]])
MULTILABEL = np.column_stack([BINARY, X["b"] > 2, X["c"] > 1.5]).astype(int)
# Rows that are not in X, on which proofs are tested.
SAMPLES = pd.DataFrame(_rng.uniform(0.1, 4, size=(200, 3)), columns=X.columns)
CLASS_NAMES = np.array(["no", "yes", "maybe"], object)
BACKGROUND_SIZE = 6
TOLERANCE = {"rtol": 2e-5, "atol": 2e-5}


@dataclass
class Case:
    """A model under test.

    `output` selects one of several targets. `predict` replaces `model.predict` where that needs a conversion.
    """

    model: Any
    is_classifier: bool
    output: int | None = None
    predict: Callable | None = None

    def predict_target(self, rows):
        predict = self.predict or self.model.predict
        predictions = np.asarray(predict(rows)).reshape(len(rows), -1)
        return predictions[:, self.output or 0]

    def select_rows(self):
        """Return two rows and a background that span the predictions, so that contrasts exist."""
        order = np.argsort(self.predict_target(X), kind="stable")
        background_ranks = np.linspace(1, len(X) - 2, BACKGROUND_SIZE).astype(int)
        rows = X.iloc[order[[0, -1]]]
        background = X.iloc[order[background_ranks]]
        return rows, background

    def get_options(self):
        options = {} if self.output is None else {"output": self.output}
        if not self.is_classifier:
            options["interval"] = 0.2 * self.predict_target(X).std() + 1e-6
        return options

    def assert_equal(self, actual, expected):
        if self.is_classifier:
            assert_array_equal(actual, expected)
        else:
            assert_allclose(actual, expected, **TOLERANCE)

    def is_unchanged(self, predictions, result):
        if self.is_classifier:
            return predictions == result.prediction
        return (result.interval.low <= predictions) & (predictions <= result.interval.high)


def check_conformance(case):
    """Run every check, and return whether the reasons and contrasts were proved."""
    rows, background = case.select_rows()
    explainer = Explainer(case.model, background, threads=1)
    initial_context = explainer.context
    check_values(explainer, rows, background)
    check_reasons(case, explainer, rows)

    contrast_count = check_contrasts(case, explainer, rows)
    if not explainer.proves:
        # With the second row as the background, changing every column of the first row is a contrast.
        single_row_explainer = Explainer(case.model, rows[1:], threads=1)
        contrast_count += check_contrasts(case, single_row_explainer, rows[:1])
    is_constant = len(set(case.predict_target(background))) == 1
    assert contrast_count > 0 or is_constant

    check_input_formats(case, explainer, rows[:1])
    assert explainer.context is initial_context  # predicting must not be detected as a refit
    return explainer.proves


def check_values(explainer, rows, background):
    """Check that the values are additive, and that the base value is the mean prediction of the background."""
    result = explainer.attribute(pd.concat([rows, background]))
    background_predictions = result.prediction[len(rows) :]
    assert result.exact
    assert_allclose(result.base + result.values.sum(axis=1), result.prediction, **TOLERANCE)
    assert_allclose(result.base[0], background_predictions.mean(axis=0), **TOLERANCE)


def check_reasons(case, explainer, rows):
    """Check that a proved reason preserves the prediction when the other columns are resampled."""
    reasons = explainer.reason_each(rows, **case.get_options())
    case.assert_equal([reason.prediction for reason in reasons], case.predict_target(rows))
    for reason, row in zip(reasons, rows.to_numpy()):
        assert reason.proved == explainer.proves
        if reason.proved:
            samples = pd.DataFrame(np.where(reason.kept, row, SAMPLES), columns=X.columns)
            assert case.is_unchanged(case.predict_target(samples), reason).all()


def check_contrasts(case, explainer, rows):
    """Check that each witness changes the prediction, and return the number of witnesses."""
    contrasts = explainer.contrast_each(rows, **case.get_options())
    case.assert_equal([contrast.prediction for contrast in contrasts], case.predict_target(rows))
    for contrast, row in zip(contrasts, rows.to_numpy()):
        if contrast.found:
            outcome = case.predict_target(contrast.witness)
            case.assert_equal(contrast.outcome, outcome[0])
            assert not case.is_unchanged(outcome, contrast).any()
            changed_mask = contrast.witness.to_numpy()[0] != row
            assert_array_equal(changed_mask, contrast.changed)
        elif contrast.impossible:
            assert case.is_unchanged(case.predict_target(SAMPLES), contrast).all()
    return sum(contrast.found for contrast in contrasts)


def check_input_formats(case, explainer, row):
    """Check that `row` has the same results with reordered columns and as a dict."""
    options = case.get_options()
    expected_values = explainer.attribute(row).values
    expected_reason = explainer.reason(row, **options)
    for converted_row in (row[["c", "a", "b"]], row.iloc[0].to_dict()):
        attribution = explainer.attribute(converted_row)
        assert_allclose(attribution[:, list(X.columns)].values, expected_values, **TOLERANCE)
        reason = explainer.reason(converted_row, **options)
        case.assert_equal(reason.prediction, expected_reason.prediction)
        assert sorted(reason.names) == sorted(expected_reason.names)
