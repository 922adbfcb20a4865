"""Minimum-cost hitting sets, as a mixed-integer linear program."""

import math
from collections.abc import Sequence

import numpy as np

from whyso.core.arrays import Bools, Floats
from whyso.core.errors import BudgetExhaustedError

# Statuses of `scipy.optimize.milp`.
_OPTIMAL = 0
_INFEASIBLE = 2
_MAX_SECONDS = 1e9


def find_cheapest_hitting_set(
    sets: Sequence[Bools], excluded_sets: Sequence[Bools], costs: Floats, timeout: float
) -> Bools | None:
    """Return the cheapest mask that intersects all `sets` and contains none of `excluded_sets`, or None.

    Raise `BudgetExhaustedError` after `timeout` seconds.
    """
    from scipy.optimize import LinearConstraint, milp

    masks = [*sets, *excluded_sets]
    if not all(mask.any() for mask in masks):
        return None
    if not sets:
        return np.zeros(len(costs), bool)
    min_counts = [1] * len(sets) + [0] * len(excluded_sets)
    max_counts = [math.inf] * len(sets) + [mask.sum() - 1 for mask in excluded_sets]
    constraints = LinearConstraint(np.array(masks, float), min_counts, max_counts)
    options = {"mip_rel_gap": 0, "time_limit": min(timeout, _MAX_SECONDS)}
    solution = milp(costs / costs.min(), constraints=constraints, integrality=1, bounds=(0, 1), options=options)
    if solution.status not in (_OPTIMAL, _INFEASIBLE):
        raise BudgetExhaustedError
    return None if solution.x is None else np.asarray(solution.x > 0.5)
