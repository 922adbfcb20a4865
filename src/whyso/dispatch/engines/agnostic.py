"""Values of any model, from its outputs on masked inputs."""

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError
from whyso.data.tables import Table
from whyso.dispatch.budgets import plan_criteria, should_screen_players
from whyso.dispatch.context import Context
from whyso.dispatch.engines.protocol import NOT_REQUESTED, AttributionOutput
from whyso.dispatch.games import (
    build_item_games,
    build_table_games,
    find_reference_row,
    find_tree_games,
    select_table_predictor,
)
from whyso.dispatch.inputs import Input, ItemInput, TableInput, select_workers
from whyso.dispatch.methods import FAMILY_METHODS, AttributionRequest, resolve_estimator
from whyso.estimators.estimate import Estimator, StoppingCriteria
from whyso.games.game import GameSet
from whyso.games.players import Players
from whyso.models.libraries import detect_library
from whyso.models.predictor import Predictor
from whyso.results.arrays import AttributionArrays

_MIN_PROCESS_TIMEOUT = 5  # seconds; the arithmetic of a Gaussian process cannot be interrupted
_METHODS_WITH_ALL_PLAYERS = ("owen", "causal")  # their structure names players that a sparse row may not store


class AgnosticEngine:
    """Runs an estimator on the game of each input."""

    def find_incompatibility(self, context: Context, data: Input, request: AttributionRequest) -> str | None:
        """Accept every method that has no engine of its own."""
        return NOT_REQUESTED if request.method_name in FAMILY_METHODS else None

    def run_request(self, context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
        """Return exact or estimated values, as the request's budget allows."""
        from whyso.agnostic.explain import AttributionRun

        request = request._replace(criteria=plan_criteria(context, data, request))
        if isinstance(data, TableInput):
            context.require_masker(f"The {request.method_name} method calls the model.")
            if (reference_row := _find_leave_one_out_reference(context, data, request)) is not None:
                return _run_leave_one_out(context, data, request, reference_row)
        games = _build_games(context, data, request)
        uses_screening = should_screen_players(context, data, request, len(games.players))
        request = resolve_auto_method(context, data, request, games.players)
        find_routes, index = resolve_estimator(request)
        transform = context.transform
        labels = transform.parse_labels(request.y, games.row_count) if transform.output else None
        shifts = _compute_margin_shifts(context, request, games.row_count)
        run = AttributionRun(
            games,
            find_routes,
            index,
            request.has_pairs,
            request.criteria,
            transform,
            labels,
            shifts,
            context.seed,
            context.batch_size,
            uses_screening,
        )
        masker = data.masker if isinstance(data, ItemInput) else context.masker
        arrays = run(select_workers(context, masker))
        return _label_arrays(context, arrays, index, games.predictor, games.players)


def resolve_auto_method(
    context: Context, data: Input, request: AttributionRequest, players: Players
) -> AttributionRequest:
    """Return `request` with the estimator that "auto" stands for."""
    if request.method_name != "auto" or request.has_pairs:
        return request
    if players.hierarchy is not None and request.index_name == "shapley":
        return request.replace_method("owen")
    if not isinstance(request.method, str):  # an `Auto` with the user's settings
        return request
    return request.replace_method(_configure_auto(context, request.criteria, isinstance(data, TableInput)))


def _configure_auto(context: Context, criteria: StoppingCriteria, is_table: bool) -> Estimator:
    """Decide whether to fit a Gaussian process, never by the number of rows: a row has the same values in any call.

    To reach a precision, more calls of a cheap model take less time than the arithmetic of the process.
    """
    from whyso.estimators.methods import Auto

    model = context.model
    has_small_samples = model.scorer is not None or model.is_text_pipeline
    if criteria.deadline.get_remaining_seconds() < _MIN_PROCESS_TIMEOUT and not has_small_samples:
        return Auto(uses_process=False)
    if is_table:
        is_function = context.trees is None and detect_library(model.source) is None
        return Auto(uses_process=criteria.target_precision is None, tunes_process=is_function)
    estimator = getattr(model.source, "__self__", model.source)
    is_cheap = detect_library(estimator) is not None
    return Auto(uses_process=criteria.budget is not None or not is_cheap)


def _build_games(context: Context, data: Input, request: AttributionRequest) -> GameSet:
    probabilities = context.transform.needs_probabilities
    if isinstance(data, ItemInput):
        return build_item_games(context, data, probabilities=probabilities, leaves_only=True)
    if tree_games := find_tree_games(context, data, probabilities):
        return tree_games
    include_all_players = request.method_name in _METHODS_WITH_ALL_PLAYERS
    return build_table_games(context, data, select_table_predictor(context, probabilities), include_all_players)


def _find_leave_one_out_reference(context: Context, data: TableInput, request: AttributionRequest) -> Table | None:
    """Return the reference row if all rows can be left out in shared batches, with no game for each."""
    if request.method_name != "leave-one-out" or context.transform.link:
        return None
    options = (request.base_margin, request.y, request.criteria.budget, context.resolver.fixed)
    if any(option is not None for option in options):
        return None
    return find_reference_row(context, data)


def _run_leave_one_out(
    context: Context, data: TableInput, request: AttributionRequest, reference_row: Table
) -> AttributionOutput:
    from whyso.agnostic.leave_one_out import compute_leave_one_out

    _, index = resolve_estimator(request)
    transform = context.transform
    predictor = select_table_predictor(context, transform.needs_probabilities)
    arrays = compute_leave_one_out(
        predictor, transform, data.model_table, reference_row, data.layout, context.workers, context.batch_size
    )
    return _label_arrays(context, arrays, index, predictor, data.layout.players)


def _compute_margin_shifts(context: Context, request: AttributionRequest, row_count: int) -> Floats | None:
    """Return what `base_margin` adds to the raw outputs of each row."""
    if context.trees is None or request.base_margin is None:
        return None
    ensemble = context.trees.ensemble
    if context.transform.needs_probabilities and not ensemble.outputs.activation:
        raise WhysoError("base_margin needs a model whose probability is a known function of its margin.")
    return ensemble.resolve_intercepts(request.base_margin, row_count) - ensemble.base


def _label_arrays(
    context: Context, arrays: AttributionArrays, index: str, predictor: Predictor, players: Players
) -> AttributionOutput:
    model = context.model
    raw_outputs = model.proxy.outputs if model.proxy else predictor.outputs
    outputs = context.transform.describe_outputs(raw_outputs, arrays.base.shape[1])
    notes = (f"{model.ensemble_failure} It was explained by calling it.",) if model.ensemble_failure else ()
    return AttributionOutput(arrays, index, outputs, players, notes=notes)
