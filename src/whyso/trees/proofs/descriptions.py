"""Describes a box as conditions on the caller's columns."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.formatting import format_exactly, is_missing
from whyso.results.conditions import Condition
from whyso.trees.proofs.bounds import KnownValues, choose_bound, choose_cut_bound, compute_tolerance, count_values
from whyso.trees.proofs.kernels.boxes import BITS, HIGH, LOW
from whyso.trees.proofs.problem import ProofProblem
from whyso.trees.proofs.variables import UnseenCategory, Variable, is_known_value

Comparison = tuple[str, object]  # an operator and its operand

_ONLY_MISSING: Comparison = ("in", ())
_AMBIGUOUS_CATEGORY = re.compile(r"^$|^\s|\s$|^['\"]|[,{}]| (and|or) ")
_MAX_EXACT_INTEGER = 2**53  # in float64
_NO_KNOWN_VALUES = KnownValues(np.dtype(np.float64), np.zeros(0))


class Description(NamedTuple):
    """A box as `lines` of text and as `conditions`. `columns` has the model's column for each condition."""

    lines: list[str]
    conditions: list[Condition]
    columns: list[int]


def describe_rows(
    problem: ProofProblem, rows: Iterable[tuple[int, Ints]], outer_box: Ints, keeps_row: bool = True
) -> Description:
    """Describe each (variable index, row of a box) that is narrower than in `outer_box`.

    With `keeps_row`, the rows contain the problem's row, and so does the text. Without it, the text does not depend on
    the problem's values, and names the model's feature where the column cannot be traced to it.
    """
    description = Description([], [], [])
    pinned_columns = set()
    for index, row in rows:
        variable = problem.domain.variables[index]
        column = variable.column
        if (row == outer_box[index]).all() or column in pinned_columns:
            continue
        name = problem.column_names[column]
        if not keeps_row:
            comparisons, allows_missing = _list_comparisons(problem, variable, row, keeps_row)
            if variable.feature is not None:
                name = f"feature {variable.feature} (from {name})"
        elif variable.feature is None:
            is_in_hole = variable.hole and problem.cells[index] == variable.ordered_count and row[BITS] & 1
            described_row = problem.point[index] if is_in_hole else row
            comparisons, allows_missing = _list_comparisons(problem, variable, described_row, keeps_row)
        else:
            comparisons, allows_missing = pin_row_value(problem, column)
            pinned_columns.add(column)
        if not comparisons and allows_missing:  # the row excludes no value of the caller's dtype
            continue
        description.lines.append(_format_comparisons(name, comparisons, allows_missing))
        for comparison in comparisons or [("present", None)]:
            description.conditions.append(build_condition(problem, column, comparison, allows_missing, name))
            description.columns.append(column)
    return description


def build_condition(
    problem: ProofProblem, column: int, comparison: Comparison, allows_missing: bool, name: str | None = None
) -> Condition:
    """Return `comparison` as a condition on the model's `column`. `name` defaults to that of the column."""
    column_indices = problem.layout.column_indices
    caller_column = column if column_indices is None else int(column_indices[column])
    operator, operand = ("missing", None) if comparison == _ONLY_MISSING else comparison
    sign = not operator.startswith("<")
    name = problem.column_names[column] if name is None else name
    return Condition(caller_column, name, operator, operand, sign, problem.get_weight(column), allows_missing)


def format_condition(condition: Condition) -> str:
    """Return one `condition` as a line of text."""
    special_comparisons = {"missing": [_ONLY_MISSING], "present": []}
    comparisons = special_comparisons.get(condition.operator, [(condition.operator, condition.threshold)])
    return _format_comparisons(condition.name, comparisons, condition.or_missing)


def cast_value(problem: ProofProblem, column: int, value: object) -> object:
    """Return a number of `column` in that column's dtype, which determines its shortest text."""
    dtype = problem.table.get_numeric_dtype(column)
    if not isinstance(value, float) or not math.isfinite(value):
        return value
    if dtype.kind == "f":
        return dtype.type(value) if dtype.itemsize < 8 else value
    if abs(value) >= _MAX_EXACT_INTEGER and value == problem.values[column]:  # `values` holds it rounded to float64
        return int(problem.table.get_column(column)[problem.row_index])
    return int(value) if value.is_integer() else value


def pin_row_value(problem: ProofProblem, column: int) -> tuple[list[Comparison], bool]:
    """Return the comparison that only the row's value passes, and whether that value is missing."""
    value = cast_value(problem, column, problem.values[column])
    if is_missing(value):
        return [_ONLY_MISSING], True
    return [("==", float(str(value)) if isinstance(value, np.floating) else value)], False


