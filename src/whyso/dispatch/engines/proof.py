"""Reasons and contrasts that are proved from a model's trees."""

from __future__ import annotations

from typing import TYPE_CHECKING

from whyso.dispatch.context import Context
from whyso.dispatch.engines.protocol import NOT_REQUESTED
from whyso.dispatch.inputs import Input, TableInput
from whyso.requests import SelectionRequest
from whyso.results.reasons import Contrast, Reason

if TYPE_CHECKING:
    from whyso.trees.proofs.prover import Prover


class ProofEngine:
    """Proves reasons and finds the smallest contrasts of a sum of trees."""

    def find_incompatibility(self, context: Context, data: Input, request: SelectionRequest) -> str | None:
        """Accept a model whose trees alone determine its prediction."""
        return find_proof_incompatibility(context)

    def run_request(self, context: Context, data: Input, request: SelectionRequest) -> list[Reason | Contrast]:
        """Return a reason or a contrast for each row."""
        assert isinstance(data, TableInput)
        request.require_proof_options()
        return get_prover(context, request.output).explain_rows(data.table, data.layout, request)


def find_proof_incompatibility(context: Context) -> str | None:
    """Return None if answers are proved. Otherwise return the cause, which is empty where it is obvious."""
    adapter = context.tree_adapter
    if adapter is None or context.has_explicit_masker or context.model.proxy:
        return context.model.ensemble_failure or NOT_REQUESTED
    if context.transform.is_custom:
        return "The output function is not a sum of trees."
    return adapter.find_proof_incompatibility(has_threshold=context.transform.threshold is not None)


def get_prover(context: Context, output: int | str | None) -> Prover:
    """Return the prover of the target that `output` selects."""
    from whyso.trees.proofs.prover import Prover

    assert context.trees is not None
    rule = context.trees.ensemble.decision_rule
    context.transform.require_compatible(rule.outputs, rule.is_classification)
    target = rule.select_target(output)
    if target.column not in context.provers:
        context.provers[target.column] = Prover(context.trees, target, context.transform.threshold)
    return context.provers[target.column]
