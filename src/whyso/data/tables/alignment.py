"""Matches a per-row argument to a table's rows, and a column of only missing values to its background's type."""

import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.errors import WhysoError, format_items
from whyso.core.formatting import is_missing
from whyso.data.tables.base import Table
from whyso.data.tables.pandas_frames import PandasTable
from whyso.data.tables.records import RecordTable

Values = TypeVar("Values")


def get_row_labels(data: object) -> Any:
    """Return the pandas index of a table, a Series or a frame, or None if it has none."""
    if isinstance(data, Table):
        return data.row_labels
    pandas = sys.modules.get("pandas")
    return data.index if pandas and isinstance(data, pandas.Series | pandas.DataFrame) else None


def align_rows(values: Values, rows: object, argument_name: str) -> Values:
    """Return `values` in the order of `rows`, matched by pandas index where both have one.

    Indexes that cannot be matched are an error, unless one is the default 0, 1, 2, ..., which labels nothing.
    """
    value_labels = get_row_labels(values)
    row_labels = get_row_labels(rows)
    if value_labels is None or row_labels is None or value_labels.equals(row_labels):
        return values
    # With another length, a default index of `rows` may have been reset after a selection.
    if _is_default_index(row_labels) and len(value_labels) != len(row_labels):
        return values
    is_comparable = value_labels.is_unique and value_labels.nlevels == row_labels.nlevels
    indices = value_labels.get_indexer(row_labels) if is_comparable else np.full(len(row_labels), -1)
    if (indices >= 0).all():
        reordered: Values = _select_rows(values, indices)
        return reordered
    if _is_default_index(value_labels) or _is_default_index(row_labels):
        return values
    cause = f"lacks {format_items(row_labels[indices < 0])}" if value_labels.is_unique else "has repeated labels"
    raise WhysoError(
        f"The index of {argument_name} cannot be matched to the index of the rows: it {cause}. "
        "To match by position, pass an array."
    )


def _select_rows(data: Any, indices: Ints) -> Any:
    return data.select_rows(indices) if isinstance(data, Table) else data.iloc[indices]


def find_row_indices(labels: Any, rows: object) -> Any:
    """Return the indices in `rows` of the labels in a pandas Index. Any other selection is returned unchanged."""
    row_labels = get_row_labels(rows)
    if row_labels is None or not isinstance(labels, sys.modules["pandas"].Index) or labels.dtype.kind == "b":
        return labels
    if missing_labels := labels[~labels.isin(row_labels)].tolist():
        raise WhysoError(
            f"The index of the rows lacks {format_items(missing_labels)}. To select by position, pass an array."
        )
    return row_labels.get_indexer_for(labels if row_labels.is_unique else labels.unique())


def _is_default_index(labels: Any) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def cast_missing_columns(table: Table, columns: Iterable[int], is_categorical: Callable[[int], bool]) -> Table:
    """Cast each of `columns` that has only missing values to object if `is_categorical(column)`, and else to float.

    Such a column has no meaningful dtype: pandas infers object from None, and float64 from NaN.
    """
    if not isinstance(table, PandasTable | RecordTable):
        return table
    missing_columns = [column for column in columns if _has_only_missing_cells(table, column)]
    dtypes = {column: object if is_categorical(column) else float for column in missing_columns}
    if not dtypes:
        return table
    if isinstance(table, RecordTable) and (object not in dtypes.values() or not find_spec("pandas")):
        arrays = list(table.arrays)
        for column, dtype in dtypes.items():
            arrays[column] = np.array([np.nan] * len(table), dtype)
        return RecordTable(arrays, table.names)
    import pandas

    frame = table.native.copy(deep=False)
    for column, dtype in dtypes.items():
        cells = frame.iloc[:, column].to_numpy(object) if dtype is object else np.nan
        frame.isetitem(column, pandas.Series(cells, frame.index, dtype))
    return PandasTable(frame, table.names)


def _has_only_missing_cells(table: Table, column: int) -> bool:
    if isinstance(table, PandasTable):
        series = table.get_series(column)
        return isinstance(series.dtype, np.dtype) and len(series) > 0 and bool(series.isna().all())
    cells = table.get_column(column)
    return len(cells) > 0 and is_missing(cells[0]) and all(map(is_missing, cells[1:]))
