"""Answers `zoom`: attributions of a text at finer and finer units."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from whyso import maskers
from whyso.core.errors import WhysoError, require_count
from whyso.dispatch.attribution import compute_attribution
from whyso.dispatch.budgets import SERVER_BUDGET
from whyso.dispatch.context import Context
from whyso.dispatch.inputs import select_masker
from whyso.dispatch.methods import AttributionRequest
from whyso.maskers.passages import require_text
from whyso.maskers.spans import find_finer_unit
from whyso.maskers.text import TextMasker
from whyso.results.attribution import Attribution

# The rounds share a server's default budget.
_EXPECTED_ROUNDS = 3
_MIN_ROUND_BUDGET = 64


def compute_zoomed_attribution(
    context: Context, x: object, count: int, create_request: Callable[[], AttributionRequest]
) -> Attribution:
    """Split the `count` largest players in each round, until they are words.

    `create_request` is called for each round, because a request's timeout starts when it is created.
    """
    masker = _select_first_masker(context, x)
    require_count("count", count)
    evaluation_count = 0
    for round_index in itertools.count():
        request = create_request()
        shares_budget = request.criteria.budget is None and context.model.is_server
        if shares_budget:
            budget = (SERVER_BUDGET - evaluation_count) // max(1, _EXPECTED_ROUNDS - round_index)
            request = request._replace(criteria=replace(request.criteria, budget=budget))
        result = compute_attribution(replace(context, masker=masker), x, request)
        evaluation_count += result.evaluations
        finer_masker = masker.refine_top_players(result, count)
        if finer_masker is None or (shares_budget and SERVER_BUDGET - evaluation_count < _MIN_ROUND_BUDGET):
            break
        masker = finer_masker
    return replace(result, evaluations=evaluation_count)


def _select_first_masker(context: Context, x: object) -> TextMasker:
    masker = select_masker(context, x)
    if context.masker is None and isinstance(x, str):
        masker = maskers.Text(find_finer_unit(require_text(x, "A text")) or "word")
    if not isinstance(masker, TextMasker) or context.resolver.has_grouping:
        raise WhysoError("zoom is for a text, a conversation or passages, with no groups or fixed players.")
    return masker
