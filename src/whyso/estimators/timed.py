"""Runs an estimator within a time limit."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats
from whyso.core.deadline import Deadline, DeadlineError
from whyso.estimators.estimate import SAMPLE_SIZE_MARGIN, Estimate, Routes, StoppingCriteria, run_estimator
from whyso.estimators.gradients import DEFAULT_FIRST_POINTS, get_default_max_points
from whyso.games.evaluator import Evaluator
from whyso.results.arrays import AttributionArrays

_PLANNED_FRACTION = 0.7  # of the remaining time, since an interrupted round is lost
_MIN_FALLBACK_ROUND = 16
_MAX_GROWTH = 16  # of a round over all earlier ones, whose speed predicts its duration
_MIN_ROUND_SECONDS = 1e-6


def estimate_in_time(
    routes: Routes,
    game: Evaluator,
    criteria: StoppingCriteria,
    rng: Generator,
    known_values: Floats | float,
    deadline: Deadline,
) -> Estimate:
    """Like `run_estimator`, but start with the smallest sample, and size each further round to end before `deadline`.

    Model calls raise `DeadlineError` at the deadline of the whole call, which may be later. It propagates only from
    the first round.
    """
    budget = criteria.compute_budget(routes, game)
    plan = criteria.plan_rounds(routes, game, budget)
    active_routes = replace(routes.fallback, min_budget=_MIN_FALLBACK_ROUND) if routes.fallback else routes
    if active_routes.sample is None or active_routes.exact_cost <= active_routes.min_budget:
        return run_estimator(routes, game, criteria, rng, known_values)
    game.end_values  # noqa: B018 (the first call of a model is often slow, so it is not timed)
    total_cost = pooled_cost = int(active_routes.min_budget)
    pooled, seconds_per_value = _time_sample(active_routes, total_cost, rng)
    with suppress(DeadlineError):
        while not pooled.exact:
            affordable_size = _PLANNED_FRACTION * deadline.get_remaining_seconds() / seconds_per_value
            size = min(affordable_size, budget - total_cost)
            # The variance of a sample that is smaller than the usual first one cannot show convergence.
            is_reliable = active_routes is routes and pooled_cost >= plan.first_size
            variance_ratio = math.inf
            if criteria.target_precision and is_reliable:
                variance_ratio = pooled.compute_variance_ratio(criteria.target_precision, known_values)

            # Sampled coalitions are cached, so an enumeration does not repeat them.
            enumeration_limit: float = plan.enumeration_limit
            if is_reliable:
                enumeration_limit = max(enumeration_limit, min(size, 2 * total_cost * variance_ratio))
            if routes.compute_exact and routes.exact_cost <= min(affordable_size, enumeration_limit):
                return routes.compute_exact()

            if active_routes is not routes and size >= routes.min_budget:
                active_routes = routes
                pooled_cost = 0  # the fallback's estimate would only add noise
            elif variance_ratio <= 1 or size < active_routes.min_budget:
                break
            if criteria.target_precision and active_routes is routes:
                growth = max(SAMPLE_SIZE_MARGIN * variance_ratio - 1, 0.5)
                required_size = total_cost * growth if is_reliable else plan.first_size - pooled_cost
                size = min(size, max(active_routes.min_budget, required_size))
            if size > affordable_size / 4 or criteria.target_precision:
                size = min(size, max(active_routes.min_budget, _MAX_GROWTH * total_cost))

            round_size = int(size)
            latest, seconds_per_value = _time_sample(active_routes, round_size, rng)
            total_cost += round_size
            pooled_cost += round_size
            pooled = latest if pooled_cost == round_size else pooled.pool_with(latest, round_size / pooled_cost)
    return pooled


def _time_sample(routes: Routes, budget: int, rng: Generator) -> tuple[Estimate, float]:
    """Return an estimate, and the seconds that it took for each unit of `budget`."""
    assert routes.sample
    start_time = time.monotonic()
    result = routes.sample(budget, rng)
    return result, _measure_seconds_since(start_time) / max(budget, 1)


def _measure_seconds_since(start_time: float) -> float:
    return max(time.monotonic() - start_time, _MIN_ROUND_SECONDS)


def integrate_in_time(
    integrate: Callable[[StoppingCriteria], AttributionArrays],
    criteria: StoppingCriteria,
    overhead: int,
    precision: float,
) -> AttributionArrays:
    """Run a gradient estimator with `criteria`. Under a timeout, repeat it with growing budgets and return the last.

    `overhead` is the part of a budget that is not sampled, and `precision` is the estimator's default.
    """
    if not criteria.deadline.is_finite:
        return integrate(criteria)
    target = criteria.precision or (precision if criteria.budget is None else 0)
    max_points = criteria.budget - overhead if criteria.budget else get_default_max_points(criteria)
    start_time = time.monotonic()
    total_cost = point_count = min(DEFAULT_FIRST_POINTS, max_points)
    result = integrate(StoppingCriteria(overhead + point_count))
    evaluation_count = result.evaluations
    with suppress(DeadlineError):
        while not _has_converged(result, target):
            planned_seconds = _PLANNED_FRACTION * criteria.deadline.get_remaining_seconds()
            growth = min(planned_seconds / _measure_seconds_since(start_time), _MAX_GROWTH)
            next_point_count = int(min(point_count * growth, max_points - total_cost - overhead))
            if next_point_count <= point_count:
                break
            point_count = next_point_count
            start_time = time.monotonic()
            result = integrate(StoppingCriteria(overhead + point_count))
            total_cost += overhead + point_count
            evaluation_count += result.evaluations
    return result._replace(evaluations=evaluation_count)


def _has_converged(result: AttributionArrays, precision: float) -> bool:
    if result.stderr is None:
        return True
    largest_errors = result.stderr.max((1, 2), initial=0)
    largest_values = np.abs(result.values).max((1, 2), initial=0)
    return bool((largest_errors <= precision * largest_values).all())
