"""Mixes a row of any table type with background rows."""

from typing import Any

import numpy as np

from whyso.core.arrays import Array, Bools, Ints, transpose_matrix
from whyso.data.mixing.arrays import cast_if_representable, concatenate_cells, mix_numbers, mix_sparse
from whyso.data.mixing.frames import build_frame, mix_frame, mix_pandas
from whyso.data.tables import ArrayTable, ColumnTable, FrameTable, PandasTable, SparseTable, Table
from whyso.data.tables.stack import Stack

_ARROW_FLOAT_DTYPES: dict[str, np.dtype[Any]] = {"float": np.dtype(np.float32), "double": np.dtype(np.float64)}


def mix_rows(row: Table, background: Table, present: Bools, background_indices: Ints) -> Table:
    """Return inputs with the cells of `row` where `present[i]`, and those of row `background_indices[i]` elsewhere.

    `present` has shape (inputs, columns). A dense `row` may also have one row per input.
    """
    if isinstance(row, Stack):
        background_values = cast_if_representable(background.to_matrix(), row.matrix.dtype)
        return Stack(mix_numbers(row.matrix, background_values, present, background_indices), row.structure)
    if isinstance(row, SparseTable):
        return mix_sparse(row, background, present, background_indices, np.arange(row.width))
    if (dtype := _find_common_dtype(row)) is not None:
        row_values = (
            np.asarray(row.native) if isinstance(row, PandasTable) else row.to_matrix().astype(dtype, copy=False)
        )
        background_values = cast_if_representable(background.to_matrix(), dtype)
        return _wrap_matrix(row, mix_numbers(row_values, background_values, present, background_indices))
    if isinstance(row, ArrayTable):
        background_cells = np.column_stack(
            [background.get_column(column).astype(object) for column in range(row.width)]
        )
        return ArrayTable(np.where(present, row.native.astype(object), background_cells[background_indices]), row.names)

    # Each column's cells are selected from the row's cells followed by the background's.
    source_indices = np.where(present, np.arange(len(row))[:, None], background_indices[:, None] + len(row)).T
    if isinstance(row, PandasTable):
        return mix_pandas(row, background, source_indices)
    if isinstance(row, FrameTable):
        return mix_frame(row, background, source_indices)
    arrays = [concatenate_cells(row, background, column)[indices] for column, indices in enumerate(source_indices)]
    return ColumnTable(arrays, row.names)


def _find_common_dtype(row: Table) -> np.dtype[Any] | None:
    """Return the dtype that all columns of `row` share, if its numeric matrix preserves that dtype."""
    if row.non_numeric_columns:
        return None
    if isinstance(row, ArrayTable):
        matrix: Array = row.native
        return matrix.dtype
    dtypes: set[np.dtype[Any] | None]
    if isinstance(row, PandasTable):
        dtypes = {dtype if isinstance(dtype, np.dtype) else None for dtype in set(row.get_dtype_signature())}
    elif isinstance(row, FrameTable):
        # Here and below, integers become float64 in a matrix. With Arrow they do even in one column, if it has a null.
        arrow_types = {column.type for column in row.arrow_columns}
        dtypes = {_ARROW_FLOAT_DTYPES.get(str(arrow_type)) for arrow_type in arrow_types}
    else:
        dtypes = {cells.dtype if cells.dtype.kind == "f" else None for cells in map(row.get_column, range(row.width))}
    return dtypes.pop() if len(dtypes) == 1 else None


def _wrap_matrix(row: Table, matrix: Array) -> Table:
    """Return `matrix` as a table with the type and the column names of `row`."""
    if isinstance(row, ArrayTable):
        return ArrayTable(matrix, row.names)
    if isinstance(row, PandasTable):
        return PandasTable(type(row.native)(matrix, columns=row.native.columns, copy=False), row.names)
    columns = list(transpose_matrix(matrix))
    if not isinstance(row, FrameTable):
        return ColumnTable(columns, row.names)
    import pyarrow as pa

    has_missing = bool(np.isnan(matrix).any())
    arrays = [pa.array(cells, from_pandas=has_missing) for cells in columns]
    return FrameTable(build_frame(row, arrays).to_native(), row.names)
