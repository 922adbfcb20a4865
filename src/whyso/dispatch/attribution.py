"""Answers `attribute` and `interactions`: selects an engine, and labels its arrays as a result."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from whyso.core.deadline import apply_deadline
from whyso.core.devices import require_model_device
from whyso.core.errors import WhysoError, require_choice
from whyso.data.tables import Table, align_rows
from whyso.data.tables.grouped import GroupedTable
from whyso.dispatch.context import Context
from whyso.dispatch.engines.agnostic import AgnosticEngine
from whyso.dispatch.engines.gradient import DeepEngine, GradientEngine
from whyso.dispatch.engines.linear import LinearEngine
from whyso.dispatch.engines.neighbours import NeighboursEngine
from whyso.dispatch.engines.protocol import AttributionOutput, Engine, select_engine
from whyso.dispatch.engines.tree import TreeEngine
from whyso.dispatch.inputs import Input, ItemInput, TableInput, is_single_table, map_items, prepare_input
from whyso.dispatch.methods import AttributionRequest
from whyso.results.attribution import Attribution
from whyso.results.interactions import Interactions
from whyso.results.semantics import Semantics

# In order of preference.
ENGINES: tuple[Engine[AttributionRequest, AttributionOutput], ...] = (
    NeighboursEngine(),
    TreeEngine(),
    LinearEngine(),
    GradientEngine(),
    DeepEngine(),
    AgnosticEngine(),
)
_ADDITIVE_INDICES = ("shapley", "owen", "causal", "saabas", "aumann-shapley", "deep")


def compute_attribution(context: Context, X: object, request: AttributionRequest) -> Attribution:
    """Return the values of the rows of a table, or of one other input."""
    context, data = prepare_input(context, X)
    output = _run_engine(context, data, request)
    return _build_attribution(context, data, request, output)


def compute_interactions(context: Context, X: object, request: AttributionRequest) -> Interactions:
    """Return the values and the pair interactions of the rows of a table, or of one other input."""
    require_choice("method", request.method, ("auto", "exact", "tree", "sampling"))
    context, data = prepare_input(context, X)
    output = _run_engine(context, data, request)
    arrays = output.arrays
    # An additive model's engine returns no pairs.
    pairs = np.zeros((0, 2), np.intp) if arrays.pairs is None else arrays.pairs
    pair_values = arrays.values[:, :0] if arrays.pair_values is None else arrays.pair_values
    stderr = np.broadcast_to(0.0, pair_values.shape) if arrays.pair_stderr is None else arrays.pair_stderr
    return Interactions(_build_attribution(context, data, request, output), pairs, pair_values, stderr)


def compute_attribution_of_each(
    context: Context, inputs: Iterable[Any], y: object, create_request: Callable[..., AttributionRequest]
) -> list[Attribution]:
    """Return an attribution for each row of a table, or each item of a list.

    `create_request(y=...)` is called for each item, because a request's timeout starts when it is created.
    """
    if is_single_table(context, inputs):
        return list(compute_attribution(context, inputs, create_request(y=y)))
    items = list(inputs)
    labels = context.transform.parse_labels(align_rows(y, inputs, "y"), len(items))

    def attribute_item(index: int) -> Attribution:
        request = create_request(y=None if y is None else [labels[index]])
        return compute_attribution(context, items[index], request)

    return map_items(context, items, attribute_item)


def _run_engine(context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
    if (
        not isinstance(request.index_name, str) or request.index_name != "shapley"
    ):  # the default skips a measurable cost
        require_choice("index", request.index_name, ("shapley", "banzhaf"))
    if request.y is not None or request.base_margin is not None or context.transform.output:
        request = _align_row_arguments(context, data, request)
    engine = select_engine(ENGINES, context, data, request)
    if not isinstance(engine, TreeEngine):
        require_model_device(context.model.source, context.workers.device)
    deadline = request.criteria.deadline
    if not deadline.is_finite:
        return engine.run_request(context, data, request)
    with apply_deadline(deadline):
        return engine.run_request(context, data, request)


def _align_row_arguments(context: Context, data: Input, request: AttributionRequest) -> AttributionRequest:
    """Validate `y` and `base_margin`, and put them in the order of the table's rows."""
    if request.base_margin is not None and not context.trees:
        raise WhysoError("base_margin is for tree models.")
    row_count = 1
    if isinstance(data, TableInput):
        row_count = len(data.table)
        y = align_rows(request.y, data.table, "y")
        base_margin = align_rows(request.base_margin, data.table, "base_margin")
        request = request._replace(y=y, base_margin=base_margin)
    context.transform.parse_labels(request.y, row_count)
    return request


def _build_attribution(
    context: Context, data: Input, request: AttributionRequest, output: AttributionOutput
) -> Attribution:
    arrays, index, outputs, players, absence, notes, default_precision = output
    absence = absence or _get_absence(context, data)
    semantics = _get_semantics(index, absence, outputs.scale, arrays.method, context.notes + notes, outputs.is_binary)
    player_table = _get_player_table(data) if isinstance(data, TableInput) else None
    has_structure = players.patterns or players.picture
    parts = players.nested_players or (players if has_structure else None)
    precision = request.criteria.precision or default_precision
    output_names = context.get_output_names(outputs)
    return arrays.to_attribution(list(players.names), output_names, semantics, player_table, parts, precision)


def _get_absence(context: Context, data: Input) -> str:
    surrogate = context.model.surrogate
    if surrogate and surrogate.absence:
        return surrogate.absence
    masker = data.masker if isinstance(data, ItemInput) else context.masker
    return "path-dependent" if masker is None else masker.absence


def _get_player_table(data: TableInput) -> Table:
    """Return the user's rows with one column for each player."""
    layout = data.layout
    return data.table if layout.players_are_columns else GroupedTable(data.table, layout.members, layout.players.names)


@lru_cache(maxsize=64)
def _get_semantics(
    index: str, absence: str, scale: str, method: str, notes: tuple[str, ...], is_binary: bool | None
) -> Semantics:
    """Return a shared frozen object, because constructing one is a measurable part of a one-row call."""
    return Semantics(index, absence, scale, method, index in _ADDITIVE_INDICES, notes, is_binary)
