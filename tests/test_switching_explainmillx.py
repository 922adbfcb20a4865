"""The calls in the ExplainMillX table of the switching guide that no other test makes."""

import numpy as np
import pytest
from scipy.special import softmax

import whyso
from whyso.methods import Search
from whyso.pruning import MaskView, Pruner

DOCUMENT = {"id": 7, "lines": [{"n": 1}, {"n": 9}]}
PRUNED = {"lines": [{"n": 9}]}


def compute_logits(documents):
    maxima = [max((line.get("n", 0) for line in item.get("lines", ())), default=0) for item in documents]
    return np.outer(np.array(maxima) - 5, [0, 1])


def compute_gaps(documents):
    return softmax(compute_logits(documents), axis=1) @ [-1, 1]


@pytest.mark.parametrize(
    "method",
    [
        Search("scores", by_level=True, fine_tune=True, removal="random"),
        Search("scores", samples=1000),
        Search("greedy", by_level=True, fine_tune=True, removal="random"),
    ],
)
def test_explain_and_its_result(method):
    why = whyso.Explainer(compute_logits, output="logits", seed=1)
    reason = why.reason(DOCUMENT, target=1, abs_tol=0.1, method=method)
    (gap,) = compute_gaps([DOCUMENT])
    assert (reason.original, reason.pruned, reason.prediction) == (DOCUMENT, PRUNED, 1)
    assert reason.pruned_with_nulls == {"id": None, "lines": [None, {"n": 9}]}
    assert (reason.gap, reason.remaining_gap, reason.threshold) == pytest.approx((gap, gap, gap - 0.1))
    assert (reason.n_total, reason.n_kept, reason.n_pruned, reason.fraction_kept) == (6, 3, 3, 0.5)
    view = MaskView(DOCUMENT)
    view.mask = reason.kept
    assert view.render_input() == PRUNED


def test_explainf_reads_raw_outputs():
    why = whyso.Explainer(compute_logits)
    reason = why.reason(DOCUMENT, score=lambda outputs: outputs[:, 1], feasible=lambda outputs: outputs[:, 1] - 3)
    assert reason.pruned == PRUNED


def test_stats_and_prune_from_building_blocks():
    view = MaskView(DOCUMENT)
    view.mask = np.random.default_rng(0).random(len(view)) < 0.5
    pruner = Pruner(view, lambda documents: compute_gaps(documents) - 0.9)
    scores = pruner.compute_scores(300)
    assert pruner.select_prefix(np.argsort(-scores))
    pruner.shrink_randomly()
    pruner.shrink_by_swaps()
    assert view.render_input() == PRUNED
    assert np.flatnonzero(view.mask).tolist() == [1, 4, 5]
    assert whyso.Explainer(compute_logits, output="logits").reason(DOCUMENT, method=Search(scorer=scores)).n_kept == 3
