"""A text with too many players is rejected during segmentation, whatever the method and the budget."""

import numpy as np
import pytest

from whyso import Explainer, WhysoError, maskers
from whyso.maskers import text as text_module

MAX_PLAYERS = 250_000
LIMIT_MESSAGE = "more than 250,000 players"
LONG_TEXT = "word " * 1_800_000

REQUESTS = {
    "exact": lambda explainer, x: explainer.attribute(x, method="exact", budget=10**12),
    "budget over sys.maxsize": lambda explainer, x: explainer.attribute(x, budget=10**30),
    "leave-one-out": lambda explainer, x: explainer.attribute(x, method="leave-one-out"),
    "interactions": lambda explainer, x: explainer.interactions(x, budget=10**12),
    "reason": lambda explainer, x: explainer.reason(x),
    "contrast": lambda explainer, x: explainer.contrast(x),
}


def fail_on_call(*args, **kwargs):
    pytest.fail("the input was not rejected early")


class UncallableTokenizer:
    all_special_tokens = ()
    is_fast = True
    __call__ = fail_on_call


@pytest.mark.parametrize("request_name", REQUESTS)
def test_segmentation_stops_at_player_limit(request_name):
    def iterate_word_spans(text):
        yield from ((5 * index, 5 * index + 4) for index in range(MAX_PLAYERS + 1))
        pytest.fail("segmentation continued past the limit")

    explainer = Explainer(fail_on_call, masker=maskers.Text(iterate_word_spans))
    run_request = REQUESTS[request_name]
    with pytest.raises(WhysoError, match=LIMIT_MESSAGE):
        run_request(explainer, LONG_TEXT)


@pytest.mark.parametrize(
    ("masker", "x"),
    [
        (maskers.Text(), LONG_TEXT),
        (maskers.Text(), {"text": "a " * MAX_PLAYERS, "text_pair": "b"}),
        (maskers.Text("sentence"), "It is so. " * (MAX_PLAYERS + 1)),
        (maskers.Text(UncallableTokenizer()), LONG_TEXT),
        (maskers.Chat("word"), [{"role": "user", "content": "a " * 1000}] * 251),
        (maskers.Passages("{notes}"), {"notes": ["a"] * (MAX_PLAYERS + 1)}),
        (maskers.Tokens(), np.arange(MAX_PLAYERS + 1)),
    ],
    ids=["words", "fields", "sentences", "tokenizer", "chat", "passages", "token ids"],
)
def test_every_text_masker_applies_player_limit(masker, x, monkeypatch):
    monkeypatch.setattr(text_module, "Passage", fail_on_call)
    with pytest.raises(WhysoError, match=LIMIT_MESSAGE):
        masker.split(x)


def test_text_at_player_limit_is_split():
    assert len(maskers.Text().split("a " * MAX_PLAYERS).players) == MAX_PLAYERS


def test_long_text_is_accepted_in_coarser_units():
    paragraphs = ("word " * 1000 + "\n\n") * 300
    assert len(maskers.Text("paragraph").split(paragraphs).players) == 300
