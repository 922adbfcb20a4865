"""Mixes dense matrices, sparse matrices and single columns."""

from typing import Any

import numpy as np

from whyso.core.arrays import Array, Bools, Ints
from whyso.data.tables import SparseTable, Table
from whyso.data.tables.base import NUMERIC_KINDS

_MAX_INTEGER_BYTES = 8


def cast_if_representable(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return `values` in `dtype` if that is a float type or holds them exactly, and otherwise unchanged."""
    with np.errstate(invalid="ignore"):
        cast_values = values.astype(dtype, copy=False)
    return cast_values if dtype.kind == "f" or np.array_equal(cast_values, values) else values


def mix_numbers(row_values: Array, background_values: Array, present: Bools, background_indices: Ints) -> Array:
    """Return `np.where(present, row_values, background_values[background_indices])`.

    It computes `row ^ ((row ^ background) & absent)` on the bits, which avoids an unpredictable branch per cell.
    """
    dtype = np.result_type(row_values, background_values)
    if dtype.itemsize > _MAX_INTEGER_BYTES:
        return np.where(present, row_values, background_values[background_indices])
    integer_dtype = f"i{dtype.itemsize}"
    row_bits = np.ascontiguousarray(row_values, dtype).view(integer_dtype)
    background_bits = np.ascontiguousarray(background_values, dtype).view(integer_dtype)
    if len(row_bits) == 1 and len(background_bits) < len(background_indices):
        bits = (background_bits ^ row_bits).take(background_indices, axis=0)
    else:
        bits = background_bits.take(background_indices, axis=0) ^ row_bits
    bits &= present.view(np.int8) - np.int8(1)  # all ones where absent
    bits ^= row_bits
    return np.asarray(bits.view(dtype))


def mix_sparse(
    row: SparseTable, background: Table, present: Bools, background_indices: Ints, column_to_player: Ints
) -> SparseTable:
    """Return the inputs in which column c of input i is present if `present[i, column_to_player[c]]`.

    Explicitly stored zeros stay stored.
    """
    from scipy import sparse

    row_matrix = row.native
    inputs, row_entries = np.nonzero(present[:, column_to_player[row_matrix.indices]])

    is_sparse = isinstance(background, SparseTable)
    background_matrix = background.native if is_sparse else sparse.csr_array(background.to_matrix())
    entries = background_matrix[background_indices].tocoo()
    is_absent = ~present[entries.row, column_to_player[entries.col]]
    background_values = cast_if_representable(entries.data[is_absent], row_matrix.dtype)

    index_dtype = row_matrix.indices.dtype
    values = np.concatenate([row_matrix.data[row_entries], background_values])
    row_indices = np.concatenate([inputs, entries.row[is_absent]]).astype(index_dtype)
    column_indices = np.concatenate([row_matrix.indices[row_entries], entries.col[is_absent]]).astype(index_dtype)
    matrix = type(row_matrix)((values, (row_indices, column_indices)), shape=entries.shape)
    return SparseTable(matrix, row.names)


def concatenate_cells(row: Table, background: Table, column: int) -> Array:
    """Return the cells of `column` in `row`, followed by those in `background`."""
    row_cells = row.get_column(column)
    if row_cells.dtype.kind not in NUMERIC_KINDS:
        return np.concatenate([row_cells, background.get_column(column)])
    background_cells = cast_if_representable(get_numeric_cells(background, column), row_cells.dtype)
    return np.concatenate([row_cells, background_cells])


def get_numeric_cells(table: Table, column: int) -> Array:
    """Return `column` in its numeric dtype, or as float64 if it has another dtype."""
    cells = table.get_column(column)
    return cells if cells.dtype.kind in NUMERIC_KINDS else table.get_numeric_column(column)
