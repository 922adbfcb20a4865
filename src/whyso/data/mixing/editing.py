"""Builds copies of rows with cells replaced or removed, in the caller's table type."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Bools
from whyso.data.columns import Columns
from whyso.data.mixing.tables import mix_rows
from whyso.data.tables import ArrayTable, ColumnTable, PandasTable, SparseTable, Table, as_column, as_table


def convert_like(template: Table, rows: Table) -> Table:
    """Return `rows` with the table type and the dtypes of `template`."""
    all_absent = np.zeros((len(rows), template.width), bool)
    return mix_rows(template.select_rows(slice(0, 1)), rows, all_absent, np.arange(len(rows)))


def build_constant_row(row: Table, value: Any) -> Table:
    """Return a row as wide as `row` that is filled with `value`, or with each column's entry in a dict or Series.

    For a sparse `row`, 0 and NaN give a row without stored entries. For a number, text columns are missing.
    """
    if hasattr(value, "keys"):
        return Columns.from_table(row).select_from_table(as_table(value), "The constant", "the data")
    if isinstance(row, SparseTable) and (value == 0 or value != value):
        return SparseTable(type(row.native)(row.native.shape, dtype=row.native.dtype), None)
    if row.non_numeric_columns and not isinstance(value, str) and value == value:
        cells = np.full((1, row.width), value, np.float64)
        text_columns = [column for column in row.non_numeric_columns if _has_text(row, column)]
        cells[0, text_columns] = np.nan
        return ArrayTable(cells, None)
    return ArrayTable(np.full((1, row.width), value), None)


def _has_text(table: Table, column: int) -> bool:
    _, categories = table.factorize(column)
    return any(isinstance(category, str) for category in categories)


def mask_cells(rows: Table, present: Bools) -> Table:
    """Return `rows` with the cells outside `present` missing or, in a sparse table, not stored."""
    if not isinstance(rows, SparseTable):
        return mix_rows(rows, build_constant_row(rows, np.nan), present, np.zeros(len(rows), np.intp))
    entries = rows.native.tocoo()
    is_kept = present[entries.row, entries.col]
    coordinates = entries.row[is_kept], entries.col[is_kept]
    return SparseTable(type(rows.native)((entries.data[is_kept], coordinates), entries.shape), None)


def replace_columns(rows: Table, values: Mapping[int, Collection[object]], where: ArrayLike = True) -> Table:
    """Return rows in which each column in `values` cycles through its values.

    A single row is repeated to the length of the longest list. `where`, of shape (rows, len(values)), selects the
    cells that are replaced.
    """
    row_count = max([len(rows), *map(len, values.values())])
    row_indices = np.arange(row_count)
    present = np.ones((row_count, rows.width), bool)
    present[:, list(values)] = np.logical_not(where)
    new_columns = {column: np.resize(as_column(cells), row_count) for column, cells in values.items()}
    if not rows.non_numeric_columns and all(cells.dtype != object for cells in new_columns.values()):
        matrix = np.array(np.broadcast_to(rows.to_matrix(), present.shape), np.float64)
        matrix[:, list(new_columns)] = np.array(list(new_columns.values())).T.reshape(row_count, -1)
        return mix_rows(rows, ArrayTable(matrix, None), present, row_indices)
    arrays = [
        new_columns[column] if column in new_columns else np.resize(rows.get_column(column), row_count)
        for column in range(rows.width)
    ]
    return mix_rows(rows, ColumnTable(arrays, None), present, row_indices)


def replace_cells(rows: Table, changes: Sequence[Mapping[int, object]]) -> Table:
    """Return `rows` with the cells replaced that `changes[i]` maps from column to value for row i."""
    # A row that does not change a column still needs a value of the right type there.
    placeholders = {column: value for row_changes in changes for column, value in row_changes.items()}
    values = {
        column: [row_changes.get(column, placeholder) for row_changes in changes]
        for column, placeholder in placeholders.items()
    }
    is_changed = [[column in row_changes for column in values] for row_changes in changes]
    return replace_columns(rows, values, is_changed)


def split_rows(table: Table) -> list[Any]:
    """Return each row of `table` in the caller's type.

    The index of a pandas frame is overwritten, so `table` must be a result of this package, not the caller's.
    """
    if isinstance(table, PandasTable) and len(table) > 1:
        table.native.index = np.zeros(len(table), np.int64)
    return [table.select_rows(slice(index, index + 1)).native for index in range(len(table))]
