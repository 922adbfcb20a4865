"""Mixes data frames column by column, preserving each column's dtype.

For each column, the row's cells and the background's are concatenated. `source_indices`, of shape (columns, inputs),
then selects each input's cell from them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import WhysoError, format_items
from whyso.data.mixing.arrays import concatenate_cells, get_numeric_cells
from whyso.data.tables import FrameTable, PandasTable, Table
from whyso.data.tables.base import NUMERIC_KINDS

if TYPE_CHECKING:
    import pandas
    import pyarrow as pa


def mix_pandas(row: PandasTable, background: Table, source_indices: Ints) -> PandasTable:
    """Return the mixed inputs as a pandas frame with the column labels of `row`."""
    import pandas

    columns = {
        column: _concatenate_pandas_cells(row, background, column).take(indices)
        for column, indices in enumerate(source_indices)
    }
    for column in row.non_numeric_columns:
        if row.get_series(column).dtype.name == "object":  # pandas would infer another dtype from an object array
            columns[column] = pandas.Series(columns[column], dtype=object)
    frame = type(row.native)(columns, copy=False)
    frame.columns = row.native.columns
    return PandasTable(frame, row.names)


def _concatenate_pandas_cells(row: PandasTable, background: Table, column: int) -> Any:
    """Return a NumPy array or a pandas extension array."""
    import pandas

    row_series = row.get_series(column)
    dtype = row_series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS:
        return concatenate_cells(row, background, column)
    if isinstance(dtype, pandas.SparseDtype) and dtype.kind in "biu":  # `astype` would truncate fractions
        cells = concatenate_cells(row, background, column)
        return pandas.arrays.SparseArray(cells, dtype=dtype) if cells.dtype == dtype.subtype else cells
    if isinstance(dtype, pandas.ArrowDtype):
        arrow_cells = _concatenate_arrow_cells(row_series.array.__arrow_array__(), row, background, column)
        return pandas.arrays.ArrowExtensionArray(arrow_cells)
    if isinstance(dtype, pandas.CategoricalDtype):
        return _concatenate_categorical_cells(row_series, background, column)
    if isinstance(background, PandasTable):
        background_series = background.get_series(column)
    else:
        background_series = pandas.Series(background.get_column(column))
    try:
        return pandas.concat([row_series.astype(dtype), background_series.astype(dtype)]).array
    except (TypeError, ValueError):
        return pandas.concat([row_series, background_series]).array


def _concatenate_categorical_cells(row_series: pandas.Series, background: Table, column: int) -> pandas.Categorical:
    import pandas

    dtype = row_series.dtype
    background_codes, categories = background.factorize(column)
    if new_categories := [category for category in categories if category not in dtype.categories]:
        dtype = row_series.cat.add_categories(new_categories).dtype
    code_mapping = np.array([*map(dtype.categories.get_loc, categories), -1])
    codes = np.concatenate([row_series.array.codes, code_mapping[background_codes]])
    return pandas.Categorical.from_codes(codes, dtype=dtype)


def _concatenate_arrow_cells(row_cells: pa.ChunkedArray, row: Table, background: Table, column: int) -> pa.Array:
    import pyarrow as pa

    from whyso.data.tables.arrow import append_cells

    try:
        cells = (
            background.get_column(column)
            if column in row.non_numeric_columns
            else get_numeric_cells(background, column)
        )
        return append_cells(row_cells, cells)
    except pa.ArrowException as error:
        raise WhysoError(
            f"The background does not fit the type of column {row.format_column_name(column)}: {error}"
        ) from error


def mix_frame(row: FrameTable, background: Table, source_indices: Ints) -> FrameTable:
    """Return the mixed inputs as a frame of the same library as `row`."""
    restores_views = row.frame.implementation.is_pyarrow()  # polars creates views itself
    arrays = []
    for column, indices in enumerate(source_indices):
        row_cells = cells = row.columns_without_views[column]
        # A column that is always present may have any type, even one that cannot be concatenated.
        if indices.max(initial=0) >= len(row):
            cells = _concatenate_arrow_cells(row_cells, row, background, column)
        cells = cells.take(indices)
        if restores_views:
            original_type = row.arrow_columns[column].type
            if cells.type == row_cells.type != original_type:
                cells = cells.cast(original_type)
        arrays.append(cells)
    frame = _restore_enums(build_frame(row, arrays), row)
    return FrameTable(frame.to_native(), row.names)


def _restore_enums(frame: Any, row: FrameTable) -> Any:
    """Cast the Enum columns of `row` back, since Arrow does not distinguish them from polars's Categorical."""
    import narwhals

    enums = (
        {name: dtype for name, dtype in row.frame.schema.items() if dtype == narwhals.Enum}
        if row.non_numeric_columns
        else {}
    )
    try:
        return frame.with_columns(*(frame[name].cast(dtype) for name, dtype in enums.items()))
    except Exception as error:
        raise WhysoError(f"The background does not fit the labels of {format_items(enums)}: {error}") from error


def build_frame(row: FrameTable, arrays: list[pa.Array]) -> Any:
    """Return Arrow `arrays` as a Narwhals frame with the library and the column names of `row`."""
    import narwhals
    import pyarrow as pa

    return narwhals.from_arrow(pa.table(arrays, names=row.names), backend=narwhals.get_native_namespace(row.frame))
