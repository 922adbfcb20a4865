"""Searches the game of one input for a reason or a contrast."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from whyso.agnostic.attribution_scores import compute_attribution_scores, select_attribution_row
from whyso.agnostic.criteria import Criterion
from whyso.agnostic.scorers import estimate_scores, parse_scores
from whyso.agnostic.verification import RuleMismatchError, verify_coalition, verify_decision_rule
from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.errors import BudgetExhaustedError, WhysoError, require_choice
from whyso.core.forks import unlocked_cached_property
from whyso.core.masks import hash_bytes
from whyso.data.batches import to_native
from whyso.data.documents import MaskedDocumentBatch
from whyso.data.mixing import mask_cells
from whyso.data.tables import SparseTable, Table
from whyso.estimators.estimate import Estimator
from whyso.estimators.methods import ESTIMATORS_BY_NAME
from whyso.games.evaluator import Calls, Evaluator, build_game
from whyso.games.game import GameSet, Masked
from whyso.games.layout import Layout
from whyso.requests import SelectionRequest
from whyso.results.attribution import Attribution
from whyso.results.reason_rows import attach_rows
from whyso.results.reasons import Contrast, Reason
from whyso.search.goals import ClassGoal, Goal, GoalValues, IntervalGoal, ScoreGoal
from whyso.search.mean_differences import compute_mean_differences
from whyso.search.space import Space
from whyso.search.strategy import ORDERS, Search, StrategyRunner

# The default budget renders this many parts in total, but allows at least this many coalitions.
_DEFAULT_RENDERED_PARTS = 30_000_000
_MIN_DEFAULT_COALITIONS = 400
_TIMED_BATCH_SIZE = 16  # coalitions between two checks of a deadline
_MAX_WITNESS_DRAWS = 64


@dataclass(frozen=True, eq=False)
class Searcher:
    """Searches input `row_index` of `inputs`. If that is a row of a table, `caller_row` has it with its layout."""

    inputs: GameSet
    row_index: int
    criterion: Criterion
    caller_row: tuple[Table, Layout] | None
    seed: int
    batch_size: int | None
    report_progress: Callable[[int], object] | None = None

    @property
    def _request(self) -> SelectionRequest:
        return self.criterion.request

    @unlocked_cached_property
    def _masked_input(self) -> tuple[Masked, Ints]:
        """Return the masked input, and the index of each of its players among `inputs.players`."""
        masked, player_indices = self.inputs.split_row(self.row_index)
        if player_indices is None:
            player_indices = np.arange(len(self.inputs.players))
        return masked, player_indices

    def find_result(self) -> Reason | Contrast:
        """Search by the decision rule, and again by the model's `predict` if the two disagree."""
        deadline = time.monotonic() + (self._request.timeout or np.inf)
        masked, _ = self._masked_input
        calls = Calls(self.criterion.predictor, masked, self.batch_size, self.report_progress)
        try:
            return self._search_game(calls, deadline)
        except RuleMismatchError:
            fallback = replace(self, criterion=self.criterion.build_predict_criterion())
        # The shared values of the empty coalition are those of the first predictor.
        unshared = replace(
            masked, shared_cache=None, baseline=masked.baseline and replace(masked.baseline, shared_cache=None)
        )
        predict_calls = Calls(fallback.criterion.predictor, unshared, self.batch_size, self.report_progress)
        predict_calls.evaluation_count = calls.evaluation_count
        return fallback._search_game(predict_calls, deadline)

    def _search_game(self, calls: Calls, deadline: float) -> Reason | Contrast:
        game = build_game(calls, self.criterion.transform_outputs)
        max_evaluations = self._compute_search_budget(calls, game)
        goal = self._create_goal(calls, game)
        space = self._build_space(calls, game, goal, max_evaluations, deadline)
        strategy = self._request.method
        if not isinstance(strategy, Search):
            require_choice("method", strategy, ORDERS)
            strategy = Search(strategy)
        masked, _ = self._masked_input
        rng = np.random.default_rng([self.seed, hash_bytes(masked.key)])
        compute_scores = partial(self._compute_scores, strategy, space, game, goal, rng)
        is_cheap = self.inputs.predictor.gradient is not None
        selection, is_irreducible = StrategyRunner(strategy, space, compute_scores, is_cheap, rng).find_selection()

        fields = self._build_result_fields(goal, game, is_irreducible)
        if self._request.is_contrast:
            return self._build_contrast(selection, fields, goal, space, calls)
        return self._build_reason(selection, fields, goal, calls)

    def _compute_search_budget(self, calls: Calls, game: Evaluator) -> int:
        """Return the number of model inputs that may be used before the result is verified."""
        draw_count = len(game.weights)
        default_coalitions = max(
            _MIN_DEFAULT_COALITIONS, _DEFAULT_RENDERED_PARTS // (draw_count * game.player_count + 1)
        )
        budget = self._request.budget or draw_count * default_coalitions
        verification_cost = draw_count + (self.criterion.decision.predict is not None)
        min_budget = calls.evaluation_count + game.overhead + draw_count + verification_cost
        if budget < min_budget:
            raise WhysoError(f"A budget of {budget:,} is too small to check an answer. budget={min_budget} would work.")
        return budget - verification_cost

    def _create_goal(self, calls: Calls, game: Evaluator) -> Goal:
        full_outputs = game.full_value  # the first model call determines the criterion's target
        if self.criterion.requires_predict:
            raise RuleMismatchError
        try:
            goal = self.criterion.create_goal(game)
        except WhysoError:
            verify_decision_rule(self.criterion, calls)  # the error may name the wrong prediction
            raise
        if goal.evaluate_reason(full_outputs[None]).margins[0] < 0:
            raise WhysoError("The whole input fails the test, so no part of it can be enough. Loosen the test.")
        return goal

    def _build_space(self, calls: Calls, game: Evaluator, goal: Goal, max_evaluations: int, deadline: float) -> Space:
        """Return the search space, whose test raises `BudgetExhaustedError` at `max_evaluations` or `deadline`."""
        request = self._request
        masked, player_indices = self._masked_input
        draw_count = len(game.weights)
        test_outputs = goal.evaluate_contrast if request.is_contrast else goal.evaluate_reason

        def test_selections(selections: Bools) -> GoalValues:
            batch_size = len(selections) if request.timeout is None else _TIMED_BATCH_SIZE
            outputs = []
            for batch in split_range(len(selections), batch_size):
                batch_cost = (batch.stop - batch.start) * draw_count
                if calls.evaluation_count + batch_cost > max_evaluations or time.monotonic() > deadline:
                    raise BudgetExhaustedError
                outputs.append(game(~selections[batch] if request.is_contrast else selections[batch]))
            return test_outputs(np.concatenate(outputs))

        nesting = masked.players.nesting
        is_excluded = self.inputs.players.build_mask(request.excluded, request.exclusion_option)[player_indices]
        is_allowed = nesting.find_reachable(~is_excluded) if nesting else ~is_excluded
        space = Space(test_selections, game.live.any(0) & is_allowed, nesting, request.is_contrast)
        if not request.is_contrast and not is_excluded.any():
            space.update_best(space.selectable[None], *test_outputs(game.full_value[None]))
        return space

    def _compute_scores(self, strategy: Search, space: Space, game: Evaluator, goal: Goal, rng: Generator) -> Floats:
        """Return each part's importance: the gain from keeping it in a reason, or from removing it in a contrast."""
        scorer = strategy.scorer
        if isinstance(scorer, str):
            if scorer == "mean-difference":
                return compute_mean_differences(space, strategy.samples, rng)
            if scorer == "gradient":
                strategy.reject_samples("scorer='gradient'")
                return self._compute_gradient_scores(game, goal)
            require_choice("scorer", scorer, (*ESTIMATORS_BY_NAME, "gradient"))
            scorer = ESTIMATORS_BY_NAME[scorer]()
        if isinstance(scorer, Estimator):
            return estimate_scores(scorer, space, game.masked.players, strategy, rng)
        strategy.reject_samples("a function, an attribution or a number per player as the scorer")
        _, player_indices = self._masked_input
        return self._compute_custom_scores(scorer, goal)[player_indices]

    def _compute_custom_scores(self, scorer: object, goal: Goal) -> Floats:
        """Return a score for each of `inputs.players` from the caller's function, attribution or numbers."""
        if callable(scorer):
            masked, _ = self._masked_input
            scorer = scorer(self.caller_row[0].native if self.caller_row else masked.render_full_input())
        if not isinstance(scorer, Attribution):
            return parse_scores(scorer, len(self.inputs.players))
        attribution = select_attribution_row(scorer, self.row_index, self.inputs.row_count)
        return compute_attribution_scores(attribution, self.inputs.players, goal, self.criterion.target)

    def _compute_gradient_scores(self, game: Evaluator, goal: Goal) -> Floats:
        compute_gradient = self.inputs.predictor.gradient
        if compute_gradient is None:
            raise WhysoError("scorer='gradient' needs a model that takes soft masks, such as whyso.hmil's.")

        def score_outputs(outputs: Floats) -> Floats:
            return goal.evaluate_reason(self.criterion.transform_outputs(outputs)).scores

        full_input = game.masked.render(np.ones((1, game.player_count), bool), np.zeros(1, np.intp))
        return np.asarray(compute_gradient(full_input, score_outputs))

    def _build_result_fields(self, goal: Goal, game: Evaluator, is_irreducible: bool) -> dict[str, Any]:
        """Return the constructor arguments that a reason and a contrast share, with an empty `mask`."""
        players = self.inputs.players
        if self.caller_row:
            row, layout = self.caller_row
            if layout.players_are_columns and not isinstance(row, SparseTable):
                players = replace(players, values=row.get_row(0))
        return {
            "parts": players,
            "mask": np.zeros(len(players), bool),
            "minimality": "irreducible" if is_irreducible else "unproven",
            "holds_for": "masked input",
            "prediction": goal.compute_prediction(game.full_value),
            "interval": goal.interval if isinstance(goal, IntervalGoal) else None,
        }

    def _build_reason(self, kept: Bools | None, fields: dict[str, Any], goal: Goal, calls: Calls) -> Reason:
        if kept is None:
            verify_decision_rule(self.criterion, calls)
            raise WhysoError("No reason was found without the excluded parts.")
        _, player_indices = self._masked_input
        fields["mask"][player_indices] = kept
        evaluation = verify_coalition(self.criterion, calls, kept, goal.evaluate_reason)
        reason = self._attach_inputs(Reason(**fields, evaluations=calls.evaluation_count), kept)
        if not isinstance(goal, ClassGoal | ScoreGoal):
            return reason
        remaining_gap = float(goal.compute_gaps(evaluation.mean[None])[0])
        return replace(reason, gap=goal.full_gap, threshold=goal.threshold, remaining_gap=remaining_gap)

    def _attach_inputs(self, reason: Reason, kept: Bools) -> Reason:
        """Return `reason` with its original input, and with the input that has only the `kept` players."""
        masked, _ = self._masked_input
        if self.caller_row is None:
            batch = masked.render(kept[None], np.zeros(1, np.intp))
            if isinstance(batch, MaskedDocumentBatch):
                reason = replace(reason, pruned_with_nulls=replace(batch, uses_nulls=True).native[0])
            return replace(reason, pruned=to_native(batch)[0], original=masked.render_full_input())
        row, layout = self.caller_row
        if len(masked.weights) > 1:
            kept_columns = np.append(reason.mask, True)[None, layout.table_column_to_player]
            pruned_row = mask_cells(row, kept_columns).native
        else:
            pruned_row = self._render_input(masked, kept, 0)
        return attach_rows([reason], row, layout, [pruned_row])[0]

    def _build_contrast(
        self, removed: Bools | None, fields: dict[str, Any], goal: Goal, space: Space, calls: Calls
    ) -> Contrast:
        if removed is None:
            verify_decision_rule(self.criterion, calls)
            return Contrast(**fields, evaluations=calls.evaluation_count, found=False)
        evaluation = verify_coalition(self.criterion, calls, ~removed, goal.evaluate_contrast)
        has_searched_draws = evaluation.masked is calls.masked
        draw = 0
        if len(evaluation.outputs) > 1:
            is_irreducible = fields["minimality"] == "irreducible" and has_searched_draws
            smaller_removals = space.build_deletions(removed, np.flatnonzero(removed)) if is_irreducible else None
            draw, is_irreducible = self._select_draw(evaluation.outputs, smaller_removals, goal, calls)
            fields["minimality"] = "irreducible" if is_irreducible else "unproven"
            if draw < 0:
                return Contrast(**fields, evaluations=calls.evaluation_count, found=False)
        _, player_indices = self._masked_input
        fields["mask"][player_indices] = removed & calls.live[draw] if has_searched_draws else removed
        witness = self._render_input(evaluation.masked, evaluation.coalition, draw)
        outcome = goal.compute_prediction(evaluation.outputs[draw])
        return Contrast(**fields, evaluations=calls.evaluation_count, witness=witness, outcome=outcome)

    def _select_draw(
        self, outputs: Floats, smaller_removals: Bools | None, goal: Goal, calls: Calls
    ) -> tuple[int, bool]:
        """Return a draw that changes the prediction by itself, or -1, and whether no smaller removal does in it.

        The search has evaluated `smaller_removals` in every draw, so their values are cached.
        """
        margins, scores = goal.evaluate_contrast(outputs)
        draws = np.flatnonzero(margins >= 0)
        if not len(draws):
            return -1, False
        draws = draws[np.argsort(scores[draws], kind="stable")[:_MAX_WITNESS_DRAWS]]
        if smaller_removals is not None:
            coalitions = np.tile(~smaller_removals, (len(draws), 1))
            repeated_draws = np.repeat(draws, len(smaller_removals))
            values = calls.evaluate_lazily(len(coalitions), lambda batch: (coalitions[batch], repeated_draws[batch]))
            is_changed = goal.evaluate_contrast(self.criterion.transform_outputs(values)).margins >= 0
            is_reducible = is_changed.reshape(len(draws), -1).any(1)
            if not is_reducible.all():
                return int(draws[~is_reducible][-1]), True
        return int(draws[0]), False

    def _render_input(self, masked: Masked, coalition: Bools, draw: int) -> object:
        batch = to_native(masked.render(coalition[None], np.array([draw], np.intp)))
        return batch if self.caller_row else batch[0]
