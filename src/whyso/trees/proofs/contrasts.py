"""Finds the cheapest change that alters a prediction."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import BudgetExhaustedError, WhysoError
from whyso.core.formatting import is_missing
from whyso.results.reasons import Contrast
from whyso.results.selection import Minimality
from whyso.trees.proofs.blocks import find_valid_box, list_dummy_groups, list_value_blocks
from whyso.trees.proofs.changes import describe_changes
from whyso.trees.proofs.domain import Domain
from whyso.trees.proofs.kernels.boxes import HIGH, LOW
from whyso.trees.proofs.kernels.leaves import Goal
from whyso.trees.proofs.limits import Limit, Limits, parse_limits, restrict_box
from whyso.trees.proofs.literals import find_contrast_literals
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.variables import Variable, is_known_value
from whyso.trees.proofs.witness import Changes, Witness, choose_changes, find_nearest_cells, find_reference_cell

_COST_TOLERANCE = 1e-9  # relative to the cheapest player


class ContrastCandidate(NamedTuple):
    """A contrast that the original model has yet to confirm, which is done for many rows at once."""

    contrast: Contrast
    changes: Changes
    problem: ProofProblem

    def attach_witness(self, witness: Witness) -> Contrast:
        """Return the contrast with its `witness`. Raise if the model's prediction for it has not changed."""
        if not self.contrast.found:
            return self.contrast
        if not self.problem.is_changed(witness.outcome):
            raise WhysoError(
                f"The model's trees change their prediction for {self.changes}, but its own predict does not. Either "
                "it changed after the explainer was made, or it does more than add up its trees."
            )
        return replace(self.contrast, evaluations=1, witness=witness.row, outcome=witness.outcome)


