"""Decides whether a row in which every cell is empty is data or padding.

pandas writes a row of missing values as `,,,`, and a spreadsheet writes the same for a row that was only formatted.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import WhysoError, format_items
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.header import are_row_names
from whyso.io.text_table import Cells, TextTable

_ROW_NAME_SAMPLE_SIZE = 1000
_NO_ROWS = np.zeros(0, np.intp)


class BlankRowFilter:
    """Reads a table without its padding. `policy` is "keep", "skip", or None to decide from the file."""

    def __init__(self, table: TextTable, expected: ExpectedSchema, policy: str | None) -> None:
        self._table = table
        self._expected = expected
        self._policy = policy
        self._column_names = expected.normalize_names(table.column_names or ())

    def read_batches(self, column_indices: Sequence[int]) -> Iterator[Sequence[Cells]]:
        """Yield the columns at `column_indices`, one batch of data rows at a time."""
        row_offset = 0
        for columns, blank_mask in self._table.read_batches(column_indices):
            if self._policy != "keep" and blank_mask.any():
                row_indices = row_offset + np.arange(len(blank_mask))
                is_padding = blank_mask if self._policy == "skip" else np.isin(row_indices, self._padding_indices)
                columns = [cells.filter(~is_padding) for cells in columns]
            row_offset += len(blank_mask)
            yield columns

    @cached_property
    def _padding_indices(self) -> Ints:
        """The rows that the file shows to be padding. This reads the file again, and raises if it is ambiguous."""
        table = self._table
        blank_mask = np.concatenate([batch.blank_mask for batch in table.read_batches([])])
        blank_indices = np.flatnonzero(blank_mask)
        last_filled_index = np.flatnonzero(~blank_mask).max(initial=-1)
        trailing_indices = blank_indices[blank_indices > last_filled_index]

        # In a sheet, a gap looks like a blank row. It is suspect if it also lacks cells that are not features.
        has_other_columns = 0 < len(self._expected.names or ()) < len(self._column_names)
        suspect_indices = blank_indices if table.is_sheet and has_other_columns else trailing_indices
        if not len(suspect_indices):
            return _NO_ROWS
        if table.has_detached_tail() or any(map(self._identifies_rows, range(len(self._column_names)))):
            return suspect_indices

        # Padding comes in runs. In a single column, one blank row may also be an extra line break.
        is_single_trailing_row = len(suspect_indices) == len(trailing_indices) == 1
        if is_single_trailing_row and table.width > 1:
            return _NO_ROWS
        raise WhysoError(
            f"Every cell is empty in data rows {format_items(suspect_indices + 1)} (counted from 1) of "
            f"{str(table.path)!r}. "
            "These blank rows may be rows of missing values, or a spreadsheet's padding. Delete them, or pass "
            "--blank-rows keep or --blank-rows skip (in Python, blank_rows='keep' or 'skip')."
        )

    def _identifies_rows(self, column_index: int) -> bool:
        """Return whether the column is an id or a row index that only the blank rows lack."""
        expected = self._expected
        name = self._column_names[column_index]
        if expected.find_index(name) is not None:
            return False
        is_declared = name in expected.passthrough_columns or (column_index == 0 and not name)
        may_hold_row_names = column_index == 0 and bool(expected.names)
        if not (is_declared or may_hold_row_names):
            return False
        sample: list[str] = []
        for (cells,), blank_mask in self._table.read_batches([column_index]):
            if cells.null_count > blank_mask.sum():
                return False
            sample = sample or cells.drop_null()[:_ROW_NAME_SAMPLE_SIZE].to_pylist()
        return bool(sample) and (is_declared or are_row_names(sample))
