"""A pandas data frame as a table."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import require_names
from whyso.data.tables.base import (
    MAX_EXACT_INTEGER,
    MAX_UNUSED_CATEGORIES,
    NUMERIC_KINDS,
    Factorization,
    RowIndexer,
    Table,
)

if TYPE_CHECKING:
    import pandas

_MAX_CACHED_SERIES = 256


class _DtypeSummary(NamedTuple):
    non_numeric_columns: list[int]
    has_only_numpy_dtypes: bool


class PandasTable(Table):
    """A pandas frame, which is read directly: Narwhals would triple the time of a one-row call."""

    @classmethod
    def from_frame(cls, frame: pandas.DataFrame, argument_name: str) -> PandasTable:
        """Return the table of `frame`. The default column labels 0, 1, 2, ... do not count as names."""
        labels = frame.columns.tolist()
        has_default_labels = labels == list(range(len(labels)))
        return cls(frame, None if has_default_labels else require_names(argument_name, labels))

    @property
    def row_labels(self) -> pandas.Index:
        """The frame's index."""
        return self.native.index

    @property
    def alternative_names(self) -> tuple[str, ...] | None:
        """The default labels as text, or the levels of a MultiIndex joined by spaces as XGBoost joins them."""
        if self.names is None:
            return tuple(map(str, self.native.columns))
        if not self.names or not self.names[0].startswith("("):
            return None
        labels = self.native.columns
        return tuple(" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels)

    @property
    def non_numeric_columns(self) -> Sequence[int]:
        """The indices of the columns whose dtype is not numeric."""
        return self._dtype_summary.non_numeric_columns

    @cached_property
    def _dtypes(self) -> Array:
        dtypes: Array = self.native.dtypes.values
        return dtypes

    @cached_property
    def _dtype_summary(self) -> _DtypeSummary:
        distinct_dtypes = {id(dtype): dtype for dtype in self._dtypes}.values()  # categorical dtypes hash slowly
        has_only_numpy_dtypes = all(isinstance(dtype, np.dtype) for dtype in distinct_dtypes)
        if all(dtype.kind in NUMERIC_KINDS for dtype in distinct_dtypes):
            return _DtypeSummary([], has_only_numpy_dtypes)
        non_numeric_columns = [column for column, dtype in enumerate(self._dtypes) if dtype.kind not in NUMERIC_KINDS]
        return _DtypeSummary(non_numeric_columns, has_only_numpy_dtypes)

    def select_rows(self, rows: RowIndexer) -> Table:
        """Return a table of the selected `rows`, which shares this table's cached dtypes."""
        selection = super().select_rows(rows)
        assert isinstance(selection, PandasTable)
        selection._dtypes = self._dtypes
        selection._dtype_summary = self._dtype_summary
        return selection

    def _select_native_rows(self, rows: RowIndexer) -> pandas.DataFrame:
        return self.native.iloc[rows]

    def _select_native_columns(self, columns: Ints) -> pandas.DataFrame:
        return self.native.iloc[:, columns]

    @cached_property
    def _all_series(self) -> list[pandas.Series]:
        # `items` takes a third of the time of `iloc` per column.
        return [series for _, series in self.native.items()]

    def get_series(self, column: int) -> pandas.Series:
        """Return `column` as a pandas Series."""
        return self._all_series[column] if self.width <= _MAX_CACHED_SERIES else self.native.iloc[:, column]

    def get_column(self, column: int) -> Array:
        """Return `column` as numbers where that is exact, and otherwise as objects."""
        series = self.get_series(column)
        dtype = series.dtype
        if dtype.kind in NUMERIC_KINDS:
            if isinstance(dtype, np.dtype):
                return np.asarray(series.values)
            if not series.hasnans:
                return np.asarray(series.to_numpy(self.get_numeric_dtype(column)))
            floats = np.asarray(series.to_numpy(np.float64, na_value=np.nan))
            if dtype.kind == "f" or not (np.abs(floats) >= MAX_EXACT_INTEGER).any():
                return floats
        return np.asarray(series.astype(object).to_numpy(na_value=None))

    def _to_numeric_matrix(self) -> Array:
        if self._dtype_summary.has_only_numpy_dtypes:
            return np.asarray(self.native.to_numpy(np.float64))
        return np.asarray(self.native.to_numpy(np.float64, na_value=np.nan))

    def get_numeric_dtype(self, column: int) -> np.dtype[Any]:
        """Return the NumPy dtype that underlies a numeric `column`."""
        dtype = self._dtypes[column]
        if not isinstance(dtype, np.dtype):
            dtype = dtype.subtype if _is_sparse(dtype) else getattr(dtype, "numpy_dtype", dtype)
        is_numeric = isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS
        return np.dtype(dtype if is_numeric else np.float64)

    def get_dtype_signature(self) -> tuple[Hashable, ...]:
        """Return the dtype of each column."""
        return tuple(self._dtypes)

    def get_row(self, index: int) -> list[Any]:
        """Return the cells of the row at `index`, as Python objects."""
        if self.non_numeric_columns and len(self) == 1:  # faster than converting each column
            return list(self.native.to_numpy(object, na_value=None)[0])
        return super().get_row(index)

    def export_column(self, column: int, rows: RowIndexer = slice(None)) -> Any:
        """Return the `rows` of `column` as an Arrow array, or as a NumPy array for object and sparse dtypes."""
        series = self.native.iloc[rows, column]
        if series.dtype.kind == "O" or _is_sparse(series.dtype):
            return super().export_column(column, rows)
        import pyarrow

        return pyarrow.array(series)

    def dictionary_encode(self, column: int) -> Factorization:
        """Return the stored codes and categories of `column` if it has any, and otherwise `factorize` it."""
        dtype = self._dtypes[column]
        if getattr(dtype, "storage", None) == "pyarrow" and dtype.kind in "OU":
            from whyso.data.tables.arrow import factorize_column

            arrow_column = self.get_series(column).array.__arrow_array__()
            return factorize_column(arrow_column, allow_unused=True) or self.factorize(column)
        if dtype.name != "category" or len(dtype.categories) > len(self) + MAX_UNUSED_CATEGORIES:
            return self.factorize(column)
        return self.get_series(column).array.codes, dtype.categories.tolist()

    def factorize(self, column: int) -> Factorization:
        """Return the codes and the distinct values of `column`, in order of appearance."""
        series = self.get_series(column)
        if len(self) == 1 and self._dtypes[column].name == "category":  # takes a third of the time
            if series.array.codes[0] < 0:
                return np.array([-1]), []
            return np.array([0]), series.array.tolist()
        try:
            codes, categories = series.factorize()
        except (TypeError, NotImplementedError):  # the cells are lists or dicts
            return super().factorize(column)
        return codes, categories.tolist()


def _is_sparse(dtype: object) -> bool:
    import pandas

    return isinstance(dtype, pandas.SparseDtype)
