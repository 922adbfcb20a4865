"""Answers queries about boxes. The kernels run in short slices, so that a timeout or Ctrl-C can interrupt them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.trees.proofs.budget import WorkBudget
from whyso.trees.proofs.domain import Domain
from whyso.trees.proofs.kernels import solver, subsets
from whyso.trees.proofs.kernels.boxes import BITS, HIGH, LOW, find_overlaps
from whyso.trees.proofs.kernels.leaves import BUFFER_FULL, Goal, compute_cell_deltas
from whyso.trees.proofs.kernels.traversal import compute_lead_bounds, compute_outputs
from whyso.trees.proofs.workspaces import (
    allocate_reachable_leaves,
    allocate_solver_workspace,
    allocate_subset_workspace,
)

_INITIAL_CAPACITY = 4
_SOLVER_SLICE_WORK = 20_000
_SUBSET_SLICE_WORK = 100_000
_SUBSET_WORK_PER_UNIT = 4  # units of the subset kernel's work that count as one of the solver's


class Answer(NamedTuple):
    """The result of a query: a `box` whose points all reach the goal, or None if none was found.

    If a box is not `is_certain`, its points reach the goal only within rounding. If None is not, the search stopped.
    """

    box: Ints | None
    is_certain: bool

    @property
    def is_infeasible(self) -> bool:
        """Whether it is proved that no point reaches the goal."""
        return self.box is None and self.is_certain


INFEASIBLE = Answer(None, is_certain=True)
UNDECIDED = Answer(None, is_certain=False)


class Oracle:
    """Searches the boxes of a `domain`, and charges the work to `budget`.

    An oracle owns the kernels' memory, so each thread needs a separate one.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.budget = WorkBudget(None)
        self._trees = domain.trees
        self._allocate_buffers(_INITIAL_CAPACITY)

    def _allocate_buffers(self, capacity: int) -> None:
        box_shape = self.domain.full_box.shape
        self._capacity = capacity
        self._reachable = allocate_reachable_leaves(self._trees, box_shape, capacity)
        self._workspace = allocate_solver_workspace(self._trees, box_shape, capacity)

    def _grow_buffers(self) -> None:
        self._allocate_buffers(2 * self._capacity)

    def compute_outputs(self, point: Ints) -> Floats:
        """Return the model's raw outputs at `point`."""
        outputs = self.domain.ensemble.base.copy()
        compute_outputs(self._trees, point, outputs, np.zeros((0, 2)), 0)
        return outputs

    def compute_sensitivities(self, point: Ints, output: int) -> Floats:
        """Return how much the other branches on the paths of `point` lower and raise `output`, as (variables, 2)."""
        sensitivities = np.zeros((len(point), 2))
        compute_outputs(self._trees, point, self.domain.ensemble.base.copy(), sensitivities, output)
        return sensitivities

    def _solve_goal(self, goal: Goal, box: Ints, max_fraction: float = 1.0, max_slices: int | None = None) -> Answer:
        """Search `box` for one goal, in at most `max_slices` slices. See `solve_any` for `max_fraction`."""
        slice_work = _SOLVER_SLICE_WORK if max_fraction else 0
        slice_count = 0
        restart = True
        while True:
            workspace = self._workspace
            status = solver.solve_goal(self._trees, goal, box, self._reachable, workspace, restart, slice_work)
            slice_count += 1
            work = int(workspace.state[solver.WORK])
            workspace.state[solver.WORK] = 0
            self.budget.record_work(work)
            restart = status == BUFFER_FULL
            if restart:
                self._grow_buffers()
            elif status == solver.INFEASIBLE:
                return INFEASIBLE
            elif status != solver.PAUSED:
                return Answer(workspace.solution.copy(), status == solver.FOUND)
            elif slice_count == max_slices or self.budget.used_fraction >= max_fraction:
                return UNDECIDED

    def solve_any(self, goals: Sequence[Goal], box: Ints, max_fraction: float = 1.0) -> Answer:
        """Search `box` for points that reach one of `goals`. More than two goals must share their `negative_output`.

        The answer is `UNDECIDED` once `max_fraction` of the budget is used. With 0, only the initial bound is checked.
        """
        if len(goals) > 2:
            goals = self._rank_goals(goals, box)
        # One slice for every goal comes first, because an easy goal makes the proofs for the others unnecessary.
        slice_limits = (1, None) if len(goals) > 1 and max_fraction else (None,)
        best_answer = INFEASIBLE
        for max_slices in slice_limits:
            undecided_goals = []
            for goal in goals:
                answer = self._solve_goal(goal, box, max_fraction, max_slices)
                if answer.box is not None:
                    if answer.is_certain:
                        return answer
                    best_answer = answer
                elif answer is UNDECIDED:
                    undecided_goals.append(goal)
            goals = undecided_goals
        return UNDECIDED if goals else best_answer

    def _rank_goals(self, goals: Sequence[Goal], box: Ints) -> list[Goal]:
        """Return the goals that one bound for all outputs does not rule out, by descending slack."""
        tree_leads, bounds = np.empty((2, len(self.domain.ensemble.base)))
        compute_lead_bounds(self._trees, box, goals[0].negative_output, self._reachable.pending, tree_leads, bounds)
        slacks = [bounds[goal.positive_output] + goal.rounding_window - goal.threshold for goal in goals]
        return [goals[index] for index in np.argsort(slacks)[::-1] if slacks[index] >= 0]

    def solve_all(self, goals: Sequence[Goal], box: Ints) -> Answer:
        """Search `box` for points that reach all of `goals`. A box is split between solutions that are disjoint."""
        pending_boxes = [box]
        while pending_boxes:
            box = pending_boxes.pop()
            solution = None
            is_certain = True
            for goal in goals:
                answer = self._solve_goal(goal, box if solution is None else solution)
                if answer.box is None:
                    if solution is not None and (other_solution := self._solve_goal(goal, box).box) is not None:
                        pending_boxes += _split_box(box, solution, other_solution)
                    break
                solution = answer.box
                is_certain = is_certain and answer.is_certain
            else:
                return Answer(solution, is_certain)
        return INFEASIBLE

    def find_passing_cells(self, goal: Goal, point: Ints, variable: int) -> Bools:
        """Return which ordered cells of `variable` certainly reach `goal`, with the other variables at `point`."""
        cell_count = self.domain.variables[variable].ordered_count
        box = point.copy()
        box[variable] = 0
        box[variable, HIGH] = cell_count - 1
        deltas = np.zeros((cell_count + 1, 2))
        while compute_cell_deltas(self._trees, goal, box, self._reachable, deltas) == BUFFER_FULL:
            self._grow_buffers()
        sums, inexact_counts = deltas[:-1].cumsum(0).T
        return np.asarray(sums >= goal.threshold + goal.rounding_window * (inexact_counts > 0))

    def enumerate_subsets(
        self,
        goal: Goal,
        box: Ints,
        point: Ints,
        variable_players: Ints,
        costs: Floats,
        get_max_cost: Callable[[], float],
    ) -> Iterator[Bools]:
        """Yield the sets of players whose change from `point`, within `box`, might reach `goal`.

        A set costs at most `get_max_cost()`, which may decrease during the iteration.
        """
        workspace = allocate_subset_workspace(self._trees, costs, get_max_cost())
        while True:
            reachable = self._reachable
            threshold = subsets.start_enumeration(self._trees, goal, box, point, variable_players, reachable, workspace)
            if not math.isnan(threshold):
                break
            self._grow_buffers()
        status = solver.PAUSED
        recorded_work = 0
        while status != solver.INFEASIBLE:
            status = subsets.find_next_subset(workspace, threshold, get_max_cost(), _SUBSET_SLICE_WORK)
            total_work = workspace.state[subsets.WORK]
            self.budget.record_work((total_work - recorded_work) // _SUBSET_WORK_PER_UNIT)
            recorded_work = total_work
            if status == solver.FOUND:
                chosen_bytes = workspace.chosen[workspace.state[subsets.DEPTH]].astype("<i8").view(np.uint8)
                yield np.unpackbits(chosen_bytes, count=len(costs), bitorder="little").view(bool)


def _split_box(box: Ints, first: Ints, second: Ints) -> list[Ints]:
    """Partition `box` on a variable in which `first` and `second` are disjoint. The last part contains `first`."""
    variable = int(np.argmin(find_overlaps(first, second)))
    inside = box.copy()
    outside = box.copy()
    inside[variable, BITS:] &= first[variable, BITS:]
    outside[variable, BITS:] &= ~first[variable, BITS:]
    low, high = first[variable, :BITS]
    if low > high:
        inside[variable, HIGH] = -1
    elif second[variable, LOW] > second[variable, HIGH]:
        outside[variable, HIGH] = -1
    elif high < second[variable, LOW]:
        inside[variable, HIGH] = high
        outside[variable, LOW] = high + 1
    else:
        inside[variable, LOW] = low
        outside[variable, HIGH] = low - 1
    return [outside, inside]
