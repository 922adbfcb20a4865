"""The estimator protocol, and the loop that runs an estimator until a budget or a precision is reached."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats
from whyso.core.deadline import NO_DEADLINE, Deadline
from whyso.core.errors import WhysoError, require_count
from whyso.games.evaluator import Evaluator

DEFAULT_PRECISION = 0.01
SAMPLE_SIZE_MARGIN = 1.2  # multiplies the sample size that is predicted to reach the precision
TINY = 1e-300  # prevents division by zero

_MAX_EXACT_INPUTS = 1 << 26
# Limits for a call without a budget. Cells are model inputs times players.
_DEFAULT_INPUTS_PER_LIVE_PLAYER = 1000  # in each draw
_DEFAULT_MAX_INPUTS = 1 << 20
_DEFAULT_MAX_CELLS = 1 << 27
_MAX_FIRST_SAMPLE_CELLS = 1 << 32
MAX_DEFAULT_PLAYERS = math.isqrt(_MAX_FIRST_SAMPLE_CELLS // 4) + 1  # the smallest sample has 4 inputs per player

_MIN_SLOW_MODEL_INPUTS = 192
_SLOW_MODEL_ENUMERATED_INPUTS = 256  # an enumeration up to this size always runs
_MAX_FIT_OVERRUN = 30  # how many times its affordable inputs a slow model may get, if a fit needs them
_MAX_SINGLE_ROUND = 1 << 12  # a slow model's budget of up to this size is not divided into rounds
_MAX_PILOT_SIZE = 1 << 15
_MAX_ROUND_GROWTH = 15
_ENUMERATED_COALITIONS_PER_DRAW = 1 << 10  # enumerated even if sampling would reach the default precision sooner

IndexNames = tuple[str, ...]


class Estimate(NamedTuple):
    """Values and their variances, as (players, outputs). `method` names the estimator that actually ran."""

    values: Floats
    variance: Floats
    method: str
    exact: bool = False

    @classmethod
    def from_exact_values(cls, values: Floats, method: str = "exact") -> "Estimate":
        """Return an estimate with zero variance."""
        return cls(values, np.zeros_like(values), method, exact=True)

    def compute_variance_ratio(self, precision: float, known_values: Floats | float = 0.0) -> float:
        """Return the largest variance divided by the variance that `precision` permits."""
        largest_value = np.abs(self.values + known_values).max(initial=0)
        permitted_variance = max((precision * largest_value) ** 2, TINY)
        return float(self.variance.max(initial=0) / permitted_variance)

    def pool_with(self, other: "Estimate", cost_fraction: float) -> "Estimate":
        """Return the weighted mean with the independent estimate `other`, which took `cost_fraction` of the cost."""
        if other.exact:
            return other
        weight = cost_fraction
        total_variance = self.variance.sum() + other.variance.sum()
        # The variance of a fit falls faster than in proportion to its sample size.
        if cost_fraction > 0.5 and total_variance > 0:
            weight = max(weight, self.variance.sum() / total_variance)
        values = self.values + weight * (other.values - self.values)
        variance = (1 - weight) ** 2 * self.variance + weight**2 * other.variance
        return Estimate(values, variance, other.method)


@dataclass(frozen=True)
class Routes:
    """The algorithms that a method offers for one game.

    `compute_exact()` costs `exact_cost`, and `sample(budget, rng)` accepts any budget from `min_budget`. Costs count
    coalition values in single draws, excluding the full and the empty coalition. A missing algorithm has an infinite
    cost. `fallback` is a less accurate sampler, for a budget below `min_budget`.
    """

    compute_exact: Callable[[], Estimate] | None = None
    exact_cost: float = math.inf
    sample: Callable[[int, Generator], Estimate] | None = None
    min_budget: float = math.inf
    fallback: "Routes | None" = None

    @property
    def min_cost(self) -> float:
        """The lowest cost at which there is a result, without the fallback."""
        return min(self.exact_cost, self.min_budget)


@runtime_checkable
class Estimator(Protocol):
    """A method for any game. `indices` names the values that it can compute; the first is the default."""

    indices: ClassVar[IndexNames]

    def create_routes(self, game: Evaluator, index: str) -> Routes:
        """Return the algorithms for the values `index` of `game`, without calling the model."""


class RoundPlan(NamedTuple):
    """The size of the first sample, and the highest cost at which to enumerate instead."""

    first_size: int
    enumeration_limit: int


@dataclass(frozen=True)
class StoppingCriteria:
    """`budget` is in model inputs. `precision` bounds the standard errors, as a fraction of the largest value.

    `affordable_inputs` is the approximate default budget of a slow model. With `has_fallback`, a budget or a
    deadline that is too small for the method selects the projection estimator.
    """

    budget: int | None = None
    precision: float | None = None
    deadline: Deadline = NO_DEADLINE
    affordable_inputs: int | None = None
    has_fallback: bool = False

    def __post_init__(self) -> None:
        if self.budget is not None:
            require_count("budget", self.budget)
        if self.precision is not None and not (isinstance(self.precision, Real) and 0 < self.precision < math.inf):
            raise WhysoError(f"precision must be a positive fraction of the largest value; got {self.precision!r}.")

    @property
    def target_precision(self) -> float | None:
        """The precision at which sampling stops, or None to use the whole budget."""
        return DEFAULT_PRECISION if self.precision is None and self.budget is None else self.precision

    def compute_budget(self, routes: Routes, game: Evaluator) -> int:
        """Return the budget for `game`, in coalition values. Raise `WhysoError` if no route fits within it."""
        if self.budget is not None:
            value_budget = (self.budget - game.overhead) // game.inputs_per_value
        elif routes.sample is None:
            value_budget = _MAX_EXACT_INPUTS // game.inputs_per_value
        else:
            value_budget = min(self._compute_default_budget(routes, game), self._limit_slow_model(routes, game))
        if routes.sample is None and routes.exact_cost * game.inputs_per_value > _MAX_EXACT_INPUTS:
            max_players = (_MAX_EXACT_INPUTS // (game.overhead - 1)).bit_length() - 1
            raise WhysoError(
                f"An exact answer for {game.player_count} players takes more than the limit of "
                f"{_MAX_EXACT_INPUTS:,} model "
                f"inputs, which allows {max_players} players here. Use method='auto', or group the players."
            )
        if value_budget < (routes.fallback or routes).min_cost:
            raise WhysoError(
                f"A budget of {self.budget:,} is too small for this method on {game.player_count} players. "
                f"budget={int(routes.min_cost * game.inputs_per_value + game.overhead)} would work."
            )
        return value_budget

    def _compute_default_budget(self, routes: Routes, game: Evaluator) -> int:
        min_inputs = routes.min_cost * game.inputs_per_value
        if min_inputs * game.player_count > _MAX_FIRST_SAMPLE_CELLS:
            raise WhysoError(
                f"Even a rough answer for {game.player_count:,} players takes {min_inputs:,.0f} model inputs. "
                "Use fewer players, with groups= or a coarser masker, or pass a budget of that size."
            )
        limit = min(
            _DEFAULT_MAX_INPUTS // game.inputs_per_value,
            _DEFAULT_MAX_CELLS // max(game.player_count, game.masked.cell_count, 1),
        )
        if not self.precision:
            masker_limit = (game.masked.max_inputs or _DEFAULT_MAX_INPUTS) // game.inputs_per_value
            player_limit = _DEFAULT_INPUTS_PER_LIVE_PLAYER * int(game.live_counts.sum())
            limit = min(limit, masker_limit, player_limit)
        return int(max(limit, 4 * routes.min_budget))

    def _limit_slow_model(self, routes: Routes, game: Evaluator) -> int:
        if self.affordable_inputs is None:
            return sys.maxsize
        if routes.exact_cost * game.inputs_per_value + game.overhead <= _SLOW_MODEL_ENUMERATED_INPUTS:
            return int(routes.exact_cost)
        limit = (max(self.affordable_inputs, _MIN_SLOW_MODEL_INPUTS) - game.overhead) // game.inputs_per_value
        if routes.fallback and routes.min_cost > _MAX_FIT_OVERRUN * self.affordable_inputs:
            return limit
        return int(max(limit, routes.min_cost))

    def plan_rounds(self, routes: Routes, game: Evaluator, value_budget: int) -> RoundPlan:
        """Return how to start on `game` with a budget of `value_budget` coalition values."""
        is_small_and_slow = self.affordable_inputs is not None and value_budget <= _MAX_SINGLE_ROUND
        if self.target_precision is None or is_small_and_slow:
            first_size = value_budget
        else:
            # A pilot sample shows how many more values the precision needs.
            preferred_size = 9 * int(game.live_counts.sum()) // 4 + 8 * game.player_count
            pilot_size = min(preferred_size, value_budget // 4, _MAX_PILOT_SIZE)
            first_size = int(min(value_budget, max(routes.min_budget, pilot_size)))
        enumeration_limit = 8 * first_size
        if self.precision is None:
            enumeration_limit = max(enumeration_limit, _ENUMERATED_COALITIONS_PER_DRAW * max(4, len(game.weights)))
        return RoundPlan(first_size, min(value_budget, enumeration_limit))


def run_estimator(
    routes: Routes, game: Evaluator, criteria: StoppingCriteria, rng: Generator, known_values: Floats | float = 0.0
) -> Estimate:
    """Enumerate `game`, or sample it in rounds until `criteria` are met.

    The caller adds `known_values` to the result, so they count towards the magnitude that the precision refers to.
    """
    budget = criteria.compute_budget(routes, game)
    if routes.fallback and budget < routes.min_cost:
        routes = routes.fallback
    plan = criteria.plan_rounds(routes, game, budget)
    if routes.compute_exact and (not routes.sample or routes.exact_cost <= plan.enumeration_limit):
        return routes.compute_exact()
    assert routes.sample
    total_cost = int(plan.first_size)
    pooled = routes.sample(total_cost, rng)
    while criteria.target_precision is not None and not pooled.exact and budget - total_cost >= routes.min_budget:
        variance_ratio = pooled.compute_variance_ratio(criteria.target_precision, known_values)
        if variance_ratio <= 1:
            break
        remaining_budget = budget - total_cost
        if routes.compute_exact and routes.exact_cost <= min(remaining_budget, 2 * total_cost * variance_ratio):
            return routes.compute_exact()
        growth = min(SAMPLE_SIZE_MARGIN * variance_ratio - 1, _MAX_ROUND_GROWTH)
        required_size = max(routes.min_budget, total_cost // 2, total_cost * growth)
        round_size = int(min(remaining_budget, required_size))
        total_cost += round_size
        pooled = pooled.pool_with(routes.sample(round_size, rng), round_size / total_cost)
    return pooled
