"""A table in a CSV, TSV, Parquet, Feather, Excel, JSON, JSON Lines or NumPy file."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from whyso.core.arrays import Array, compute_offsets, split_range
from whyso.core.errors import WhysoError, require_names
from whyso.core.scratch import create_scratch_directory, remove_scratch_directory
from whyso.data.tables import Table, as_table
from whyso.io.decoding import Encoding, detect_encoding, report_read_errors
from whyso.io.expected_schema import ExpectedSchema
from whyso.io.partitions import FEATHER_SUFFIXES, PAGED_READ_OPTIONS, merge_partitions
from whyso.io.text_table import TextFormat, TextTable

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow import parquet

CHUNK_CELLS = 1 << 20
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_UNSUPPORTED_SUFFIXES = (".zip", ".bz2", ".xz", ".zst", ".pkl", ".pickle")
_INDEX_COLUMNS = ("__index_level_0__", "__null_dask_index__")
_PARQUET_MAGIC = b"PAR1"
_MIN_CHUNK_ROWS = 64
# Each column has a fixed cost in each chunk, so a wide table takes larger chunks.
_WIDE_COLUMN_COUNT = 64
_WIDE_CHUNK_FACTOR = 3


class _ParquetSource(NamedTuple):
    """A Parquet file, the fields to read, those of them to dictionary-encode, and the model's names for them."""

    path: Path
    file_metadata: parquet.FileMetaData
    field_names: list[str]
    dictionary_field_names: list[str]
    column_names: tuple[str, ...] | None


