"""Tables that are backed by NumPy arrays or a SciPy sparse matrix."""

from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.data.tables.base import NUMERIC_KINDS, RowIndexer, Table


class ArrayTable(Table):
    """A two-dimensional NumPy array."""

    @property
    def non_numeric_columns(self) -> Sequence[int]:
        """All columns if the array's dtype is not numeric, and otherwise none."""
        return () if self.native.dtype.kind in NUMERIC_KINDS else range(self.width)

    def get_dtype_signature(self) -> Hashable:
        """Return the array's dtype."""
        dtype: np.dtype[Any] = self.native.dtype
        return dtype

    def get_column(self, column: int) -> Array:
        """Return a view of `column`."""
        return np.asarray(self.native[:, column])

    def _to_numeric_matrix(self) -> Array:
        return np.asarray(self.native)


class SparseTable(Table):
    """A SciPy matrix in canonical CSR format."""

    def _select_native_rows(self, rows: RowIndexer) -> Any:
        matrix = self.native
        if not isinstance(rows, slice):
            return matrix[rows]
        row_range = range(len(self))[rows]
        if not row_range or row_range.step != 1:
            return matrix[rows]
        # SciPy's slicing is slower, because it tests the column of every entry.
        offsets = matrix.indptr[row_range.start : row_range.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        csr_arrays = matrix.data[entries], matrix.indices[entries], offsets - offsets[0]
        return type(matrix)(csr_arrays, (len(row_range), self.width))

    def get_column(self, column: int) -> Array:
        """Return `column` as a dense array."""
        return np.asarray(self.native[:, [column]].toarray()[:, 0])

    def _to_numeric_matrix(self) -> Array:
        return np.asarray(self.native.toarray())

    def compute_row_keys(self) -> list[bytes]:
        """Return the bytes of each row's stored column indices and values."""
        columns = self.native.indices.astype(np.int64)
        values = self.native.data.astype(np.float64)
        return [
            columns[start:stop].tobytes() + values[start:stop].tobytes() for start, stop in pairwise(self.native.indptr)
        ]

    def to_nan_filled_matrix(self) -> Floats:
        """Return the table as a dense matrix, with NaN where no entry is stored."""
        entries = self.native.tocoo()
        matrix = np.full(entries.shape, np.nan)
        matrix[entries.row, entries.col] = entries.data
        return matrix


class ColumnTable(Table):
    """One NumPy array per column, for data that whyso has read or built."""

    def __init__(self, arrays: Sequence[Array], names: tuple[str, ...] | None) -> None:
        self.arrays = arrays
        self.names = names
        self._row_count = len(arrays[0])
        self.width = len(arrays)

    @cached_property
    def native(self) -> Any:
        """A pandas frame if the columns have names and pandas is installed, and otherwise an array."""
        if not self.names or not find_spec("pandas"):
            return np.column_stack(self.arrays)
        import pandas

        has_one_numeric_dtype = not self.non_numeric_columns and len({cells.dtype for cells in self.arrays}) == 1
        if has_one_numeric_dtype:  # a frame with a single block is much faster to build
            return pandas.DataFrame(np.array(self.arrays).T, columns=self.names, copy=False)
        # scikit-learn treats NaN as a missing category, but not None.
        columns = (
            np.where(pandas.isna(cells), np.nan, cells) if cells.dtype == object else cells for cells in self.arrays
        )
        return pandas.DataFrame(dict(zip(self.names, columns)))

    @cached_property
    def non_numeric_columns(self) -> Sequence[int]:
        """The indices of the arrays whose dtype is not numeric."""
        return [column for column, cells in enumerate(self.arrays) if cells.dtype.kind not in NUMERIC_KINDS]

    def _select_native_rows(self, rows: RowIndexer) -> list[Array]:
        return [cells[rows] for cells in self.arrays]

    def _select_native_columns(self, columns: Ints) -> list[Array]:
        return [self.arrays[column] for column in columns]

    def get_column(self, column: int) -> Array:
        """Return the array of `column`, without copying it."""
        return self.arrays[column]

    def _to_numeric_matrix(self) -> Array:
        return np.array(self.arrays, np.float64).T

    def to_matrix(self) -> Array:
        """Return the table as a new float64 matrix, with NaN for missing cells."""
        arrays = list(self.arrays)
        for column in self.non_numeric_columns:
            arrays[column] = self.get_numeric_column(column)
        return np.array(arrays, np.float64).T


def as_column(values: Array | Collection[object]) -> Array:
    """Return `values` as float64, with NaN for None, if they are all numbers, and otherwise as objects.

    An array is returned unchanged.
    """
    if isinstance(values, np.ndarray):
        return values
    is_numeric = all(value is None or isinstance(value, int | float | np.number) for value in values)
    return np.array(values, np.float64) if is_numeric else np.fromiter(values, object, len(values))
