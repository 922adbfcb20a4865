"""The shortcuts for rendering large inputs give the same model inputs as rendering each part."""

import numpy as np
import pytest

from whyso.data.documents import Document
from whyso.maskers import passages


@pytest.mark.parametrize("seed", range(20))
def test_merged_runs_render_like_single_pieces(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    text = ""
    spans = []
    for separator in rng.choice(["", " ", " ", "\t", "\n\n", ", "], 8).tolist():
        for word in rng.choice(["a", "bc", ".", ""], rng.integers(1, 20)).tolist():
            text += separator + word
            spans.append((len(text) - len(word), len(text)))
    masks = (rng.random((40, len(spans))) < rng.random((40, 1)) ** 2).tolist()

    def render_texts():
        passage = passages.Passage(text + " ", spans)
        return [passage.render_text(mask, None, separate_words=True) for mask in masks]

    actual = render_texts()
    monkeypatch.setattr(passages, "_MIN_RUN_PIECES", len(text) + len(spans))
    assert actual == render_texts()


def test_complete_containers_are_copied():
    root = {"a": (1, 2), "b": [{"c": 3, "d": 4}, []], "e": {"f": 5}}
    document = Document(root)
    masks = np.ones((2, len(document)), bool)
    masks[1, [2, 5, 8, 9]] = False
    full, pruned = document.build_pruned_copies(masks)
    assert full == {**root, "a": [1, 2]}
    assert full["e"] is not root["e"]
    assert pruned == {"a": [1], "b": [{"d": 4}, []]}
    with_nulls = document.build_pruned_copies(masks, use_nulls=True)[1]
    assert with_nulls == {"a": [1, None], "b": [{"c": None, "d": 4}, []], "e": None}
