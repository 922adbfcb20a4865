"""The interface that every table implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.errors import WhysoError

if TYPE_CHECKING:
    import pandas

    from whyso.data.columns import Columns

RowIndexer = slice | Ints
Factorization = tuple[Ints, list[Any]]  # each cell's code, which is -1 if missing, and each code's category

NUMERIC_KINDS = "biuf"  # the values of `dtype.kind` for booleans, integers and floats
MAX_EXACT_INTEGER = 2**53  # in a float64
MAX_UNUSED_CATEGORIES = 64  # up to this many, listing them is faster than filtering them out


class Table(ABC):
    """A read-only view of rows and columns.

    Attributes
    ----------
    native : object
        The data in the caller's type, which is what a model receives.
    names : tuple of str or None
        The column names, if there are any.
    width : int
        The number of columns.
    matched_columns : Columns or None
        The model's columns, once a table without names has been matched to them by position.
    """

    matched_columns: Columns | None = None

    def __init__(self, native: Any, names: tuple[str, ...] | None) -> None:
        self.native = native
        self.names = names
        self._row_count, self.width = map(int, native.shape)

    def __len__(self) -> int:
        return self._row_count

    @property
    def row_labels(self) -> pandas.Index | None:
        """The pandas index, if the table has one."""
        return None

    @property
    def alternative_names(self) -> tuple[str, ...] | None:
        """Another spelling of the column labels, which a model fitted on this table may have recorded."""
        return None

    @property
    def non_numeric_columns(self) -> Sequence[int]:
        """The indices of the columns whose dtype is not numeric: text, categories, objects and dates."""
        return ()

    def format_column_name(self, column: int) -> str:
        """Return the quoted name of `column`, or its index, for an error message."""
        return repr(self.names[column]) if self.names else str(column)

    def select_rows(self, rows: RowIndexer) -> Table:
        """Return a table of the selected `rows`."""
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return type(self)(self._select_native_rows(rows), self.names)

    def select_columns(self, columns: Ints | None) -> Table:
        """Return a table of the selected `columns`, in that order. None selects all columns."""
        if columns is None:
            return self
        return type(self)(self._select_native_columns(columns), self._select_names(columns))

    def _select_native_rows(self, rows: RowIndexer) -> Any:
        """Return the first constructor argument for a table of `rows`."""
        return self.native[rows]

    def _select_native_columns(self, columns: Ints) -> Any:
        """Return the first constructor argument for a table of `columns`."""
        return self.native[:, columns]

    def _select_names(self, columns: Ints) -> tuple[str, ...] | None:
        return self.names and tuple(self.names[column] for column in columns)

    @abstractmethod
    def get_column(self, column: int) -> Array:
        """Return the cells of `column`. Missing cells are NaN or None."""

    @abstractmethod
    def _to_numeric_matrix(self) -> Array:
        """Return the table as a matrix. Every column must have a numeric dtype."""

    def factorize(self, column: int) -> Factorization:
        """Return each cell's index among the distinct values of `column` (-1 if missing), and those values."""
        cells = self.get_column(column)
        if cells.dtype.kind in NUMERIC_KINDS:
            categories, codes = np.unique(cells, return_inverse=True)
            is_present = cells == cells
            return np.where(is_present, codes, -1), categories[categories == categories].tolist()
        category_codes: dict[Hashable, int] = {}
        keys = (cell if cell.__hash__ else str(cell) for cell in cells)  # lists and dicts are compared as text
        cell_codes = [
            -1 if key is None or key != key else category_codes.setdefault(key, len(category_codes)) for key in keys
        ]
        return np.array(cell_codes, np.intp), list(category_codes)

    def dictionary_encode(self, column: int) -> Factorization:
        """Return the same as `factorize`, but possibly with unused categories, which is faster for categoricals."""
        return self.factorize(column)

    def to_matrix(self) -> Array:
        """Return the table as a numeric matrix, with NaN for missing cells. It may share the caller's memory."""
        if not self.non_numeric_columns:
            return self._to_numeric_matrix()
        matrix = np.empty((len(self), self.width), order="F")
        numeric_columns = np.setdiff1d(np.arange(self.width), self.non_numeric_columns)
        if len(numeric_columns):
            matrix[:, numeric_columns] = self.select_columns(numeric_columns)._to_numeric_matrix()
        for column in self.non_numeric_columns:
            matrix[:, column] = self.get_numeric_column(column)
        return matrix

    def get_numeric_column(self, column: int) -> Floats:
        """Return `column` as float64, with NaN for missing cells. Raise if a cell is not a number."""
        if column not in self.non_numeric_columns:
            return self.get_column(column).astype(np.float64, copy=False)
        codes, categories = self.factorize(column)
        if invalid_values := [category for category in categories if not _is_number(category)]:
            # In a file, one word makes a whole column text. The error should name that word.
            value = min(invalid_values, key=_looks_numeric)
            description = (
                f"the text {str(value)!r}" if isinstance(value, str) else f"the {type(value).__name__} {value}"
            )
            raise WhysoError(f"Column {self.format_column_name(column)} must hold numbers, but it holds {description}.")
        return np.array([*categories, np.nan], np.float64)[codes]

    def export_column(self, column: int, rows: RowIndexer = slice(None)) -> Any:
        """Return the `rows` of `column` for writing to a file, as a NumPy array or a type-preserving Arrow array."""
        return self.get_column(column)[rows]

    def get_numeric_dtype(self, column: int) -> np.dtype[Any]:
        """Return the dtype that the values of a numeric `column` must fit."""
        dtype = self.get_column(column).dtype
        return dtype if dtype.kind in NUMERIC_KINDS else np.dtype(np.float64)

    def get_dtype_signature(self) -> Hashable:
        """Return a value that is equal for tables whose columns have the same dtypes."""
        return tuple(self.get_column(column).dtype for column in range(self.width))

    def get_row(self, index: int) -> list[Any]:
        """Return the cells of the row at `index`, as Python objects."""
        if not self.non_numeric_columns:
            return list(self._cached_matrix[index].tolist())
        return [cells[index : index + 1].tolist()[0] for cells in self._cached_columns]

    @cached_property
    def _cached_matrix(self) -> Array:
        return self._to_numeric_matrix()

    @cached_property
    def _cached_columns(self) -> list[Array]:
        return [self.get_column(column) for column in range(self.width)]

    def compute_row_keys(self) -> list[bytes]:
        """Return bytes that identify each row's contents, independently of the table's type."""
        if not self.non_numeric_columns:
            matrix = np.ascontiguousarray(self._to_numeric_matrix(), np.float64)
            row_dtype = f"V{matrix.itemsize * self.width}"
            return list(matrix.view(row_dtype).ravel().tolist())
        columns = (map(_normalize_cell, self.get_column(column).tolist()) for column in range(self.width))
        return [repr(row).encode() for row in zip(*columns)]


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str | bytes | np.datetime64 | np.timedelta64)


def _looks_numeric(value: object) -> bool:
    return str(value).lstrip("+-").replace(".", "").replace(",", "").isdigit()


def _normalize_cell(cell: object) -> object:
    """Return a value that does not depend on whether a missing cell has promoted the column to float."""
    if isinstance(cell, float):
        if cell != cell:
            return None
        return int(cell) if cell.is_integer() else cell
    return int(cell) if isinstance(cell, bool) else cell
