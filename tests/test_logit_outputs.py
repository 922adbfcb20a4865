"""`output="logits"` against the same function with an explicit softmax or sigmoid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from whyso import Explainer, WhysoError

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(30, 5))
WEIGHTS = RNG.normal(size=(5, 3))
BACKGROUND = ROWS[-4:]


@pytest.mark.parametrize(("output_count", "threshold"), [(1, None), (1, 0.7), (2, 0.7), (3, None)])
def test_logits_give_the_results_of_their_probabilities(output_count, threshold):
    def compute_logits(rows):
        return rows @ WEIGHTS[:, :output_count]

    def predict_proba(rows):
        return expit(compute_logits(rows)) if output_count == 1 else softmax(compute_logits(rows), axis=1)

    actual = Explainer(compute_logits, BACKGROUND, output="logits", threshold=threshold)
    expected = Explainer(predict_proba, BACKGROUND, threshold=threshold)
    for first, second in zip(actual.reason_each(ROWS[:4]), expected.reason_each(ROWS[:4])):
        assert (first.names, first.prediction, first.notes) == (second.names, second.prediction, ())
        assert_allclose([first.gap, first.remaining_gap], [second.gap, second.remaining_gap])
    for first, second in zip(actual.contrast_each(ROWS[:4]), expected.contrast_each(ROWS[:4])):
        assert (first.names, first.outcome) == (second.names, second.outcome)


def test_a_logit_between_0_and_1_is_not_read_as_a_probability():
    reason = Explainer(lambda rows: rows[:, 0], np.zeros((1, 2)), output="logits").reason(np.array([[0.3, 1.0]]))
    assert reason.prediction == 1
    assert reason.gap == pytest.approx(2 * expit(0.3) - 1)


def test_values_explain_the_logits_themselves():
    attribution = Explainer(lambda rows: rows @ WEIGHTS[:, 0], BACKGROUND, output="logits").attribute(ROWS[:1])
    assert_allclose(attribution.values[0, :, 0], (ROWS[0] - BACKGROUND.mean(0)) * WEIGHTS[:, 0])
    assert attribution.semantics.scale == "log-odds"


def test_network_with_one_logit():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(5, 1).double().eval()
    why = Explainer(network, BACKGROUND, output="logits")
    probability = network(torch.tensor(ROWS[:1])).sigmoid().item()
    assert why.reason(ROWS[:1]).gap == pytest.approx(abs(2 * probability - 1))
    assert why.attribute(ROWS[:1], method="gradient").semantics.scale == "log-odds"


@pytest.mark.parametrize("verb", ["attribute", "reason"])
@pytest.mark.parametrize("model", [LogisticRegression(), DecisionTreeClassifier()])
def test_a_model_that_declares_its_outputs_is_rejected(model, verb):
    model.fit(ROWS, ROWS[:, 0] > 0)
    with pytest.raises(WhysoError, match="output='logits' is for a function or a network"):
        getattr(Explainer(model, BACKGROUND, output="logits"), verb)(ROWS[:1])


def test_errors_name_the_option():
    with pytest.raises(WhysoError, match="link= needs a probability; got output='logits'"):
        Explainer(np.sum, BACKGROUND, output="logits", link="logit")
    with pytest.raises(WhysoError, match="output='logits' for logits"):
        Explainer(lambda rows: rows @ WEIGHTS, BACKGROUND).reason(ROWS[:1])
