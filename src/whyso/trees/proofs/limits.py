"""The values that a caller's rule, or a contrast's `ranges`, allows in each column."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import WhysoError
from whyso.core.formatting import is_missing
from whyso.games.players import Players
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.variables import UnseenCategory, Variable


class Limit(NamedTuple):
    """A set of `values`, in which None is a missing value; or else the interval from `low` to `high`, ends included."""

    values: tuple[Any, ...] | None = None
    low: float = -math.inf
    high: float = math.inf

    def contains(self, value: Any) -> bool:
        """Return whether `value` is allowed."""
        if self.values is not None:
            return (None if is_missing(value) else value) in self.values
        return not is_missing(value) and not isinstance(value, str) and bool(self.low <= value <= self.high)

    def map_cells(self, variable: Variable, reference: Any) -> dict[int, Any]:
        """Map each cell that holds one of the `values` to the one nearest to `reference`, nearest cell first."""
        cells: dict[int, Any] = {}
        for value in sorted(self.values or (), key=lambda value: _measure_distance(value, reference)):
            cells.setdefault(variable.find_cell(value), value)
        return cells

    def choose_value(self, reference: Any) -> Any:
        """Return the allowed value that is nearest to `reference`."""
        if self.values is not None:
            return min(self.values, key=lambda value: _measure_distance(value, reference))
        return min(max(0.0 if is_missing(reference) else reference, self.low), self.high)


Limits = dict[int, Limit]  # by the model's column


def _measure_distance(value: Any, other: Any) -> float:
    if isinstance(value, Real) and isinstance(other, Real) and not is_missing(other):
        return abs(float(value) - float(other))
    return 0.0 if value == (None if is_missing(other) else other) else math.inf


def parse_limits(problem: ProofProblem, rule: object, argument_name: str) -> Limits:
    """Return the limits on the model's columns. A tuple is an interval, and a list or a single value is a set."""
    if not isinstance(rule, Mapping):
        raise WhysoError(
            f"{argument_name} must map columns to (low, high), "
            f"to a value or to a list of values; got {type(rule).__name__}."
        )
    limits: Limits = {}
    if not rule:
        return limits
    caller_columns = Players(problem.layout.column_names)
    model_columns = {name: column for column, name in enumerate(problem.column_names)}
    for index, specification in zip(caller_columns.find_indices(list(rule), argument_name), rule.values(), strict=True):
        name = caller_columns.names[index]
        if (column := model_columns.get(name)) is not None:
            parse = _parse_interval if isinstance(specification, tuple) else _parse_values
            limits[column] = parse(
                specification, problem.table.get_numeric_dtype(column), f"{argument_name} gives {name!r}"
            )
    return limits


def _parse_interval(ends: tuple[Any, ...], dtype: np.dtype[Any], error_prefix: str) -> Limit:
    if len(ends) != 2 or not all(end is None or isinstance(end, Real) for end in ends):
        raise WhysoError(
            f"{error_prefix} the tuple {ends!r}. A tuple is an interval (low, high) of numbers; for a set, pass a list."
        )
    low = -math.inf if ends[0] is None else float(ends[0])
    high = math.inf if ends[1] is None else float(ends[1])
    if not low <= high:
        raise WhysoError(f"{error_prefix} the range {ends!r}, which must be (low, high) and hold some value.")
    # NumPy rounds a number to the column's dtype before it compares them.
    return Limit(None, min(low, _round_number(low, dtype)), max(high, _round_number(high, dtype)))


def _parse_values(values: Any, dtype: np.dtype[Any], error_prefix: str) -> Limit:
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    values = list(values) if is_several else [values]
    if not values or not all(value.__hash__ for value in values):
        raise WhysoError(f"{error_prefix} the values {values!r}. Pass a flat list with at least one value.")
    values = [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values]
    return Limit(tuple(None if is_missing(value) else _round_number(value, dtype) for value in values))


