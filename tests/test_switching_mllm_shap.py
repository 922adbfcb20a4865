"""The calls in the mllm-shap section of docs/switching.md that no other test makes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from whyso import Explainer, maskers

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi there. Help me."}]


def count_characters(conversations):
    return [sum(len(message["content"].replace(" ", "")) for message in messages) for messages in conversations]


@pytest.mark.parametrize(
    ("by", "expected"),
    [("word", [2, 6, 2, 6, 4, 3]), ("sentence", [8, 8, 7]), ("message", [8, 15]), (lambda text: [(0, 2)], [2, 2])],
)
def test_partitioners(by, expected):
    masker = maskers.Chat(by)
    result = Explainer(count_characters, masker=masker).attribute(MESSAGES)
    assert_allclose(result.values.ravel(), expected)
    assert_allclose(result.base, 23 - sum(expected))
    assert result.players == masker.split(MESSAGES).players.names
    assert len(set(result.parts.ids)) == len(expected)
    assert result.parts.ids == masker.split([dict(message) for message in MESSAGES]).players.ids


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"absent": "delete"}, "Be"),
        ({"absent": "pad", "placeholder": "<m>"}, "Be <m>"),
        ({"absent": "neutral", "filler": "*"}, "Be ******"),
    ],
)
def test_absence_policies(options, expected):
    masked = maskers.Chat("word", **options).split(MESSAGES)
    coalitions = np.array([[True, False, True, True, True, True]])
    assert masked.render(coalitions, np.zeros(1, int)) == [[{"role": "system", "content": expected}, MESSAGES[1]]]


def test_fixed_words_are_always_present():
    result = Explainer(count_characters, masker=maskers.Chat("word"), fixed=["Be", "brief."]).attribute(MESSAGES)
    assert_allclose(result.values.ravel(), [2, 6, 4, 3])
    assert_allclose(result.base, 8)
