"""One interface to NumPy arrays, data frames and sparse matrices, which preserves the caller's type."""

from whyso.data.tables.alignment import align_rows
from whyso.data.tables.arrays import ArrayTable, ColumnTable, SparseTable, as_column
from whyso.data.tables.base import RowIndexer, Table
from whyso.data.tables.conversion import as_table
from whyso.data.tables.device import DeviceTable
from whyso.data.tables.frames import FrameTable
from whyso.data.tables.pandas_frames import PandasTable

__all__ = [
    "ArrayTable",
    "ColumnTable",
    "DeviceTable",
    "FrameTable",
    "PandasTable",
    "RowIndexer",
    "SparseTable",
    "Table",
    "align_rows",
    "as_column",
    "as_table",
]