def _round_number(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "f" or dtype.itemsize == 8 or not isinstance(value, Real):
        return value
    with np.errstate(over="ignore"):
        return float(dtype.type(value))


def restrict_box(problem: ProofProblem, box: Ints, limits: Limits, argument_name: str) -> tuple[Ints, Limits]:
    """Return the smallest box that holds the values that `limits` allows, and the limits that were applied.

    In those, an interval over categories has become a set. A variable without a limit keeps its cells in `box`.
    """
    box = box.copy()
    applied_limits: Limits = {}
    for index, variable in enumerate(problem.domain.variables if limits else ()):
        if (limit := limits.get(variable.column)) is None:
            continue
        error_prefix = f"{argument_name} gives {problem.column_names[variable.column]!r}"
        if variable.feature is not None:  # only the row's value can be traced to the splits
            allowed_values = {limit.low, limit.high} if limit.values is None else set(limit.values)
            if len(allowed_values) == 1 and limit.contains(problem.values[variable.column]):
                box[index] = problem.point[index]
            continue
        if limit.values is None and variable.cuts is None:
            limit = _select_categories(problem, variable, box[index], limit, error_prefix)
        elif limit.values is not None and variable.column in problem.domain.untraced_columns:
            row_value = problem.values[variable.column]
            limit = Limit(tuple(value for value in limit.values if variable.is_available(value, row_value)))
        if limit.values is None:
            box[index], limit = _restrict_to_interval(variable, limit, problem.domain.word_count, error_prefix)
        else:
            box[index] = _restrict_to_values(variable, limit.values, problem.domain.word_count, error_prefix)
        applied_limits[variable.column] = limit
    return box, applied_limits


def _restrict_to_interval(variable: Variable, limit: Limit, word_count: int, error_prefix: str) -> tuple[Ints, Limit]:
    assert variable.cuts is not None
    _, low, high = limit
    if variable.dtype.kind != "f":
        low, high = float(np.ceil(low)), float(np.floor(high))
    if low > high:
        raise WhysoError(f"{error_prefix} a range that holds no value of its dtype, {variable.dtype}.")
    has_hole = variable.hole is not None and low <= variable.hole[1] and variable.hole[0] < high
    first_cell, last_cell = variable.cuts.searchsorted([low, high]).tolist()
    if has_hole and low == high:
        last_cell = -1
    special_cells = [variable.ordered_count] if has_hole else []
    return variable.build_row(special_cells, word_count, first_cell, last_cell), Limit(None, low, high)


def _restrict_to_values(variable: Variable, values: tuple[Any, ...], word_count: int, error_prefix: str) -> Ints:
    """Return the smallest row of a box that holds `values`.

    It includes the ordered cells between them, which `blocks.list_value_blocks` excludes.
    """
    needs_numbers = variable.cuts is not None or variable.is_code
    needs_integers = variable.is_code or (variable.cuts is not None and variable.dtype.kind != "f")
    for value in values:
        is_valid = value is None or not needs_numbers or isinstance(value, Real)
        if not is_valid or variable.find_cell(value) < 0:
            raise WhysoError(f"{error_prefix} the value {value!r}, which the model does not take there.")
        if needs_integers and value is not None and not float(value).is_integer():
            raise WhysoError(f"{error_prefix} the value {value!r}, but that column holds integers.")
    cells = set(map(variable.find_cell, values))
    ordered_cells = [cell for cell in cells if cell < variable.ordered_count]
    special_cells = [cell for cell in cells if cell >= variable.ordered_count]
    return variable.build_row(special_cells, word_count, min(ordered_cells, default=0), max(ordered_cells, default=-1))


def _select_categories(problem: ProofProblem, variable: Variable, row: Ints, limit: Limit, error_prefix: str) -> Limit:
    """Return the numeric categories in the interval `limit`, and one unseen category in it if `row` allows those."""
    row_value = problem.values[variable.column]
    categories = [category for category in variable.categories if variable.is_available(category, row_value)]
    if not all(isinstance(category, Real) for category in categories):
        raise WhysoError(f"{error_prefix} a tuple, which is an interval, but that column holds labels. Pass a list.")
    if variable.is_code and any(math.isfinite(end) and end % 1 for end in (limit.low, limit.high)):
        raise WhysoError(f"{error_prefix} a range with a fractional end, but that column holds integer codes.")
    values = [category for category in categories if limit.contains(category)]
    special_values = map(variable.get_special_value, variable.list_special_cells(row))
    if any(isinstance(value, UnseenCategory) for value in special_values):
        values += _list_unseen_numbers(problem, variable, limit)[:1]
    if not values:
        raise WhysoError(f"{error_prefix} a range that holds none of the values that the model takes there.")
    return Limit(tuple(values))


def _list_unseen_numbers(problem: ProofProblem, variable: Variable, limit: Limit) -> list[float]:
    """Return some numbers in the interval `limit` that are not categories of `variable`, integers first."""
    categories = variable.categories
    start = math.ceil(limit.low if math.isfinite(limit.low) else min(limit.high, 0) - len(categories))
    candidates: list[float] = list(range(start, start + len(categories) + 1))
    is_float = (
        problem.table.get_numeric_dtype(variable.column).kind == "f"
        and variable.column not in problem.table.non_numeric_columns
    )
    if is_float and not variable.is_code:
        candidates += [limit.low, limit.high, math.nextafter(limit.low, math.inf)]
    return [value for value in candidates if math.isfinite(value) and limit.contains(value) and value not in categories]
