"""Answers `reason`, `contrast` and the requests that only a proof can answer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from whyso.core.errors import WhysoError
from whyso.dispatch.context import Context
from whyso.dispatch.engines.proof import ProofEngine, find_proof_incompatibility, get_prover
from whyso.dispatch.engines.protocol import Engine, select_engine
from whyso.dispatch.engines.search import SearchEngine
from whyso.dispatch.inputs import TableInput, is_single_table, map_items, prepare_input
from whyso.models.decision import DecisionRule
from whyso.requests import SelectionRequest
from whyso.results.reasons import Contrast, Reason

if TYPE_CHECKING:
    from whyso.trees.proofs.prover import Prover

# In order of preference.
ENGINES: tuple[Engine[SelectionRequest, list[Reason | Contrast]], ...] = (ProofEngine(), SearchEngine())


def select_parts(context: Context, x: object, request: SelectionRequest) -> Reason | Contrast:
    """Return the reason or the contrast of one row or item."""
    request = _resolve_request(context, request, request.verb)
    return _run_engine(context, x, request, is_single=True)[0]


def select_parts_of_each(context: Context, inputs: Iterable[Any], request: SelectionRequest) -> list[Reason | Contrast]:
    """Return a reason or a contrast for each row of a table, or each item of a list."""
    request = _resolve_request(context, request, request.verb)
    if is_single_table(context, inputs):
        return _run_engine(context, inputs, request, is_single=False)
    items = list(inputs)
    return map_items(context, items, lambda index: _run_engine(context, items[index], request, is_single=True)[0])


def prepare_proof(
    context: Context, x: object, request: SelectionRequest, verb: str
) -> tuple[Prover, TableInput, SelectionRequest]:
    """Validate a call of the `Explainer` method named `verb`, which has no search to fall back on."""
    cause = find_proof_incompatibility(context)
    if cause is not None:
        raise WhysoError(f"{verb} needs a tree model and no masker. {cause}".strip())
    context, data = prepare_input(context, x)
    assert isinstance(data, TableInput)
    if len(data.table) != 1:
        raise WhysoError(f"{verb} takes one row; got {len(data.table)}. Call {verb} once for each row.")
    request = _resolve_request(context, request, verb)
    request.require_proof_options()
    return get_prover(context, request.output), data, request


def find_target_options(context: Context, output_index: int) -> dict[str, int]:
    """Return the options that select the target behind a raw output. A model with one target needs none."""
    rule = _find_decision_rule(context)
    if rule is None or not rule.targets:
        return {}
    return {"output": _find_target_index(rule, output_index)}


def require_binary_classifier(context: Context) -> None:
    """Raise if the explainer's `threshold` can never apply. For a function, that shows only in a search."""
    threshold = context.transform.threshold
    if threshold is None or (rule := _find_decision_rule(context)) is None:
        return
    rules = [target.rule for target in rule.targets] or [rule]
    binary_rules = [target_rule for target_rule in rules if len(target_rule.classes or ()) == 2]
    (binary_rules or rules)[0].apply_threshold(threshold)


def _run_engine(context: Context, X: object, request: SelectionRequest, is_single: bool) -> list[Reason | Contrast]:
    if context.model.surrogate:
        raise WhysoError(
            "A reason or a contrast for a surrogate would not hold for the model. Explain the model itself."
        )
    context, data = prepare_input(context, X)
    if is_single and isinstance(data, TableInput) and len(data.table) != 1:
        raise WhysoError(f"{request.verb} takes one row; got {len(data.table)}. Use {request.verb}_each for several.")
    return select_engine(ENGINES, context, data, request).run_request(context, data, request)


def _resolve_request(context: Context, request: SelectionRequest, verb: str) -> SelectionRequest:
    """Validate `request` against the context, and replace one of the user's `output_names` by its target's index."""
    if context.transform.output == "log_loss":
        raise WhysoError(f"{verb} explains a prediction, so it needs an Explainer without output='log_loss'.")
    output_names = context.output_names or ()
    if not isinstance(request.output, str) or request.output not in output_names:
        return request
    target_index = _find_target_index(_find_decision_rule(context), output_names.index(request.output))
    return replace(request, output=target_index)


def _find_decision_rule(context: Context) -> DecisionRule | None:
    """Return the model's rule, if it can be determined without a row to explain."""
    model = context.model
    if context.trees and find_proof_incompatibility(context) is None:
        return context.trees.ensemble.decision_rule
    if not context.background or model.proxy or context.transform.is_custom or callable(model.source):
        return None
    adapter = context.tree_adapter or model.calling_adapter
    decision_model = adapter.get_decision_model(has_threshold=True)
    return decision_model.build_rule(context.probe_outputs(decision_model.predictor))


def _find_target_index(rule: DecisionRule | None, output_index: int) -> int:
    """Return the index of the target that reads the raw output at `output_index`."""
    for target_index, target in enumerate(rule.targets if rule else ()):
        if output_index < target.output_indices.stop:
            return target_index
    return output_index
