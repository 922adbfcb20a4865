"""Reads cells as numbers, and learns from a file's cells which decimal mark it uses."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import pyarrow as pa
from pyarrow import compute

from whyso.core.errors import WhysoError
from whyso.io.text_table import Cells

Numbers: TypeAlias = pa.Array  # int64 or float64

_USUAL_MARKERS = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "?", "\\N")
MISSING_MARKERS = tuple(dict.fromkeys(marker.lower() for marker in _USUAL_MARKERS))
SPACES = " \t\u00a0\u202f"

_GROUP_MARKS = "' \u00a0\u202f\u2019"
_MINUS_SIGN = "\u2212"
_SAMPLE_CELLS = 8
_INTEGER = re.compile(r"-?\d+")
_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")
_USUAL_MARKER_SET = compute.SetLookupOptions(pa.array(_USUAL_MARKERS))
_NULL = pa.scalar(None, pa.string())


def _build_pattern(decimal_mark: str, group_mark: str) -> str:
    """Return a pattern, for Python and Arrow alike, of the cells that a numeric column may hold."""
    sign = f"[-+{_MINUS_SIGN}]?"
    whole_part = f"[1-9][0-9]{{0,2}}([{group_mark}{_GROUP_MARKS}][0-9]{{3}})+|[0-9]+"
    mantissa = f"({whole_part})([{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    number = f"{sign}(({mantissa})(e{sign}[0-9]+)?|inf|infinity|nan)"
    words = "|".join(map(re.escape, ("true", "false", *MISSING_MARKERS)))
    return f"(?i)^[{SPACES}]*({number}|{words})[{SPACES}]*$"


_PATTERNS = {".": re.compile(_build_pattern(".", ",")), ",": re.compile(_build_pattern(",", "."))}


@dataclass
class NumericColumn:
    """What a column's cells have shown so far.

    `failures` maps a decimal mark to a cell that is not a number under it.
    `ambiguous_cells` are examples that are numbers under both marks, but not the same number.
    """

    name: str
    marks: tuple[str, ...]
    is_integer: bool = True
    has_markers: bool = False
    failures: dict[str, str] = field(default_factory=dict)
    ambiguous_cells: list[str] = field(default_factory=list)

    @property
    def valid_marks(self) -> list[str]:
        """The decimal marks under which every cell so far is a number."""
        return [mark for mark in self.marks if mark not in self.failures]

    def parse_batch(self, cells: Cells) -> dict[str, Numbers]:
        """Return the numbers under each mark that still fits the column."""
        self._inspect_sample(cells)
        marks = self.valid_marks
        if marks and self.is_integer and (integers := _cast_integers(cells)) is not None:
            return dict.fromkeys(marks, integers)
        self.is_integer = False
        readings = {}
        for mark in marks:
            numbers = self._parse_floats(cells, mark)
            if numbers is not None:
                readings[mark] = numbers
        if len(readings) > 1:
            differences = compute.abs(compute.subtract(*readings.values()))
            differing_cells = cells.filter(compute.greater(differences, 0.0))
            comma_cells = differing_cells.filter(compute.match_substring(differing_cells, ","))
            self.ambiguous_cells += differing_cells[:1].to_pylist() + comma_cells[:1].to_pylist()
        return readings

    def _inspect_sample(self, cells: Cells) -> None:
        """Rule out what a few cells can. A cast that fails is slow, since it goes on to the last cell."""
        sample = cells[:_SAMPLE_CELLS].to_pylist()
        self.is_integer = self.is_integer and all(cell and _INTEGER.fullmatch(cell) for cell in sample)
        if self.is_integer:
            return
        self.has_markers |= any(cell in _USUAL_MARKERS for cell in sample)
        for mark in self.valid_marks:
            if invalid_cell := next((cell for cell in sample if cell and not _PATTERNS[mark].match(cell)), None):
                self.failures[mark] = invalid_cell

    def _parse_floats(self, cells: Cells, mark: str) -> Numbers | None:
        """Try the cheapest reading first. Record a failure, and return None, if a cell is not a number."""
        if not self.has_markers and (numbers := _cast_floats(cells, mark)) is not None:
            return numbers
        self.has_markers = True
        present_cells = compute.if_else(compute.is_in(cells, options=_USUAL_MARKER_SET), _NULL, cells)
        numbers = _cast_floats(present_cells, mark)
        if numbers is not None:
            return numbers
        is_valid = compute.match_substring_regex(cells, _PATTERNS[mark].pattern)
        invalid_cells = cells.filter(compute.invert(is_valid))
        if len(invalid_cells):
            self.failures[mark] = invalid_cells[0].as_py()
            return None
        return _cast_floats(_remove_formatting(cells, mark), mark)


def choose_decimal_mark(columns: Iterable[NumericColumn]) -> str | None:
    """Return the only mark that fits the numeric columns, or None if both do."""
    column_by_mark = {column.valid_marks[0]: column for column in columns if len(column.valid_marks) == 1}
    if len(column_by_mark) > 1:
        examples = (
            f"{cell!r} in column {column.name!r}"
            for column in column_by_mark.values()
            for cell in column.failures.values()
        )
        raise WhysoError(f"The file has both decimal commas and decimal points: {' and '.join(examples)}.")
    return next(iter(column_by_mark), None)


def require_unambiguous(columns: Iterable[NumericColumn], implies_point: bool) -> None:
    """Raise if a cell's value depends on a decimal mark that no other cell has settled."""
    for column in columns:
        cells = [cell for cell in column.ambiguous_cells if "," in cell or not implies_point]
        if cells and column.valid_marks:
            raise WhysoError(
                f"Column {column.name!r} holds {cells[0]!r}, whose mark may be a decimal one or group thousands. "
                "Pass --decimal '.' or --decimal ','."
            )


def _cast_integers(cells: Cells) -> Numbers | None:
    text = cells.buffers()[2].to_pybytes()
    has_hexadecimal = b"x" in text or b"X" in text  # which Arrow would accept
    if not cells.null_count and not has_hexadecimal:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    return None


def _cast_floats(cells: Cells, mark: str) -> Numbers | None:
    if mark == ",":  # Arrow casts only decimal points
        validity, offsets, data = cells.buffers()
        swapped_data = pa.py_buffer(data.to_pybytes().translate(_SWAPPED_MARKS))
        cells = pa.StringArray.from_buffers(len(cells), offsets, swapped_data, validity, offset=cells.offset)
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    return None


def _remove_formatting(cells: Cells, mark: str) -> Cells:
    """Return cells that match the mark's pattern as plain numbers."""
    cells = compute.utf8_lower(compute.utf8_trim(cells, SPACES))
    cells = compute.if_else(compute.is_in(cells, pa.array(MISSING_MARKERS)), _NULL, cells)
    for pattern, replacement in ((_MINUS_SIGN, "-"), ("true", "1"), ("false", "0"), (rf"[^-+\w{mark}]", "")):
        cells = compute.replace_substring_regex(cells, pattern, replacement)
    return cells
