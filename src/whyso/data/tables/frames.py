"""A polars frame, an Arrow table or any other eager frame that Narwhals supports, as a table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from whyso.core.arrays import Array, Ints
from whyso.core.errors import WhysoError
from whyso.data.tables.base import Factorization, RowIndexer, Table

if TYPE_CHECKING:
    import pyarrow as pa


class FrameTable(Table):
    """A frame whose rows and columns are selected through Narwhals, and whose cells are read through Arrow."""

    _arrow_columns: list[pa.ChunkedArray] | None = None

    @cached_property
    def frame(self) -> Any:
        """The Narwhals view of the frame."""
        import narwhals

        return narwhals.from_native(self.native, eager_only=True)

    @property
    def arrow_columns(self) -> list[pa.ChunkedArray]:
        """The columns as Arrow arrays, which are converted on first access."""
        if self._arrow_columns is None:
            self._arrow_columns = self._convert_to_arrow()
        return self._arrow_columns

    def _convert_to_arrow(self) -> list[pa.ChunkedArray]:
        import pyarrow as pa

        try:
            # The `to_arrow` method of polars would copy all text.
            table = pa.table(self.native) if self.frame.implementation.is_polars() else self.frame.to_arrow()
        except pa.ArrowInvalid as error:
            raise WhysoError(f"A column has a type that Arrow lacks, such as Int128. Cast it. ({error})") from error
        return list(table.columns)

    @cached_property
    def columns_without_views(self) -> list[pa.ChunkedArray]:
        """`arrow_columns` with view types cast, so that they support `take` and concatenation."""
        from whyso.data.tables.arrow import remove_view_types

        return [remove_view_types(column) for column in self.arrow_columns]

    @cached_property
    def non_numeric_columns(self) -> Sequence[int]:
        """The indices of the columns whose Arrow type is not numeric."""
        from whyso.data.tables.arrow import is_numeric_type

        return [index for index, column in enumerate(self.arrow_columns) if not is_numeric_type(column.type)]

    def select_rows(self, rows: RowIndexer) -> Table:
        """Return a table of the selected `rows`. A slice shares the Arrow columns that are already converted."""
        selection = super().select_rows(rows)
        assert isinstance(selection, FrameTable)
        if self._arrow_columns is not None and isinstance(rows, slice) and len(selection) > 1:
            selection._arrow_columns = [column[rows] for column in self._arrow_columns]
            selection.non_numeric_columns = self.non_numeric_columns
        return selection

    def _select_native_rows(self, rows: RowIndexer) -> Any:
        if isinstance(rows, slice):
            return self.frame[slice(*rows.indices(len(self)))].to_native()
        if self.frame.implementation.is_pyarrow():
            columns = [column.take(rows) for column in self.columns_without_views]
            return self.native.from_arrays(columns, schema=self.native.schema)
        return self.frame[rows].to_native()

    def _select_native_columns(self, columns: Ints) -> Any:
        return self.frame[:, list(map(int, columns))].to_native()

    def get_dtype_signature(self) -> tuple[type, tuple[str, ...]]:
        """Return the frame's class and the dtype of each column."""
        return type(self.native), tuple(map(str, self.frame.schema.values()))

    def get_column(self, column: int) -> Array:
        """Return `column` as a NumPy array."""
        from whyso.data.tables.arrow import convert_to_numpy

        return convert_to_numpy(self.arrow_columns[column])

    def _to_numeric_matrix(self) -> Array:
        from whyso.data.tables.arrow import convert_to_matrix

        return convert_to_matrix(self.arrow_columns, len(self))

    def export_column(self, column: int, rows: RowIndexer = slice(None)) -> pa.ChunkedArray:
        """Return the `rows` of `column` as an Arrow array."""
        cells = self.columns_without_views[column]
        return cells[rows] if isinstance(rows, slice) else cells.take(rows)

    def factorize(self, column: int) -> Factorization:
        """Return the codes and the distinct values of `column`."""
        from whyso.data.tables.arrow import factorize_column

        return factorize_column(self.arrow_columns[column]) or super().factorize(column)

    def dictionary_encode(self, column: int) -> Factorization:
        """Return the codes and the categories of `column`, of which some may be unused."""
        from whyso.data.tables.arrow import factorize_column

        return factorize_column(self.arrow_columns[column], allow_unused=True) or super().factorize(column)