class TableFile:
    """A table on disk. Any format but Parquet and `.npy` is converted to Parquet once, in a scratch directory."""

    def __init__(
        self, path: Path, expected: ExpectedSchema | None = None, text_format: TextFormat | None = None
    ) -> None:
        self.path = path
        self.expected = expected or ExpectedSchema()
        self.text_format = text_format or TextFormat()
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.path, self.expected, self.text_format)

    def __len__(self) -> int:
        return len(self._map_array()) if self.suffix == ".npy" else int(self._source.file_metadata.num_rows)

    @property
    def width(self) -> int:
        """The number of columns that are read."""
        return self._map_array().shape[-1] if self.suffix == ".npy" else len(self._source.field_names)

    def iterate_chunks(self, max_rows: int = CHUNK_CELLS) -> Iterator[Table]:
        """Yield consecutive chunks of rows. A table without rows yields one empty chunk."""
        max_cells = CHUNK_CELLS * (1 if self.width < _WIDE_COLUMN_COUNT else _WIDE_CHUNK_FACTOR)
        chunk_size = max(_MIN_CHUNK_ROWS, min(max_rows, max_cells // self.width))
        if self.suffix == ".npy" or not len(self):
            yield from map(self.read_rows, split_range(len(self), chunk_size) or [slice(0, 0)])
            return
        # The next chunk is read while the caller processes this one.
        with self._open_parquet() as reader, ThreadPoolExecutor(1) as executor:
            batches = reader.iter_batches(chunk_size, columns=self._source.field_names, use_threads=False)
            next_batch = executor.submit(next, batches, None)
            while (batch := next_batch.result()) is not None:
                next_batch = executor.submit(next, batches, None)
                yield self._wrap_arrow(batch)

    def read_all(self) -> Table:
        """Read every row."""
        return self.read_rows(slice(0, len(self)))

    def read_rows(self, rows: slice) -> Table:
        """Read the rows from `rows.start` up to `rows.stop`."""
        if self.suffix == ".npy":
            return as_table(np.array(self._map_array()[rows]))
        source = self._source
        row_groups = map(source.file_metadata.row_group, range(source.file_metadata.num_row_groups))
        group_offsets = compute_offsets([group.num_rows for group in row_groups])
        overlaps = (group_offsets[1:] > rows.start) & (group_offsets[:-1] < rows.stop)
        group_indices = np.flatnonzero(overlaps).tolist()
        with self._open_parquet() as reader:
            if not group_indices:
                return self._wrap_arrow(reader.schema_arrow.empty_table().select(source.field_names))
            table = reader.read_row_groups(group_indices, source.field_names, use_threads=False)
        offset = rows.start - group_offsets[group_indices[0]]
        return self._wrap_arrow(table.slice(offset, rows.stop - rows.start))

    def get_metadata(self, key: str) -> str | None:
        """Return the value of `key` in a Parquet file's key-value metadata, or None."""
        entries = self._source.file_metadata.metadata or {}
        value = entries.get(key.encode())
        return None if value is None else value.decode(errors="replace")

    def _wrap_arrow(self, table: pa.Table | pa.RecordBatch) -> Table:
        import pyarrow as pa

        from whyso.data.tables.arrow import FileTable, remove_view_types

        return FileTable(list(map(remove_view_types, pa.table(table).columns)), self._source.column_names)

    @contextmanager
    def _open_parquet(self) -> Iterator[parquet.ParquetFile]:
        from pyarrow import parquet

        source = self._source
        with self._report_arrow_errors():
            yield parquet.ParquetFile(
                source.path,
                metadata=source.file_metadata,
                read_dictionary=source.dictionary_field_names,
                **PAGED_READ_OPTIONS,
            )

    @contextmanager
    def _report_arrow_errors(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise WhysoError(f"Cannot read {str(self.path)!r}: {getattr(error, 'strerror', None) or error}") from error

    def _map_array(self) -> Array:
        """Map the `.npy` file on each call, so that the pages that were read do not stay in memory."""
        try:
            return np.asarray(np.atleast_2d(np.load(self.path, mmap_mode="r")))
        except (OSError, ValueError) as error:
            raise WhysoError(f"Cannot read {str(self.path)!r}: {error}") from error

    @cached_property
    def _scratch_directory(self) -> Path:
        directory = create_scratch_directory(Path(tempfile.gettempdir()), "whyso-")
        weakref.finalize(self, remove_scratch_directory, directory)
        return directory

    @cached_property
    def _source(self) -> _ParquetSource:
        from pyarrow import parquet

        from whyso.data.tables.arrow import is_text_type

        with self._report_arrow_errors():
            is_partitioned = self.path.is_dir() or self.suffix in FEATHER_SUFFIXES
            is_text_table = not (is_partitioned or self._is_parquet())
            path = self._scratch_directory / "table" if is_partitioned or is_text_table else self.path
            if is_partitioned:
                merge_partitions(self.path, path)
            names = self._convert_text_table(path) if is_text_table else None
            file_metadata = parquet.read_metadata(path)
            fields = [field for field in file_metadata.schema.to_arrow_schema() if field.name not in _INDEX_COLUMNS]
        if not is_text_table:
            names = self.expected.normalize_names([field.name for field in fields])

        indices = self.expected.select_columns(names, len(fields))
        if not indices:
            raise WhysoError(f"The file {str(self.path)!r} has no columns.")
        column_names = None
        if names:
            column_names = require_names(f"The file {str(self.path)!r}", [names[index] for index in indices])
        feature_indices = [
            index for index in indices if not (names and names[index] in self.expected.passthrough_columns)
        ]
        dictionary_field_names = [fields[index].name for index in feature_indices if is_text_type(fields[index].type)]
        field_names = [fields[index].name for index in indices]
        return _ParquetSource(path, file_metadata, field_names, dictionary_field_names, column_names)

    def _is_parquet(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC or self.suffix == ".parquet"

    def _convert_text_table(self, output_path: Path) -> list[str] | None:
        """Write a text file or a spreadsheet as Parquet, and return the column names."""
        from whyso.io.type_inference import write_typed_table

        if self.suffix in _UNSUPPORTED_SUFFIXES:
            raise WhysoError(
                f"Data is not read from {self.suffix} files. Save it as Parquet, or as plain or gzipped CSV."
            )
        with report_read_errors(self.path):
            return write_typed_table(self._open_text_table(), self.expected, self.text_format, output_path)

    def _open_text_table(self) -> TextTable:
        from whyso.io import delimited, records

        if self.suffix in _SPREADSHEET_SUFFIXES:
            from whyso.io.sheets import open_sheet

            return open_sheet(self.path, self.expected, self.text_format)
        name = self.text_format.encoding
        encoding = Encoding(name) if name else detect_encoding(self.path, self.expected.known_texts)
        if self.suffix in JSON_SUFFIXES:
            return records.open_records(self.path, encoding, self._scratch_directory)
        return delimited.open_delimited(self.path, encoding, self.expected, self.text_format)
