"""Functions and attributions as the scorer of a search."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from whyso import Explainer, WhysoError
from whyso.methods import Search

DOCUMENT = {"a": [0.01, -0.2, 0.02], "b": {"c": -0.1, "d": 6.0}}


def sum_leaves(value):
    if isinstance(value, dict):
        return sum(map(sum_leaves, value.values()))
    return sum(map(sum_leaves, value)) if isinstance(value, list) else value


def compute_margins(documents):
    return np.array([sum_leaves(document) - 1 for document in documents])


MODELS = {
    "second class, one output": lambda documents: expit(compute_margins(documents)),
    "first class, one output": lambda documents: expit(-compute_margins(documents)),
    "first class, two outputs": lambda documents: softmax(np.outer(compute_margins(documents), [1, 0]), axis=1),
    "three classes": lambda documents: softmax(np.outer(compute_margins(documents), [0, 1, -1]), axis=1),
}


def rank_by(scorer):
    """Return a search without removal, whose result depends only on the ranking."""
    return Search(scorer=scorer, removal=None)


@pytest.mark.parametrize("name", MODELS)
def test_attribution_ranks_parts_by_their_support_for_the_predicted_class(name):
    why = Explainer(MODELS[name])
    attribution = why.attribute(DOCUMENT)
    single_outputs = [attribution[:, :, index] for index in range(len(attribution.outputs))]
    for scorer in (attribution, attribution.totals(), why.attribute, *single_outputs):
        assert why.reason(DOCUMENT, method=rank_by(scorer)).pruned == {"b": {"d": 6.0}}
        assert why.contrast(DOCUMENT, method=rank_by(scorer)).witness["a"] == DOCUMENT["a"]


def test_attribution_of_a_falling_number_is_oriented_by_the_prediction():
    why = Explainer(lambda documents: -compute_margins(documents), output="score")
    reason = why.reason(DOCUMENT, interval=0.5, method=rank_by(why.attribute(DOCUMENT)))
    assert reason.pruned == {"b": {"d": 6.0}}


def test_each_row_uses_its_own_scores():
    rows = 5 * np.eye(4) + 0.01
    why = Explainer(lambda batch: expit(batch.sum(1) - 1), np.zeros((1, 4)))
    for scorer in (why.attribute(rows), why.attribute, lambda row: row):
        reasons = why.reason_each(rows, method=rank_by(scorer))
        assert [reason.names for reason in reasons] == [["x0"], ["x1"], ["x2"], ["x3"]]
    with pytest.raises(WhysoError, match="1 row, or 1 for each input; got 4 for 1"):
        why.reason(rows[:1], method=rank_by(why.attribute(rows)))


def test_function_is_called_once_with_the_input_and_sets_the_order():
    inputs = []

    def score_words(text):
        inputs.append(text)
        return [len(word) for word in text.split()]

    why = Explainer(lambda texts: [0.9 if "win" in text else 0.1 for text in texts])
    assert why.reason("so win a prize", method=rank_by(score_words)).pruned == "win prize"
    assert inputs == ["so win a prize"]


def test_invalid_scorers_are_errors():
    why = Explainer(MODELS["three classes"])
    cases = [
        (rank_by(why.attribute({"a": [1.0], "z": 2.0})), "same input.*'z'"),
        (rank_by(lambda document: [1, 2]), "7 finite numbers"),
        (rank_by(lambda document: {"a": 1}), "Attribution or 7 numbers.*got a dict"),
        (Search(scorer=why.attribute, samples=10), "samples=10"),
    ]
    for method, message in cases:
        with pytest.raises(WhysoError, match=message):
            why.reason(DOCUMENT, method=method)
