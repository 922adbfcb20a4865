"""Finds the header among the first rows of a table."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from whyso.core.errors import WhysoError, format_items
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.numbers import MISSING_MARKERS

MAX_HEADER_ROWS = 50  # the header must be among the first so many rows
_MIN_YEAR = 1000
_NUMBER = re.compile(r"[-+.,]*\d[\d.,eE+-]*")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_MIN_EVIDENCE_COUNT = 4  # of cells in a progression, or of rows below a cell, that rule out a coincidence

Row = Sequence[str]


class Header(NamedTuple):
    """The column names, if there are any, and the index of the first data row."""

    column_names: list[str] | None
    data_start: int


def find_header(rows: Sequence[Row], expected: ExpectedSchema, has_header: bool | None) -> Header:
    """Find the row that names the most of the model's columns, or else the first full row if it is text."""
    if has_header is False:
        return Header(None, 0)
    index, name_count = find_named_row(rows, expected)
    if name_count:
        return Header(list(rows[index]), index + 1)

    # A title above the table fills few of its cells.
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows[:MAX_HEADER_ROWS]]
    index = next((index for index, count in enumerate(cell_counts) if 2 * count > max(cell_counts)), 0)
    row = [cell.strip() for cell in rows[index]]
    later_rows = [later for later in rows[index + 1 :] if len(later) == len(row)]
    if _is_default_header(row) and (has_header or len(row) >= _MIN_EVIDENCE_COUNT or _is_atypical(row, later_rows)):
        return Header(None if all(row) else row, index + 1)
    if has_header or _is_text(row):
        return Header(list(rows[index]), index + 1)
    if later_rows and (_is_default_header(row) or _resembles_numeric_header(row, later_rows)):
        raise WhysoError(
            f"The first row, {format_items(row)}, may be a header or data, and the model has no such column names. "
            "Pass --header or --no-header."
        )
    has_title = any(map(_is_text, rows[:index]))  # otherwise the rows above are data with many missing cells
    return Header(None, index if has_title else 0)


def are_row_names(cells: Sequence[str]) -> bool:
    """Return whether the cells of a column could identify its rows: they are distinct, and none is a fraction."""
    return len(set(cells)) == len(cells) and not any(map(_FRACTION.fullmatch, cells))


def _is_text(row: Row) -> bool:
    cells = {cell.strip().lower() for cell in row} - set(MISSING_MARKERS)
    return bool(cells) and not any(map(_NUMBER.fullmatch, cells))


def find_named_row(rows: Sequence[Row], expected: ExpectedSchema) -> tuple[int, int]:
    """Return the index of the first row that names the most of the model's columns, and how many it names."""
    names = expected.names or ()
    best_index, best_count = 0, 0
    for index, row in enumerate(rows[:MAX_HEADER_ROWS] if names else ()):
        count = expected.count_matches(expected.normalize_names(row))
        if count == len(names):
            return index, count
        if count > best_count:
            best_index, best_count = index, count
    # Data rows hold some numeric names by chance.
    return (0, 0) if all(map(_NUMBER.fullmatch, names)) else (best_index, best_count)


def _is_default_header(row: Row) -> bool:
    """Return whether the row is 0, 1, 2, ..., as pandas names the columns of an array, after an optional index."""
    column_names = list(row[1:] if row and not row[0] else row)
    return bool(column_names) and column_names == [str(number) for number in range(len(column_names))]


def _resembles_numeric_header(row: Row, later_rows: Sequence[Row]) -> bool:
    """Return whether the row reads like years, wavelengths or feature numbers, and unlike the rows below it."""
    numbers = [number for number in map(_parse_number, row) if number is not None]
    if len(set(numbers)) < max(len(row), 2):
        return False
    steps = {second - first for first, second in pairwise(numbers)}
    is_integer = all(number.is_integer() for number in numbers)
    are_years = steps == {1} and numbers[0] > _MIN_YEAR
    if are_years or (len(steps) == 1 and len(row) >= _MIN_EVIDENCE_COUNT):
        next_numbers = [_parse_number(cell) or 0.0 for cell in later_rows[0]]
        return {second - first for first, second in pairwise(next_numbers)} != steps
    is_increasing = min(steps) > 0
    has_enough_rows = len(later_rows) >= _MIN_EVIDENCE_COUNT
    return (is_integer or is_increasing) and has_enough_rows and _is_atypical(row, later_rows)


def _is_atypical(row: Row, later_rows: Sequence[Row]) -> bool:
    """Return whether most cells are far outside their column's range, or are integers above fractions."""
    atypical_count = 0
    for cell, *column in zip(row, *later_rows):
        number = _parse_number(cell)
        column_numbers = [value for value in map(_parse_number, column) if value is not None]
        if number is None or not column_numbers:
            atypical_count += 1
            continue
        spread = max(max(column_numbers) - min(column_numbers), 1)
        is_outlier = not min(column_numbers) - spread <= number <= max(column_numbers) + spread
        is_only_integer = cell.isdecimal() and not any(value.is_integer() for value in column_numbers)
        atypical_count += is_outlier or is_only_integer
    return 2 * atypical_count > len(row)


def _parse_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None
