"""Widens the box of a proved reason, so that its conditions cover more inputs."""

from contextlib import suppress

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import BudgetExhaustedError
from whyso.search.moves import find_passing_count
from whyso.trees.proofs.kernels.boxes import BITS, HIGH, LOW, WORD_BITS
from whyso.trees.proofs.problem import ProofProblem

_PROOF_SHARE = 0.1  # of the remaining budget, for one attempt


def widen_box(problem: ProofProblem, box: Ints, outer_box: Ints) -> None:
    """Extend each variable of `box` in place, within `outer_box`, while the prediction is provably unchanged."""
    is_narrowed = (box != outer_box).any(1) & (problem.variable_players >= 0)
    with suppress(BudgetExhaustedError):
        for index in np.flatnonzero(is_narrowed).tolist():
            if problem.domain.variables[index].feature is None:
                _widen_variable(problem, box, outer_box, index)


def _widen_variable(problem: ProofProblem, box: Ints, outer_box: Ints, index: int) -> None:
    """Extend variable `index` downwards, then upwards, and then to each special cell."""
    variable = problem.domain.variables[index]

    def try_entry(column: int, value: int) -> bool:
        """Set `box[index, column]` to `value` if the proof still holds, and return whether it does."""
        wider_box = box.copy()
        wider_box[index, column] = value
        max_fraction = _PROOF_SHARE + (1 - _PROOF_SHARE) * problem.oracle.budget.used_fraction
        is_proved = problem.oracle.solve_any(problem.goals, wider_box, max_fraction).is_infeasible
        if is_proved:
            box[index, column] = value
        return is_proved

    low = int(box[index, LOW])
    high = int(box[index, HIGH])
    if low <= high:
        last_cell = variable.ordered_count - 1
        if low > 0 and not try_entry(LOW, 0):
            find_passing_count(lambda cell: try_entry(LOW, cell), 0, low)
        if high < last_cell and not try_entry(HIGH, last_cell):
            find_passing_count(lambda offset: try_entry(HIGH, last_cell - offset), 0, last_cell - high)
    for cell in variable.list_special_cells(outer_box[index] & ~box[index]):
        word, bit = divmod(cell - variable.ordered_count, WORD_BITS)
        try_entry(BITS + word, box[index, BITS + word] | np.int64(1) << bit)
