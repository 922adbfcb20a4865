"""Searches whose answers have hundreds of parts take a number of model inputs that is linear in their size."""

import numpy as np
import pytest
from scipy.special import expit

from whyso import Explainer
from whyso.methods import Search
from whyso.pruning import MaskView, Pruner


def test_contrast_of_a_large_document_is_smallest_and_irreducible():
    def predict_proba(documents):
        counts = np.array([sum("text" in item for item in document.get("body", ())) for document in documents])
        return expit((counts - 30.5) / 20)

    document = {"body": [{"text": "a", "spans": list(range(25))} for _ in range(60)]}
    contrast = Explainer(predict_proba).contrast(document)
    assert (contrast.changed.sum(), contrast.minimality) == (30, "irreducible")
    assert predict_proba([contrast.witness]) < 0.5
    assert contrast.evaluations < 2 * len(contrast.players)


@pytest.mark.parametrize("seed", range(5))
def test_bisection_keeps_exactly_the_required_runs(seed):
    rng = np.random.default_rng(seed)
    is_required = np.repeat(np.arange(8) % 2 == seed % 2, rng.integers(1, 70, 8))
    required = set(np.flatnonzero(is_required).tolist())
    view = MaskView(list(range(len(is_required))))
    pruner = Pruner(view, lambda documents: [required <= set(document) for document in documents])
    assert pruner.select_by_bisection()
    assert set(view.render_input()) == required
    assert pruner.evaluations < 2 * len(required) + 60


@pytest.mark.parametrize("seed", range(5))
def test_greedy_removal_of_many_parts_is_irreducible_without_monotonicity(seed):
    weights = np.random.default_rng(seed).normal(1, 1, 300)
    minimum = 0.95 * weights.sum()
    view = MaskView(weights.tolist())
    pruner = Pruner(view, lambda documents: [sum(document) - minimum for document in documents])
    pruner.shrink_greedily()
    kept_weights = weights[view.mask]
    assert kept_weights.sum() - kept_weights.min() < minimum <= kept_weights.sum()
    assert len(kept_weights) == np.searchsorted(np.maximum.accumulate(np.sort(weights)[::-1].cumsum()), minimum) + 1
    assert pruner.evaluations < 4 * len(weights)


def test_minimality_is_claimed_only_after_every_deletion_was_tested():
    def predict_proba(documents):
        return [0.9 if {3, 17} <= set(document.get("a", ())) else 0.1 for document in documents]

    why = Explainer(predict_proba)
    document = {"a": list(range(20))}
    reasons = [why.reason(document, budget=budget, method=Search("split")) for budget in range(5, 30)]
    assert {reason.minimality for reason in reasons} == {"irreducible", "unproven"}
    assert all(reason.pruned == {"a": [3, 17]} for reason in reasons if reason.minimality == "irreducible")
