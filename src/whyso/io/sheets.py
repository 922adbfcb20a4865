"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, CellErrorType

from whyso.core.errors import WhysoError
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.header import MAX_HEADER_ROWS, Row, find_header, find_named_row
from whyso.io.text_table import Batch, Cells, TextFormat, TextTable

_SAMPLE_ROWS = 2 * MAX_HEADER_ROWS
_MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class _Sheet:
    """The used range of a sheet. `row_offset` is the number of empty rows above it."""

    name: str
    rows: Sequence[Sequence[object]]
    row_offset: int

    def format_sample(self) -> list[Row]:
        """Return the first rows as text."""
        return [list(map(_format_cell, row)) for row in self.rows[:_SAMPLE_ROWS]]


def open_sheet(path: Path, expected: ExpectedSchema, text_format: TextFormat) -> TextTable:
    """Open the workbook's only sheet, or else the only one that has the model's columns."""
    sheet = _select_sheet(path, expected)
    column_names, data_start = find_header(sheet.format_sample(), expected, text_format.header)
    data_rows = sheet.rows[data_start:]
    blank_mask = np.array([all(cell == "" for cell in row) for row in data_rows], bool)

    def read_column(column_index: int) -> Cells:
        cells: list[str | None] = []
        for row_number, row in enumerate(data_rows, sheet.row_offset + data_start + 1):
            cell = row[column_index]
            if not isinstance(cell, CellError):
                cells.append(_format_cell(cell) or None)
            elif cell.type == CellErrorType.NA:
                cells.append(None)
            else:
                column_name = column_names[column_index] if column_names else column_index
                raise WhysoError(
                    f"Column {column_name!r} holds the error {cell.value} in row {row_number} of sheet {sheet.name!r} "
                    f"in {str(path)!r}. Correct the formula, or clear the cell if the value is missing."
                )
        return pa.array(cells, pa.string())

    def read_batches(column_indices: Sequence[int]) -> Iterator[Batch]:
        yield Batch(list(map(read_column, column_indices)), blank_mask)

    return TextTable(path, column_names, len(sheet.rows[0]), read_batches, is_sheet=True)


def _select_sheet(path: Path, expected: ExpectedSchema) -> _Sheet:
    sheets = _read_sheets(path)
    candidates = [sheet for sheet in sheets if _has_all_names(sheet, expected)] or sheets
    if not candidates:
        raise WhysoError(f"The file {str(path)!r} is empty.")
    if len(candidates) > 1:
        sheet_names = ", ".join(sheet.name for sheet in candidates)
        raise WhysoError(f"{str(path)!r} has several sheets, {sheet_names}. Save the one to explain by itself.")
    return candidates[0]


def _read_sheets(path: Path) -> list[_Sheet]:
    """Return the sheets that are not empty."""
    sheets = []
    try:
        workbook = CalamineWorkbook.from_path(str(path))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(preserve_errors=True)
            if rows and sheet.start:
                sheets.append(_Sheet(name, rows, sheet.start[0]))
    except CalamineError as error:
        raise OSError(str(error)) from error
    return sheets


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _MAX_EXACT_INTEGER:
        return str(int(cell))
    return cell.value if isinstance(cell, CellError) else str(cell)


def _has_all_names(sheet: _Sheet, expected: ExpectedSchema) -> bool:
    _, name_count = find_named_row(sheet.format_sample(), expected)
    return 0 < name_count == len(expected.names or ())
