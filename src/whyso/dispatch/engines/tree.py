"""Exact values and interactions of a sum of trees."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from whyso import maskers
from whyso.data.background import Background
from whyso.data.mixing import convert_like
from whyso.dispatch.context import Context
from whyso.dispatch.engines.protocol import NOT_REQUESTED, AttributionOutput
from whyso.dispatch.games import find_reference_row
from whyso.dispatch.inputs import Input, TableInput
from whyso.dispatch.methods import AttributionRequest

if TYPE_CHECKING:
    from whyso.trees.explain import TreeExplainer

_TREE_METHODS = ("tree", "saabas")
_EXACT_METHODS = ("auto", "exact")


class TreeEngine:
    """Runs the tree kernels, with node covers, a background, or a `Constant` masker as a background of one row."""

    def find_incompatibility(self, context: Context, data: Input, request: AttributionRequest) -> str | None:
        """Accept a table if the explained output is the sum of the model's trees."""
        name = request.method_name
        if isinstance(data, TableInput):
            if context.explains_tree_sum and (name in _EXACT_METHODS or name in _TREE_METHODS):
                return None
            if name in _EXACT_METHODS and _has_constant_background(context, data):
                return None
        if name in _TREE_METHODS:
            return f"method={name!r} is for the raw output of a sum of trees. Use method='auto'."
        return NOT_REQUESTED

    def run_request(self, context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
        """Return the values of each row, and its pair interactions if they are requested."""
        assert context.trees is not None and isinstance(data, TableInput)
        trees = context.trees if context.explains_tree_sum else _prepare_constant_trees(context, data)
        index = request.resolve_index(("saabas",)) if request.method_name == "saabas" else request.index_name
        prepare_values = partial(trees.prepare_values, data.layout, index, request.has_pairs)
        tree_values = context.cache.get_or_create(("tree", data.layout, index, request.has_pairs), prepare_values)
        arrays = trees.compute_attributions(data.model_table, tree_values, request.base_margin)
        return AttributionOutput(arrays, index, trees.ensemble.outputs, data.layout.players)


def _has_constant_background(context: Context, data: TableInput) -> bool:
    if context.trees is None or not isinstance(context.masker, maskers.Constant):
        return False
    is_raw = context.explains_raw_outputs(context.trees.ensemble.outputs)
    return is_raw and find_reference_row(context, data) is not None


def _prepare_constant_trees(context: Context, data: TableInput) -> TreeExplainer:
    from whyso.trees.explain import TreeExplainer

    def create_trees() -> TreeExplainer:
        reference_row = find_reference_row(context, data)
        assert context.trees is not None and reference_row is not None
        background = Background(convert_like(data.model_table, reference_row))
        return TreeExplainer(context.trees.ensemble, background, context.workers)

    return context.cache.get_or_create(("constant trees", data.layout, context.workers), create_trees)