class ContrastFinder:
    """Searches for the contrast of one `problem`, and keeps the cheapest solution so far."""

    def __init__(self, problem: ProofProblem) -> None:
        self._problem = problem
        self._oracle = problem.oracle
        ranges = _parse_ranges(problem)
        witness_box = problem.cache.get_witness_box(bool(problem.request.blank))
        box, self._limits = restrict_box(problem, witness_box, ranges, "ranges")
        _clip_to_dtypes(problem.domain, box)
        frozen = problem.layout.players.build_mask(problem.request.excluded, "frozen")
        self._outer_box = problem.build_box(~frozen, problem.include_row(box))
        # A column without a player is frozen.
        is_column_frozen = np.append(frozen, True)[problem.layout.column_to_player]
        self._sampled_columns = [column for column in problem.domain.untraced_columns if not is_column_frozen[column]]
        self._dummy_groups = list_dummy_groups(problem, ranges)
        self._blocks = [group.block for group in self._dummy_groups] + list_value_blocks(problem, self._limits)
        self._best_box: Ints | None = None
        self._best_goals: list[Goal] = []
        self._best_cost = np.inf
        self._has_rejected_solution = False

    def find_contrast(self) -> ContrastCandidate:
        """Return the cheapest contrast that is found within the budget."""
        problem = self._problem
        is_finished = False
        with suppress(BudgetExhaustedError):
            goal_sets = [problem.goals] if problem.target_index is not None else [[goal] for goal in problem.goals]
            feasible_sets = [goals for goals in goal_sets if self._search_box(goals, self._outer_box)]
            for goals in feasible_sets:
                self._minimize_cost(goals)
            is_finished = True
        is_optimal = is_finished and not self._has_rejected_solution and not self._sampled_columns
        return self._build_candidate("smallest" if is_optimal else "unproven")

    def _find_solution(self, goals: list[Goal], box: Ints) -> Ints | None:
        """Return a part of `box` that reaches `goals`. The model must confirm one that depends on rounding."""
        problem = self._problem
        answer = self._oracle.solve_all(goals, box)
        if answer.box is not None and not answer.is_certain:
            changes = choose_changes(problem, find_nearest_cells(problem, answer.box), self._limits)
            if not problem.is_changed(problem.predict_changed_row(changes)):
                self._has_rejected_solution = True
                return None
        return answer.box

    def _search_box(self, goals: list[Goal], box: Ints) -> bool:
        """Return whether `box` has a valid solution, and record it if it is the cheapest so far."""
        problem = self._problem
        solution = find_valid_box(lambda candidate_box: self._find_solution(goals, candidate_box), self._blocks, box)
        if solution is None:
            return False
        changed_players = problem.find_players(problem.find_changed_variables(solution))
        cost = float(problem.costs @ changed_players)
        if cost < self._best_cost:
            self._best_box = solution
            self._best_goals = goals
            self._best_cost = cost
        return True

    def _minimize_cost(self, goals: list[Goal]) -> None:
        """Search every set of players that is cheaper than the best solution and might reach `goals`."""
        problem = self._problem
        used_players = np.flatnonzero(problem.used_players)
        if not len(used_players):
            return
        costs = problem.costs[used_players]
        variable_players = np.searchsorted(used_players, problem.variable_players)
        # If all costs are equal, a cheaper set has one player fewer.
        is_uniform = costs.min() == costs.max()
        min_saving = costs[0] * (1 - _COST_TOLERANCE) if is_uniform else _COST_TOLERANCE * costs.min()
        subsets = self._oracle.enumerate_subsets(
            goals[0], self._outer_box, problem.point, variable_players, costs, lambda: self._best_cost - min_saving
        )
        free_players = np.zeros(len(problem.costs), bool)
        for subset in subsets:
            free_players[used_players] = subset
            self._search_box(goals, problem.build_box(free_players, self._outer_box))

    def _minimize_displacement(self, cells: Ints) -> None:
        """Move each changed number in `cells` towards the row's while the goals hold, until none can move."""
        is_movable = (cells != self._problem.cells) & (self._problem.domain.ordered_counts > 0)
        for group in self._dummy_groups:
            is_movable[group.block.variables] = False
        queue = deque(np.flatnonzero(is_movable).tolist())
        settled_count = 0
        while settled_count < len(queue):
            index = queue[0]
            queue.rotate(-1)
            nearest_cell = self._find_nearest_passing_cell(cells, index)
            settled_count = settled_count + 1 if nearest_cell == cells[index] else 1
            cells[index] = nearest_cell

    def _find_nearest_passing_cell(self, cells: Ints, index: int) -> int:
        """Return the allowed cell of variable `index` that is nearest to the row's value and keeps the goals."""
        variable = self._problem.domain.variables[index]
        point = self._problem.domain.build_point(cells)
        passes_by_goal = [self._oracle.find_passing_cells(goal, point, index) for goal in self._best_goals]
        candidates = np.flatnonzero(np.logical_and.reduce(passes_by_goal))
        allowed_row = self._outer_box[index]
        candidates = candidates[(allowed_row[LOW] <= candidates) & (candidates <= allowed_row[HIGH])]
        if listed_values := self._map_listed_cells(variable):
            candidates = candidates[np.isin(candidates, list(listed_values))]
        reference_cell = find_reference_cell(self._problem, variable)
        nearest_below = candidates[candidates <= reference_cell][-1:].tolist()
        nearest_above = candidates[candidates >= reference_cell][:1].tolist()
        neighbours: set[int] = {*nearest_below, *nearest_above}
        return min([int(cells[index]), *neighbours], key=lambda cell: self._measure_distance(variable, cell))

    def _map_listed_cells(self, variable: Variable) -> dict[int, Any]:
        limit = self._limits.get(variable.column, Limit())
        return limit.map_cells(variable, self._problem.values[variable.column])

    def _measure_distance(self, variable: Variable, cell: int) -> float:
        """Return the distance from the row's value to the nearest allowed value in `cell`."""
        value = variable.fill_missing(self._problem.values[variable.column])
        if cell >= variable.ordered_count:
            special_value = variable.get_special_value(cell)
            return float(abs(special_value - value)) if is_known_value(special_value) else np.inf
        listed_values = self._map_listed_cells(variable)
        if cell in listed_values:
            return float(abs(listed_values[cell] - value))
        cell_ends = np.concatenate([[-np.inf], variable.cuts, [np.inf]])
        return float(max(cell_ends[cell] - value, value - cell_ends[cell + 1], 0))

    def _build_candidate(self, minimality: Minimality) -> ContrastCandidate:
        problem = self._problem
        notes = self._list_notes()
        if self._best_box is None:
            fields = problem.build_result_fields(np.zeros(len(problem.layout.players), bool), minimality, notes)
            contrast = Contrast(**fields, found=False, impossible=minimality == "smallest", literals=())
            return ContrastCandidate(contrast, {}, problem)
        cells = find_nearest_cells(problem, self._best_box)
        self._minimize_displacement(cells)
        changes = choose_changes(problem, cells, self._limits, self._choose_dummy_changes(self._best_box))
        lines, details = describe_changes(problem, changes, cells)
        fields = problem.build_result_fields(problem.find_players(cells != problem.cells), minimality, notes)
        contrast = Contrast(
            **fields, conditions=lines, details=details, literals=find_contrast_literals(problem, cells)
        )
        return ContrastCandidate(contrast, changes, problem)

    def _choose_dummy_changes(self, box: Ints) -> Changes:
        """Return the changes that move each dummy group to its level in `box`."""
        row_values = self._problem.values
        changes: Changes = {}
        for group in self._dummy_groups:
            level_index = group.block.find_levels(box)[0]
            if level_index > 0:  # level 0 is the row's
                level = group.block.levels[level_index]
                changes |= {column: value for column, value in level.items() if value != row_values[column]}
        return changes

    def _list_notes(self) -> list[str]:
        notes = []
        if self._sampled_columns:
            names = ", ".join(self._problem.column_names[column] for column in self._sampled_columns)
            notes.append(f"For {names}, only the values in the background were tried.")
        for allows_zeros, constraint in ((False, "stay one-hot"), (True, "keep at most one 1")):
            players = sorted({group.player for group in self._dummy_groups if group.allows_zeros == allows_zeros})
            if players:
                names = ", ".join(self._problem.layout.players.names[player] for player in players)
                notes.append(f"The columns of {names} {constraint}.")
        return notes


def _parse_ranges(problem: ProofProblem) -> Limits:
    """Return the limits of `ranges`. A list also allows the row's value, and an interval must contain it."""
    limits = parse_limits(problem, problem.request.ranges or {}, "ranges")
    for column, limit in limits.items():
        value = problem.values[column]
        if limit.values is not None:
            limits[column] = Limit((None if is_missing(value) else value, *limit.values))
        elif isinstance(value, Real) and not is_missing(value) and not limit.contains(value):
            if column in problem.domain.columns:
                raise WhysoError(
                    f"The range of {problem.column_names[column]!r} must hold its value, {value}; "
                    f"got ({limit.low}, {limit.high}) in ranges."
                )
            limits[column] = Limit((value,))
    return limits


def _clip_to_dtypes(domain: Domain, box: Ints) -> None:
    """Remove from `box`, in place, the cells beyond the range of an integer or boolean column."""
    for index, variable in enumerate(domain.variables):
        dtype = variable.dtype
        if variable.cuts is None or dtype.kind == "f":
            continue
        value_range = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = variable.cuts.searchsorted(np.array(value_range, np.float64))
        box[index, LOW] = max(box[index, LOW], low)
        box[index, HIGH] = min(box[index, HIGH], high)
