"""Operations on Arrow columns, which back files and every data frame except pandas."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

from whyso.core.arrays import Array, Floats, Ints
from whyso.data.tables.arrays import ColumnTable
from whyso.data.tables.base import MAX_UNUSED_CATEGORIES, Factorization, RowIndexer

_VIEW_REPLACEMENTS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
# Converting a whole dictionary is faster than converting its used entries, up to these sizes.
_MAX_ENTRIES_PER_USED_ENTRY = 4
_SMALL_DICTIONARY_SIZE = 256


def is_numeric_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is a float, integer, boolean or decimal type."""
    return bool(
        pa.types.is_floating(arrow_type)
        or pa.types.is_integer(arrow_type)
        or pa.types.is_boolean(arrow_type)
        or pa.types.is_decimal(arrow_type)
    )


def is_text_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is one of the string types."""
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def remove_view_types(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` without string and binary views, which Arrow can neither reorder nor concatenate."""
    target_type = _replace_view_types(column.type)
    return column if target_type == column.type else column.cast(target_type)


def _replace_view_types(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(arrow_type.index_type, _replace_view_types(arrow_type.value_type), arrow_type.ordered)
    fields = [arrow_type.field(index) for index in range(arrow_type.num_fields)]
    fields = [field.with_type(_replace_view_types(field.type)) for field in fields]
    if pa.types.is_struct(arrow_type):
        return pa.struct(fields)
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(*fields)
    if pa.types.is_list(arrow_type):
        return pa.list_(*fields)
    if pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(*fields, arrow_type.list_size)
    return _VIEW_REPLACEMENTS.get(arrow_type.id, arrow_type)


def convert_to_numpy(column: pa.ChunkedArray) -> Array:
    """Return a numeric `column` as numbers, with NaN for nulls, and any other as objects, with None."""
    arrow_type = column.type
    if is_numeric_type(arrow_type):
        if pa.types.is_decimal(arrow_type) or (column.null_count and pa.types.is_boolean(arrow_type)):
            column = column.cast(pa.float64())
        return np.asarray(column.to_numpy())
    if factorization := factorize_column(column, allow_unused=True):
        codes, categories = factorization
        return np.asarray(np.fromiter([*categories, None], object)[codes])
    return np.fromiter(column.to_pylist(), object, len(column))


def convert_to_matrix(columns: Sequence[pa.ChunkedArray], row_count: int) -> Floats:
    """Return numeric `columns` as a matrix of shape (row_count, len(columns))."""
    transposed_matrix = np.empty((len(columns), row_count))
    for destination, column in zip(transposed_matrix, columns):
        destination[:] = convert_to_numpy(column)
    return transposed_matrix.T


def factorize_column(column: pa.ChunkedArray, allow_unused: bool = False) -> Factorization | None:
    """Return the codes and categories of a text, boolean or dictionary `column`, and None for any other type.

    With `allow_unused`, some of the categories may occur in no cell.
    """
    if pa.types.is_dictionary(column.type):
        if column.num_chunks > 1:
            column = remove_view_types(column).unify_dictionaries()
    elif pa.types.is_boolean(column.type) or is_text_type(column.type):
        column = column.dictionary_encode()
    else:
        return None
    encoded = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    dictionary = encoded.dictionary
    indices = encoded.indices.cast(pa.int64()).fill_null(-1) if encoded.null_count else encoded.indices
    if allow_unused and len(dictionary) <= len(encoded) + MAX_UNUSED_CATEGORIES and not dictionary.null_count:
        return indices.to_numpy(), dictionary.to_pylist()
    codes = indices.to_numpy().astype(np.intp, copy=False)
    valid_codes = codes[codes >= 0] if encoded.null_count else codes
    used_codes = np.flatnonzero(np.bincount(valid_codes))
    if len(used_codes) == len(dictionary) and not dictionary.null_count:
        return codes, dictionary.to_pylist()
    return _remove_unused_categories(codes, used_codes.tolist(), dictionary)


def _remove_unused_categories(codes: Ints, used_codes: list[int], dictionary: pa.Array) -> Factorization:
    """Renumber `codes` so that they refer only to the used, non-null entries of `dictionary`."""
    if len(dictionary) < _MAX_ENTRIES_PER_USED_ENTRY * len(used_codes) + _SMALL_DICTIONARY_SIZE:
        entries = dictionary.to_pylist()
        used_entries = [entries[code] for code in used_codes]
    else:
        used_entries = [dictionary[code].as_py() for code in used_codes]
    categories = {code: entry for code, entry in zip(used_codes, used_entries) if entry is not None}
    new_codes = np.full(len(dictionary) + 1, -1)  # the last element maps -1 to itself
    new_codes[list(categories)] = np.arange(len(categories))
    return new_codes[codes], list(categories.values())


def convert_to_arrow(cells: Array | pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `cells` as an Arrow array. Objects become text, so that all chunks of a column have the same type."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    if cells.dtype.kind != "O":
        may_have_nulls = cells.dtype.kind != "f" or np.isnan(cells).any()  # Arrow's search for NaN is slow
        return pa.array(cells, from_pandas=may_have_nulls)
    try:
        return pa.array(cells, pa.string(), from_pandas=True)
    except (pa.ArrowException, UnicodeError):
        texts = (None if cell is None else str(cell).encode(errors="backslashreplace") for cell in cells)
        return pa.array(texts, pa.string())


def append_cells(column: pa.ChunkedArray, cells: Array) -> pa.Array | pa.ChunkedArray:
    """Return `column` followed by `cells`, in the column's type, or in float64 if that cannot hold the numbers."""
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        return _append_to_dictionary_column(column, cells)
    appended = pa.array(cells, from_pandas=True)
    if appended.null_count == len(appended):
        appended = pa.nulls(len(appended), arrow_type)
    elif is_numeric_type(arrow_type):
        with suppress(pa.ArrowInvalid):
            narrowed = appended.cast(arrow_type)
            if pa.types.is_floating(arrow_type) or narrowed.cast(appended.type).equals(appended):
                appended = narrowed
        if appended.type != arrow_type:
            arrow_type = pa.float64()
    elif is_text_type(arrow_type) != is_text_type(appended.type):
        raise pa.ArrowInvalid(f"expected {arrow_type}; got {appended.type}")
    return pa.concat_arrays([*column.cast(arrow_type, safe=False).chunks, appended.cast(arrow_type)])


def _append_to_dictionary_column(column: pa.ChunkedArray, cells: Array) -> pa.Array:
    # The dictionary is encoded first, so that its categories keep their codes.
    dictionary = column.unify_dictionaries().chunk(0).dictionary
    decoded_chunks = column.cast(column.type.value_type).chunks
    values = append_cells(pa.chunked_array([dictionary, *decoded_chunks]), cells)
    encoded = values.dictionary_encode()[len(dictionary) :]
    return encoded.cast(pa.dictionary(column.type.index_type, values.type, column.type.ordered))


class FileTable(ColumnTable):
    """The rows of a file, as Arrow columns that are converted to NumPy on demand."""

    def __init__(self, columns: Sequence[pa.ChunkedArray], names: tuple[str, ...] | None) -> None:
        self.arrow_columns = columns
        self.names = names
        self._row_count = len(columns[0])
        self.width = len(columns)
        self._arrays: list[Array] | None = None

    @property
    def arrays(self) -> Sequence[Array]:  # type: ignore[override]
        """All columns as NumPy arrays, which are converted on first access."""
        if self._arrays is None:
            self._arrays = [self.get_column(column) for column in range(self.width)]
        return self._arrays

    @cached_property
    def non_numeric_columns(self) -> Sequence[int]:
        """The indices of the columns whose Arrow type is not numeric."""
        return [index for index, column in enumerate(self.arrow_columns) if not is_numeric_type(column.type)]

    def _select_native_rows(self, rows: RowIndexer) -> list[pa.ChunkedArray]:
        return [_select_cells(column, rows) for column in self.arrow_columns]

    def _select_native_columns(self, columns: Ints) -> list[pa.ChunkedArray]:
        return [self.arrow_columns[column] for column in columns]

    def get_column(self, column: int) -> Array:
        """Return `column` as a NumPy array. Timestamps become datetime64."""
        if self._arrays is not None:
            return self._arrays[column]
        cells = self.arrow_columns[column]
        return np.asarray(cells.to_numpy()) if pa.types.is_timestamp(cells.type) else convert_to_numpy(cells)

    def export_column(self, column: int, rows: RowIndexer = slice(None)) -> pa.ChunkedArray:
        """Return the `rows` of `column` as an Arrow array."""
        return _select_cells(self.arrow_columns[column], rows)

    def factorize(self, column: int) -> Factorization:
        """Return the codes and the distinct values of `column`."""
        return factorize_column(self.arrow_columns[column]) or super().factorize(column)

    def dictionary_encode(self, column: int) -> Factorization:
        """Return the codes and the categories of `column`, of which some may be unused."""
        return factorize_column(self.arrow_columns[column], allow_unused=True) or super().factorize(column)


def _select_cells(column: pa.ChunkedArray, rows: RowIndexer) -> pa.ChunkedArray:
    return column[rows] if isinstance(rows, slice) else column.take(rows)
