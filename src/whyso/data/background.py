"""The weighted rows whose values replace absent columns."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.errors import WhysoError
from whyso.data.columns import Columns
from whyso.data.tables import ColumnTable, SparseTable, Table, align_rows, as_table
from whyso.data.tables.stack import as_stack_or_table

_MAX_UNFILTERED_ROWS = 1024  # up to this size, selecting the drawn rows costs more than it saves


class Background:
    """A `table` of rows and their `weights`, which default to 1. `is_weighted` is whether the caller passed weights."""

    _first_row: Table | None = None

    def __init__(self, data: object, weights: ArrayLike | None = None) -> None:
        self.table = as_stack_or_table(data, "The background")
        self._set_weights(len(self.table), align_rows(weights, self.table, "weights"))

    def _set_weights(self, row_count: int, weights: ArrayLike | None) -> None:
        if not row_count or not self.table.width:
            raise WhysoError("The background is empty. It needs at least one row.")
        self.is_weighted = weights is not None
        self.weights = np.ones(row_count) if weights is None else _convert_weights(weights, row_count)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def first_row(self) -> Table:
        """A table of the first row."""
        if self._first_row is None:
            self._first_row, _ = next(self.iterate_chunks(1))
        return self._first_row

    def iterate_tables(self) -> Iterable[Table]:
        """Return the consecutive tables that hold all rows."""
        return [self.table]

    def select_columns(self, columns: Ints) -> Self:
        """Return a copy with only `columns`, in that order."""
        selection = copy(self)
        selection.table = self.table.select_columns(columns)
        selection._first_row = None
        return selection

    def iterate_chunks(self, max_rows: int) -> Iterator[tuple[Table, Floats]]:
        """Yield all rows and their weights, in tables of at most `max_rows` rows."""
        offset = 0
        for table in self.iterate_tables():
            table_weights = self.weights[offset:]
            for rows in split_range(len(table), max_rows):
                yield table.select_rows(rows), table_weights[rows]
            offset += len(table)

    def fetch_rows(self, rows: Ints) -> tuple[Table, Ints]:
        """Return a table that contains `rows`, and their indices in that table."""
        if len(self) <= _MAX_UNFILTERED_ROWS:
            return self.table, rows
        unique_rows, indices = np.unique(rows, return_inverse=True)
        return self.table.select_rows(unique_rows), indices


class StreamedBackground(Background):
    """A background that is never fully in memory. Each call of `source` yields all chunks; `table` is the first."""

    def __init__(self, source: Callable[[], Iterable[object]], weights: ArrayLike | None = None) -> None:
        self.source = source
        first_chunk = next(iter(source()), np.zeros((0, 0)))
        self.table = as_table(first_chunk, "The background")
        self.weights = np.zeros(0)  # the length is unknown during the first pass
        row_count = sum(map(len, self.iterate_tables()))
        self._set_weights(row_count, weights)

    def iterate_tables(self) -> Iterator[Table]:
        """Yield the chunks, with the columns of the first. Raise if the number of rows has changed."""
        columns = Columns.from_table(self.table)
        row_count = 0
        for chunk in self.source():
            table = columns.select_from_table(as_table(chunk, "The background"), "A chunk", "the first chunk")
            row_count += len(table)
            if 0 < len(self) < row_count:
                break
            yield table
        if len(self) not in (0, row_count) or not row_count:
            raise WhysoError("The streamed background is empty, or changed between two passes.")

    def fetch_rows(self, rows: Ints) -> tuple[Table, Ints]:
        """Read `rows` in one pass. Return a table that contains them, and their indices in that table."""
        unique_rows, indices = np.unique(rows, return_inverse=True)
        selections = []
        offset = 0
        for table in self.iterate_tables():
            start, stop = np.searchsorted(unique_rows, [offset, offset + len(table)])
            if stop > start:
                selections.append(table.select_rows(unique_rows[start:stop] - offset))
            offset += len(table)
            if stop == len(unique_rows):
                break
        return self._concatenate_tables(selections), indices

    def _concatenate_tables(self, tables: list[Table]) -> Table:
        if isinstance(self.table, SparseTable):
            from scipy import sparse

            return as_table(sparse.vstack([table.native for table in tables]))
        columns = [np.concatenate([table.get_column(column) for table in tables]) for column in range(self.table.width)]
        return ColumnTable(columns, self.table.names)


def _convert_weights(weights: ArrayLike, row_count: int) -> Floats:
    column = as_table(np.reshape(weights, (-1, 1)), "weights")
    values = column.to_matrix()[:, 0].astype(np.float64)
    is_valid = len(values) == row_count and np.isfinite(values).all() and values.min() >= 0 and values.sum() > 0
    if not is_valid:
        raise WhysoError(f"weights must be {row_count} finite numbers, none negative and not all zero.")
    return values
