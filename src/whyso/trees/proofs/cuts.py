"""Floating-point helpers that locate a threshold on a model's feature among the values of the caller's column."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints

_PROBE_LIMIT = 1e30  # a pipeline's steps are probed up to this magnitude, and keep their order beyond it
# Most steps are affine, so an estimate is within the rounding error of float64, or else of float32.
_AFFINE_ERRORS = (-(2.0**-51), 2.0**-51, -(2.0**-22), 2.0**-22)
_FLOAT64_DIGITS = 17


def compute_edges(thresholds: Floats, is_float32: Bools) -> Floats:
    """Return the `Variable.edges` of splits that send `x <= threshold` left, with shape (3, thresholds).

    Take the largest number that the model can represent and send left, its predecessor and its successor. Each row has
    the largest float64 that the model's cast does not round above one of those.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        numbers = np.where(is_float32, _list_neighbours(rounded), _list_neighbours(thresholds))
        successors = np.nextafter(numbers.astype(np.float32), np.float32(np.inf))
        midpoints = (numbers + successors) / 2
        rounds_up = midpoints.astype(np.float32) > numbers
        edges = np.where(rounds_up, np.nextafter(midpoints, -np.inf), midpoints)
    return np.where(is_float32 & np.isfinite(edges), edges, numbers)


def _list_neighbours(numbers: Array) -> list[Array]:
    return [np.nextafter(numbers, -np.inf), numbers, np.nextafter(numbers, np.inf)]


def invert_features(compute_features: Callable[[Ints, Floats], Floats], features: Ints, limits: Floats) -> Floats:
    """Return the largest number at which each of `features` is at most its limit; infinite if there is none.

    `compute_features(features, numbers)` evaluates each feature at its number, and is non-decreasing in the number.
    """
    low_ranks = np.full(len(limits), _to_ranks(np.array(-_PROBE_LIMIT)))
    high_ranks = np.full(len(limits), _to_ranks(np.array(_PROBE_LIMIT)))
    distinct_features, inverse = np.unique(features, return_inverse=True)

    def compute_features_at(number: float) -> Floats:
        return compute_features(distinct_features, np.full(len(distinct_features), number))[inverse]

    def narrow_brackets(ranks: Ints) -> bool:
        """Move one end of each bracket to its rank, and return whether any rank was strictly inside."""
        active = np.flatnonzero((low_ranks < ranks) & (ranks < high_ranks) & ~is_never_within & ~is_always_within)
        if not len(active):
            return False
        is_within = compute_features(features[active], _from_ranks(ranks[active])) <= limits[active]
        low_ranks[active[is_within]] = ranks[active[is_within]]
        high_ranks[active[~is_within]] = ranks[active[~is_within]]
        return True

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        min_values = compute_features_at(-_PROBE_LIMIT)
        intercepts = compute_features_at(0)
        max_values = compute_features_at(_PROBE_LIMIT)
        is_never_within = ~(min_values <= limits)
        is_always_within = max_values <= limits
        inverse_slopes = 2 * _PROBE_LIMIT / (max_values - min_values)
        magnitudes = np.abs(limits) + np.abs(intercepts)
        for relative_error in _AFFINE_ERRORS:
            narrow_brackets(_to_ranks(inverse_slopes * (limits - intercepts + relative_error * magnitudes)))
        while narrow_brackets(_compute_midpoints(low_ranks, high_ranks)):
            pass
    numbers = np.where(is_always_within, np.inf, _from_ranks(low_ranks))
    return np.where(is_never_within, -np.inf, numbers)


def _compute_midpoints(low: Ints, high: Ints) -> Ints:
    """Return `(low + high) // 2` without overflow."""
    return np.asarray((low >> 1) + (high >> 1) + (low & high & 1))


def _to_ranks(numbers: Floats) -> Ints:
    """Map floats to integers in the same order, so that adjacent floats differ by 1."""
    return np.asarray(np.abs(numbers).view(np.int64) * np.where(numbers < 0, -1, 1))


def _from_ranks(ranks: Ints) -> Floats:
    return np.asarray(np.abs(ranks).view(np.float64) * np.where(ranks < 0, -1, 1))


def floor_to_dtype(numbers: Floats, dtype: np.dtype[Any]) -> Floats:
    """Return the largest value of `dtype` that is at most each of `numbers`, as float64."""
    if dtype.kind != "f":
        return np.floor(numbers)
    with np.errstate(over="ignore"):
        rounded = numbers.astype(dtype)
    return np.where(rounded > numbers, np.nextafter(rounded, dtype.type(-np.inf)), rounded).astype(np.float64)


def find_shortest_number(low: float, high: float) -> float | None:
    """Return the number in (`low`, `high`] with the fewest digits, or None if the interval is empty or unbounded."""
    if not (low < high and math.isfinite(low) and math.isfinite(high)):
        return None
    if low < 0 <= high:
        return 0.0
    midpoint = low / 2 + high / 2
    candidates = (float(f"{midpoint:.{decimals}e}") for decimals in range(_FLOAT64_DIGITS))
    return next((number for number in candidates if low < number <= high), high)
