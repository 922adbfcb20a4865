"""Converts a table's text cells to typed columns, using what the model knows about them."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from whyso.io.blank_rows import BlankRowFilter
from whyso.io.categories import CategoricalColumn, require_certain_text, strip_padding
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.numbers import NumericColumn, choose_decimal_mark, require_unambiguous
from whyso.io.text_table import Cells, TextFormat, TextTable

# The file is temporary, so only speed matters.
_WRITER_OPTIONS = {"compression": "none", "write_statistics": False, "store_schema": False, "write_batch_size": 1 << 16}


class _Converter:
    """A column is categorical if the model says so, numeric if every cell is a number, and otherwise text."""

    def __init__(
        self, table: TextTable, column_names: list[str] | None, expected: ExpectedSchema, decimal: str | None
    ) -> None:
        self.table = table
        self.column_names = column_names or [str(index) for index in range(table.width)]
        self.categorical_columns: dict[int, CategoricalColumn] = {}
        self.numeric_columns: dict[int, NumericColumn] = {}
        self.id_indices = {
            index
            for index, name in enumerate(self.column_names)
            if name in expected.passthrough_columns and expected.find_index(name) is None
        }
        column_count = table.width if column_names is None else len(column_names)
        feature_indices = [index for index in range(column_count) if index not in self.id_indices]
        matches_by_name = column_names is not None and bool(expected.names)
        decimal_marks = (decimal,) if decimal else (".", ",")
        for rank, index in enumerate(feature_indices):
            name = self.column_names[index]
            categories = expected.categories.get(expected.find_index(name) if matches_by_name else rank)
            if categories is None:
                self.numeric_columns[index] = NumericColumn(name, decimal_marks)
            elif len(categories):  # CatBoost knows that a column is categorical, but not its categories
                self.categorical_columns[index] = CategoricalColumn(name, categories, table.encoding)

    def convert_batch(self, columns: Sequence[Cells]) -> tuple[str, pa.Table]:
        """Return the decimal mark that the rows so far suggest, and `columns` converted with it."""
        readings = {index: column.parse_batch(columns[index]) for index, column in self.numeric_columns.items()}
        has_comma = any(column.valid_marks == [","] for column in self.numeric_columns.values())
        mark = "," if has_comma else "."
        arrays = [
            readings[index][mark] if mark in readings.get(index, ()) else self._convert_text(index, cells)
            for index, cells in enumerate(columns)
        ]
        return mark, pa.table(arrays, [str(index) for index in range(len(arrays))])

    def _convert_text(self, index: int, cells: Cells) -> Cells:
        if self.table.is_padded:
            cells = strip_padding(cells)
        if index in self.categorical_columns:
            return self.categorical_columns[index].convert_batch(cells)
        require_certain_text(self.column_names[index], cells, self.table.encoding, index in self.id_indices)
        return cells


def write_typed_table(
    table: TextTable, expected: ExpectedSchema, text_format: TextFormat, path: Path
) -> list[str] | None:
    """Write the expected columns to `path` as Parquet, and return their names, or None without a header.

    A column's type and the decimal mark depend on all the rows. The first pass assumes that the first batch shows
    them, and a second pass follows only if a later batch disagrees.
    """
    column_indices, column_names = _select_columns(table, expected)
    reader = BlankRowFilter(table, expected, text_format.blank_rows)
    converter = _Converter(table, column_names, expected, text_format.decimal)
    is_consistent = _write_batches(reader, column_indices, converter, path)
    if not is_consistent:
        _write_batches(reader, column_indices, converter, path)
    if choose_decimal_mark(converter.numeric_columns.values()) is None:
        require_unambiguous(converter.numeric_columns.values(), table.implies_point)
    return column_names


def _select_columns(table: TextTable, expected: ExpectedSchema) -> tuple[list[int], list[str] | None]:
    if table.column_names is None:
        return list(range(table.width)), None
    # An unnamed column is a row index, or comes from a delimiter at the end of each line.
    named_indices = [index for index, name in enumerate(table.column_names) if name.strip()]
    names = expected.normalize_names([table.column_names[index] for index in named_indices])
    selection = expected.select_columns(names, len(names))
    return [named_indices[index] for index in selection], [names[index] for index in selection]


def _write_batches(reader: BlankRowFilter, column_indices: Sequence[int], converter: _Converter, path: Path) -> bool:
    """Return whether every batch had the types and the decimal mark of the first, so that the file is valid."""
    batches = reader.read_batches(column_indices)
    empty_batch = [pa.array([], pa.string())] * len(column_indices)
    first_mark, first_table = converter.convert_batch(next(batches, empty_batch))
    dictionary_columns = [first_table.field(index).name for index in converter.categorical_columns]
    is_consistent = True
    with parquet.ParquetWriter(
        path, first_table.schema, use_dictionary=dictionary_columns, **_WRITER_OPTIONS
    ) as writer:
        writer.write_table(first_table)
        for batch in batches:
            mark, typed_table = converter.convert_batch(batch)
            is_consistent &= mark == first_mark and typed_table.schema == first_table.schema
            if is_consistent:
                writer.write_table(typed_table)
    return is_consistent