def _list_comparisons(
    problem: ProofProblem, variable: Variable, row: Ints, keeps_row: bool
) -> tuple[list[Comparison], bool]:
    """Return the comparisons that a present value must pass, and whether a missing one is allowed."""
    row_value = problem.values[variable.column] if keeps_row else None
    special_values = [variable.get_special_value(cell) for cell in variable.list_special_cells(row)]
    known_values = [value for value in special_values if is_known_value(value)]
    if variable.cuts is None:
        allows_unseen = any(isinstance(value, UnseenCategory) for value in special_values)
        comparisons = _list_category_comparisons(problem, variable, known_values, allows_unseen, row_value)
    elif row[LOW] > row[HIGH]:
        comparisons = [_build_membership(known_values)]
    else:
        comparisons = _list_bounds(problem, variable, row, bool(known_values), row_value, keeps_row)
    return comparisons, None in special_values


def _get_known_values(problem: ProofProblem, variable: Variable) -> KnownValues:
    """Return the background's values of `variable`. It has none for a feature of an untraced column."""
    if variable.feature is not None:
        return _NO_KNOWN_VALUES
    return problem.cache.background.get_known_values(variable.column)


def _build_membership(values: Sequence[object]) -> Comparison:
    return ("==", values[0]) if len(values) == 1 else ("in", tuple(values))


def _list_category_comparisons(
    problem: ProofProblem, variable: Variable, allowed: list[Any], allows_unseen: bool, row_value: Any
) -> list[Comparison]:
    allowed_set = set(allowed)
    categories = variable.categories
    excluded = [category for category in categories if category not in allowed_set]
    # If the model accepts no unseen category, both lists are equivalent, so the shorter is used.
    accepts_unseen = any(isinstance(value, UnseenCategory) for value in variable.special_values)
    prefers_exclusion = not accepts_unseen and len(excluded) + 1 < len(allowed)
    if not allows_unseen and not prefers_exclusion:
        return [_build_membership(allowed)]
    if not excluded:
        return []
    if variable.is_code and variable.feature is None:
        known = _get_known_values(problem, variable)
        if known.dtype.kind == "f":  # `x != 3` would admit 3.5, which the model reads as 3
            values = {*known.numbers.tolist(), row_value} - {None}
            unseen_codes = [int(value) for value in values if value % 1 == 0 and value not in categories]
            if allowed or unseen_codes:
                return [_build_membership(sorted([*allowed, *unseen_codes]))]
    return [("!=", excluded[0]) if len(excluded) == 1 else ("not in", tuple(excluded))]


def _list_bounds(
    problem: ProofProblem, variable: Variable, row: Ints, allows_hole: bool, row_value: Any, keeps_row: bool
) -> list[Comparison]:
    """Return the comparisons for the ordered cells of a `row` of a box."""
    low = int(row[LOW])
    high = int(row[HIGH])
    known = _get_known_values(problem, variable)
    value = math.nan if row_value is None else float(row_value)
    lower = choose_cut_bound(variable, low - 1, False, known, value) if low else None
    upper = choose_cut_bound(variable, high, True, known, value) if high < variable.ordered_count - 1 else None
    exclusion = None
    # A hole that is allowed but lies outside the interval is omitted, which only makes the rule narrower.
    if variable.hole and not allows_hole and low <= bisect_left(variable.cut_values, variable.hole[1]) <= high:
        hole_start, hole_end = map(float, variable.hole)
        value_count = count_values(hole_start, hole_end, known.dtype)
        tolerance = compute_tolerance(variable, known, value)
        if value_count == 1:
            hole_value = hole_end if known.dtype == np.float64 else variable.special_values[0]
            exclusion = ("!=", hole_value)
        elif value_count and not keeps_row:  # no value selects one side of the hole
            exclusion = ("!=", variable.special_values[0])
        # `x != 0` would admit numbers that the model rounds to 0, so the interval ends at such a hole.
        elif value_count and value <= hole_start:
            upper = choose_bound(hole_start, hole_start, tolerance, True, known, value)
        elif value_count:
            lower = choose_bound(hole_end, hole_end, tolerance, False, known, value)
    return [comparison for comparison in (lower, upper, exclusion) if comparison]


def _format_comparisons(name: str, comparisons: list[Comparison], allows_missing: bool) -> str:
    if not comparisons:
        return f"{name} is not missing"
    if comparisons == [_ONLY_MISSING]:
        return f"{name} is missing"
    clauses = [f"{name} {operator.replace('==', '=')} {_format_operand(operand)}" for operator, operand in comparisons]
    operator, operand = comparisons[0]
    if len(comparisons) > 1 and operator.startswith(">") and comparisons[1][0].startswith("<"):
        clauses[:2] = [f"{_format_operand(operand)} {operator.replace('>', '<')} {clauses[1]}"]
    text = " and ".join(clauses)
    return f"{text} or missing" if allows_missing else text


def _format_operand(operand: object) -> str:
    if isinstance(operand, tuple):
        return "{" + ", ".join(map(_format_operand, operand)) + "}"
    if isinstance(operand, str) and _AMBIGUOUS_CATEGORY.search(operand):
        return repr(str(operand))
    return format_exactly(operand)
