"""Reasons and contrasts of any model, found by evaluating it on masked inputs."""

from collections.abc import Callable
from dataclasses import replace

from whyso.adapters.functions import BoundMethodAdapter
from whyso.core.arrays import split_range
from whyso.dispatch.budgets import SERVER_BUDGET, count_multiplications
from whyso.dispatch.context import Context
from whyso.dispatch.engines.proof import find_proof_incompatibility
from whyso.dispatch.games import build_item_games, build_table_games
from whyso.dispatch.inputs import Input, ItemInput, TableInput, select_workers
from whyso.games.game import GameSet
from whyso.models.decision import DecisionModel
from whyso.requests import SelectionRequest
from whyso.results.reasons import Contrast, Reason


class SearchEngine:
    """Searches the masks of each input for a small one that keeps or changes the prediction."""

    def find_incompatibility(self, context: Context, data: Input, request: SelectionRequest) -> str | None:
        """Accept every model, since any can be called."""
        return None

    def run_request(self, context: Context, data: Input, request: SelectionRequest) -> list[Reason | Contrast]:
        """Return a reason or a contrast for each row, or for the one item."""
        from whyso.agnostic.criteria import Criterion
        from whyso.agnostic.search import Searcher

        notes = context.notes
        cause = find_proof_incompatibility(context)
        request.require_search_options(cause or "")
        if context.trees:
            context.require_masker(f"{cause} Thus no proof can hold, and a search must call the model.")
        if cause:
            notes += (f"{cause} The masked input was searched, with no proof.",)
        if request.budget is None and context.model.is_server:
            request = replace(request, budget=SERVER_BUDGET)
        games, decision_model = _build_games(context, data, request)

        def search_row(row: int, advance: Callable[[int], object] | None = None) -> Reason | Contrast:
            row_table = None
            if isinstance(data, TableInput):
                row_table = (data.table.select_rows(slice(row, row + 1)), data.layout)
            criterion = Criterion(decision_model, request, context.transform)
            result = Searcher(games, row, criterion, row_table, context.seed, context.batch_size, advance).find_result()
            logit_notes = ("The network's outputs were read as logits.",) if criterion.reads_logits else ()
            return replace(result, notes=notes + logit_notes)

        if games.row_count == 1:
            with context.workers.track_progress(request.budget, "input") as advance:
                return [search_row(0, advance)]
        workers = select_workers(context, context.masker)
        return workers.map(lambda rows: search_row(rows.start), split_range(games.row_count, 1))


def _build_games(context: Context, data: Input, request: SelectionRequest) -> tuple[GameSet, DecisionModel]:
    if isinstance(data, TableInput):
        decision_model = _select_decision_model(context, data, request)
        return build_table_games(context, data, decision_model.predictor, include_all_players=False), decision_model
    count_multiplications(context, data)  # refuses a text that exceeds the model's context
    if context.model.scorer:  # its predictor depends on the input
        games = build_item_games(context, data, probabilities=True)
        return games, DecisionModel(games.predictor)
    decision_model = _select_decision_model(context, data, request)
    return build_item_games(context, data, probabilities=True, predictor=decision_model.predictor), decision_model


def _select_decision_model(context: Context, data: Input, request: SelectionRequest) -> DecisionModel:
    transform = context.transform
    tree_adapter = None if isinstance(data, ItemInput) else context.tree_adapter
    adapter = tree_adapter or context.model.calling_adapter
    # These options are about the result of a bound method, not about the prediction of its model.
    reads_result = transform.is_score or transform.is_logits or request.interval is not None
    if transform.is_custom or (reads_result and isinstance(adapter, BoundMethodAdapter)):
        return DecisionModel(adapter.get_predictor(probabilities=False))
    if request.feasible:
        return DecisionModel(adapter.get_predictor(probabilities=True))
    has_threshold = transform.threshold is not None
    if tree_adapter and isinstance(data, TableInput):
        return tree_adapter.get_decision_model(has_threshold, data.model_table)
    return adapter.get_decision_model(has_threshold)
