"""Chooses short numbers for the bounds of a printed condition.

A bound may be narrower than the proved one, but never wider. The functions handle upper bounds, and `choose_bound`
mirrors a lower bound.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Floats
from whyso.trees.proofs.variables import EDGE_ABOVE, EDGE_BELOW, Variable

_SHORT_DIGITS = 4  # a model's threshold with no more significant digits is printed as it is, where that is true
_SPAN_FRACTION = 0.02  # of a column's span: the most by which a bound is narrowed
_CELL_FRACTION = 0.1  # of the distance to the next threshold: the most by which a bound is narrowed
_NEGLIGIBLE = 1e-30  # LightGBM writes a threshold of zero as 1e-35
_MIN_MAGNITUDE = 1e-280  # keeps the powers of ten that are tried within float64
_MAX_DIGITS = 18
_CACHED_BOUNDS = 1 << 14


class KnownValues(NamedTuple):
    """The dtype of a caller's column, and the distinct finite numbers that the background has in it, in order."""

    dtype: np.dtype[Any]
    numbers: Floats


def choose_cut_bound(
    variable: Variable, cut: int, is_upper: bool, known: KnownValues, value: float
) -> tuple[str, float]:
    """Return the operator and number for the cells up to `cut`, or over it. `value` is the row's, or NaN."""
    cuts = variable.cut_values
    neighbour = cut - 1 if is_upper else cut + 1
    cell_width = abs(cuts[cut] - cuts[neighbour]) if 0 <= neighbour < len(cuts) else math.inf
    rounding_edge = float(variable.edges[EDGE_BELOW if is_upper else EDGE_ABOVE, cut])
    tolerance = min(_CELL_FRACTION * cell_width, compute_tolerance(variable, known, value))
    return choose_bound(cuts[cut], rounding_edge, tolerance, is_upper, known, value)


def compute_tolerance(variable: Variable, known: KnownValues, value: float) -> float:
    """Return how far a bound on `variable` may be narrowed. It is at most 1, so that no integer is lost."""
    points = variable.cut_values[:1] + variable.cut_values[-1:]
    if len(known.numbers):
        points += [float(known.numbers[0]), float(known.numbers[-1])]
    elif len(variable.cut_values) < 2 and math.isfinite(value):
        points.append(value)
    return min(1.0, _SPAN_FRACTION * (max(points, default=0) - min(points, default=0)))


def choose_bound(
    cut: float, rounding_edge: float, tolerance: float, is_upper: bool, known: KnownValues, value: float
) -> tuple[str, float]:
    """Return an operator and a number that imply `x <= cut`, or `x > cut`, for every x of the dtype.

    The model reads all numbers from `cut` to `rounding_edge` as one. The bound admits the row's `value` and the
    background's, and is within `tolerance` of `cut`.
    """
    sign = 1 if is_upper else -1
    limit = cut if is_upper else -math.nextafter(cut, math.inf)
    if known.dtype.kind != "f":
        return ("<=" if is_upper else ">="), sign * math.floor(limit)
    index = int(known.numbers.searchsorted(cut, "right")) - is_upper
    nearest_known = sign * float(known.numbers[index]) if 0 <= index < len(known.numbers) else -math.inf
    required = max(nearest_known, sign * value) if sign * value <= limit else nearest_known
    exact_end = math.nextafter(sign * rounding_edge, math.inf) if math.isfinite(rounding_edge) else limit
    exact_end = min(exact_end, limit - _NEGLIGIBLE)
    number, is_inclusive = _find_bound(limit, max(required, exact_end), known.dtype)
    if float(f"{number:.{_SHORT_DIGITS}g}") != number or 0 < abs(number) <= 2 * _NEGLIGIBLE:
        number, is_inclusive = _find_bound(limit, max(required, min(exact_end, limit - tolerance)), known.dtype)
    operator = "<" if is_upper else ">"
    if is_inclusive:
        operator += "="
    return operator, sign * number + 0.0  # adding 0.0 turns -0.0 into 0.0


@lru_cache(_CACHED_BOUNDS)
def _find_bound(limit: float, required: float, dtype: np.dtype[Any]) -> tuple[float, bool]:
    """Return the shortest upper bound that admits `required` and nothing over `limit`, and whether it is inclusive.

    It admits nothing over `limit` whether it is rounded to `dtype` before the comparison, as in NumPy, or not.
    """
    largest = _round_down(limit, dtype)
    required = min(required, largest)
    if not math.isfinite(largest):
        return limit, True
    first_exponent = math.floor(math.log10(max(abs(largest), abs(required), _MIN_MAGNITUDE))) + 1
    for exponent in range(first_exponent, first_exponent - _MAX_DIGITS, -1):
        multiple = math.floor(largest / 10.0**exponent)
        for number in (float(f"{multiple + 1}e{exponent}"), float(f"{multiple}e{exponent}")):
            rounded = _round_nearest(number, dtype)
            if required <= rounded <= largest:
                return number, True
            if (
                required <= _find_predecessor(rounded, dtype)
                and _find_predecessor(max(number, rounded), dtype) <= largest
            ):
                return number, False
    return largest, True


def _round_nearest(number: float, dtype: np.dtype[Any]) -> float:
    if dtype.itemsize == 8:
        return number
    with np.errstate(over="ignore"):
        return float(dtype.type(number))


def _round_down(number: float, dtype: np.dtype[Any]) -> float:
    rounded = _round_nearest(number, dtype)
    return rounded if rounded <= number else float(np.nextafter(dtype.type(rounded), dtype.type(-math.inf)))


def _find_predecessor(number: float, dtype: np.dtype[Any]) -> float:
    return _round_down(math.nextafter(number, -math.inf), dtype)


def count_values(low: float, high: float, dtype: np.dtype[Any]) -> int:
    """Return how many values of `dtype` are over `low` and at most `high`, counting no further than 2."""
    if dtype.kind != "f":
        return min(2, math.floor(high) - math.floor(low))
    largest = _round_down(high, dtype)
    second_largest = _find_predecessor(largest, dtype)
    return int(largest > low) + int(second_largest > low)
