"""Finds sets of players whose values force a prediction."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from whyso.core.arrays import Bools, Ints
from whyso.core.errors import BudgetExhaustedError, WhysoError
from whyso.results.reasons import Reason, Reasons
from whyso.results.selection import Minimality
from whyso.search.hitting_sets import find_cheapest_hitting_set
from whyso.search.moves import delete_parts
from whyso.trees.proofs.descriptions import describe_rows
from whyso.trees.proofs.kernels.literals import narrow_row
from whyso.trees.proofs.kernels.traversal import DECREASE, INCREASE, LEFT, VARIABLE
from whyso.trees.proofs.literals import find_reason_literals
from whyso.trees.proofs.oracle import INFEASIBLE, UNDECIDED, Answer
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.widening import widen_box
from whyso.trees.proofs.witness import choose_changes, find_nearest_cells

# For each pass over the players: the share of the remaining budget that one proof may use.
_BOUND_ONLY_SHARES = (0.0,)
_PROOF_SHARES = (0.15, 1.0)
_TIE_BREAK_WEIGHT = 1e-3
_COST_TOLERANCE = 1e-9
# The work that is charged for solving one hitting-set problem.
_HITTING_SET_WORK = 100_000
_WORK_PER_CONTRAST = 2_000


class ReasonFinder:
    """Searches for the reasons of one `problem`. Results lack `pruned`, which is built for many rows at once."""

    def __init__(self, problem: ProofProblem) -> None:
        self._problem = problem
        self._oracle = problem.oracle
        self._outer_box = problem.include_row(problem.cache.get_proof_box(problem.request.missing is not False))
        self._allowed = problem.used_players & ~problem.layout.players.build_mask(problem.request.excluded, "exclude")
        self._contrasts: list[Bools] = []  # every reason contains a player of each
        self._last_answer = INFEASIBLE
        self._may_be_redundant = False  # whether a player may have been kept without need

    @property
    def _minimality(self) -> Minimality:
        return "unproven" if self._may_be_redundant else "subset-minimal"

    def find_reason(self) -> Reason:
        """Return one reason, by the request's method."""
        request = self._problem.request
        if request.method == "direct":
            return self._build_direct_reason()
        self._require_reason()
        kept = self._allowed.copy()
        minimality: Minimality = "unproven"
        with suppress(BudgetExhaustedError):
            if request.timeout is not None:  # the bound drops most players before any proof can use up the time
                self._shrink_reason(kept, bound_only=True)
                self._may_be_redundant = False
            self._shrink_reason(kept, bound_only=request.method == "per-tree")
            minimality = self._minimality
            if request.method == "auto" and (request.smallest or request.weights is not None):
                for cheaper_reason in self._iterate_cheaper_reasons([], kept):
                    kept = cheaper_reason
                    minimality = self._minimality
                minimality = "unproven" if self._may_be_redundant else "smallest"
        return self._build_reason(kept, minimality)

    def find_reasons(self, limit: int) -> Reasons:
        """Return at most `limit` distinct subset-minimal reasons, with the necessary and the relevant players."""
        try:
            necessary = self._find_necessary_players()
        except BudgetExhaustedError:
            raise WhysoError("The time ran out before it was known which columns are necessary.") from None
        self._contrasts += list(np.diag(necessary)[necessary])
        masks, is_complete = self._enumerate_reasons(limit)
        relevant = np.any([necessary, *masks, *self._contrasts], axis=0)
        reasons = [self._build_reason(kept, self._minimality) for kept in masks]
        names = np.array(self._problem.layout.players.names, object)
        return Reasons(reasons, names[necessary].tolist(), names[relevant].tolist(), is_complete)

    def _find_counterexample(self, box: Ints, max_fraction: float) -> Answer:
        """Search `box` for an input that changes the prediction. An uncertain answer may be spurious."""
        problem = self._problem
        untraced_columns = problem.domain.untraced_columns
        answer = self._oracle.solve_any(problem.goals, box, max_fraction)
        if answer.box is None or (answer.is_certain and not untraced_columns):
            return answer
        free_columns = problem.domain.columns[(box != problem.point).any(1)]
        if np.isin(free_columns, untraced_columns).any():
            return Answer(answer.box, is_certain=False)
        if answer.is_certain:
            return answer
        changes = choose_changes(problem, find_nearest_cells(problem, answer.box), {})
        return Answer(answer.box, problem.is_changed(problem.predict_changed_row(changes)))

    def _is_sufficient(self, kept: Bools, max_fraction: float = 1.0) -> bool:
        """Return whether it is proved, within `max_fraction` of the budget, that `kept` forces the prediction."""
        if (kept >= self._problem.used_players).all():
            answer = INFEASIBLE  # the model computes exactly the same numbers
        else:
            answer = self._find_counterexample(self._problem.build_box(~kept, self._outer_box), max_fraction)
        if answer.box is not None and not answer.is_certain:
            self._may_be_redundant = True
        self._last_answer = answer
        return answer.is_infeasible

    def _require_reason(self) -> None:
        try:
            if not self._is_sufficient(self._allowed):
                raise WhysoError("There is no reason without the excluded columns: they can change the prediction.")
        except BudgetExhaustedError:
            raise WhysoError("The time ran out before any reason without the excluded columns was proved.") from None

    @cached_property
    def _deletion_order(self) -> Ints:
        """The players, by ascending effect of their other branches against the prediction, per unit of cost."""
        problem = self._problem
        has_one_output = len(problem.outputs) == 1
        output = 0 if has_one_output else problem.predicted_index
        sensitivities = self._oracle.compute_sensitivities(problem.point, output)
        total_effects = sensitivities.sum(1)
        if problem.interval:
            adverse_effects = total_effects
        elif has_one_output and problem.predicted_index == 0:
            adverse_effects = sensitivities[:, INCREASE]
        else:
            adverse_effects = sensitivities[:, DECREASE]
        variable_scores = adverse_effects + _TIE_BREAK_WEIGHT * total_effects
        # Bin 0 collects the variables without a player.
        player_scores = np.bincount(problem.variable_players + 1, variable_scores, len(problem.costs) + 1)[1:]
        return np.argsort(player_scores / problem.costs, kind="stable")

    def _order_players(self, mask: Bools) -> list[int]:
        return list(self._deletion_order[mask[self._deletion_order]].tolist())

    def _shrink_reason(self, kept: Bools, bound_only: bool = False) -> None:
        """Drop players from the sufficient set `kept`, in place. With `bound_only`, no proof may branch."""
        pending_players = self._order_players(kept)
        for share in _BOUND_ONLY_SHARES if bound_only else _PROOF_SHARES:
            pending_players = self._drop_players(kept, pending_players, share)
        if pending_players:
            self._may_be_redundant = True

    def _drop_players(self, kept: Bools, players: list[int], share: float) -> list[int]:
        """Try to drop each of `players`, and return those whose proof exceeded `share` of the remaining budget."""
        budget = self._oracle.budget
        undecided_players = []

        def can_drop(remainder: Bools, player: int) -> bool:
            used_fraction = budget.used_fraction
            max_fraction = used_fraction + share * (1 - used_fraction) if share else 0.0
            is_sufficient = self._is_sufficient(remainder, max_fraction)
            if self._last_answer is UNDECIDED:
                undecided_players.append(player)
            return is_sufficient

        delete_parts(kept, players, can_drop)
        return undecided_players

    def _iterate_cheaper_reasons(self, excluded_reasons: list[Bools], best: Bools | None) -> Iterator[Bools]:
        """Yield reasons that contain none of `excluded_reasons`, each cheaper than `best` and than the one before.

        A reason contains a player of every contrast, so the cheapest hitting set of the known ones is a lower bound.
        """
        costs = self._problem.costs
        budget = self._oracle.budget
        while True:
            kept = find_cheapest_hitting_set(self._contrasts, excluded_reasons, costs, budget.remaining_seconds)
            if kept is None:
                return
            budget.record_work(_HITTING_SET_WORK + _WORK_PER_CONTRAST * len(self._contrasts))
            if best is not None and costs @ kept >= (1 - _COST_TOLERANCE) * (costs @ best):
                return
            has_grown = False
            while not self._is_sufficient(kept):
                contrast = self._extract_contrast(kept)
                self._contrasts.append(contrast)
                kept = kept | contrast
                has_grown = True
            if has_grown:
                self._shrink_reason(kept)
            is_excluded = any((kept >= reason).all() for reason in excluded_reasons)
            if not is_excluded and (best is None or costs @ kept < costs @ best):
                best = kept
                yield kept

    def _extract_contrast(self, kept: Bools) -> Bools:
        """Return allowed players of which every reason needs one, after `kept` has just proved insufficient."""
        if self._last_answer.box is None:
            raise BudgetExhaustedError
        problem = self._problem
        candidates = self._allowed & ~kept
        contrast = problem.find_players(problem.find_changed_variables(self._last_answer.box)) & candidates
        if not contrast.any():
            contrast = candidates

        def is_contrast(free_players: Bools, dropped_player: int) -> bool:
            return not self._is_sufficient(self._allowed & ~free_players)

        delete_parts(contrast, self._order_players(contrast), is_contrast)
        return contrast

    def _enumerate_reasons(self, limit: int) -> tuple[list[Bools], bool]:
        """Return at most `limit` distinct subset-minimal reasons, and whether there are no others."""
        reasons: list[Bools] = []
        self._require_reason()
        with suppress(BudgetExhaustedError):
            while (kept := next(self._iterate_cheaper_reasons(reasons, None), None)) is not None:
                if len(reasons) == limit:
                    return reasons, False
                reasons.append(kept)
            return reasons, not self._may_be_redundant
        return reasons, False

    def _find_necessary_players(self) -> Bools:
        """Return the mask of the players that are in every reason."""
        necessary = np.zeros(len(self._allowed), bool)
        for player in np.flatnonzero(self._allowed):
            other_players = self._allowed.copy()
            other_players[player] = False
            necessary[player] = not self._is_sufficient(other_players)
        return necessary

    def _build_direct_reason(self) -> Reason:
        """Return the reason that consists of every predicate on the row's paths."""
        problem = self._problem
        trees = problem.domain.trees
        goes_right = problem.goes_right
        is_on_path = np.zeros(len(goes_right), bool)
        nodes = trees.roots[:-1]
        while len(inner_nodes := nodes[trees.children[nodes, LEFT] >= 0]):
            predicate_indices = trees.node_predicates[inner_nodes]
            is_on_path[predicate_indices] = True
            nodes = trees.children[inner_nodes, goes_right[predicate_indices].astype(np.intp)]
        box = self._outer_box.copy()
        for index in np.flatnonzero(is_on_path):
            predicate = trees.predicates[index]
            narrow_row(box[predicate[VARIABLE]], predicate, goes_right[index])
        kept = problem.find_players((box != self._outer_box).any(1))
        if (kept & ~self._allowed).any():
            raise WhysoError("With method='direct', the row's paths test an excluded column. Use another method.")
        has_no_player = problem.variable_players < 0
        return self._build_reason(kept, "unproven", np.where(has_no_player[:, None], problem.point, box))

    def _build_reason(self, kept: Bools, minimality: Minimality, box: Ints | None = None) -> Reason:
        problem = self._problem
        if box is None:
            box = problem.build_box(~kept, self._outer_box)
        if problem.request.widen:
            widen_box(problem, box, self._outer_box)
        lines, conditions, columns = describe_rows(problem, enumerate(box), self._outer_box)
        coverage = problem.cache.background.count_matches(zip(columns, conditions))
        excludes_missing = problem.request.missing is False and (self._outer_box != problem.domain.full_box).any()
        notes = ["Inputs with missing values are outside the proof."] if excludes_missing else []
        fields = problem.build_result_fields(kept, minimality, notes)
        literals = find_reason_literals(problem, box, self._outer_box)
        return Reason(**fields, conditions=lines, details=conditions, coverage=coverage, literals=literals)
