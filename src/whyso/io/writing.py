"""Writes a table so that a failed run leaves any earlier file as it was."""

from __future__ import annotations

import csv
import io
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from whyso.core.errors import WhysoError, format_items
from whyso.core.scratch import use_scratch_directory

if TYPE_CHECKING:
    import pyarrow as pa

FORMATS = (".csv", ".parquet", ".json")
_FORMULA_PREFIX_PATTERN = r"^([=+\-@\t\r])"
_NEGATIVE_NUMBER_PATTERN = r"^-\d+(\.\d+)?(e[-+]?\d+)?$"
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

_TableWriter = Callable[["pa.Table"], object]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, and takes its permissions, if the block succeeds."""
    try:
        _require_writable(path)
        with use_scratch_directory(path.resolve().parent, ".whyso-") as directory:
            temporary_path = directory / "draft"
            yield temporary_path
            if path.exists():
                shutil.copymode(path, temporary_path)
            os.replace(temporary_path, path.resolve())
    except OSError as error:
        raise WhysoError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def _require_writable(path: Path) -> None:
    # A rename needs only the directory's permission, and root needs none, so the file's mode is checked too.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & _WRITE_BITS):
        raise WhysoError(f"Cannot write {str(path)!r}: the file is read-only.")


def require_output_path(path: Path, formats: Iterable[str], inputs: Iterable[Path | None] = ()) -> None:
    """Raise, before any work is done, unless `path` is writable, has a suffix in `formats`, and spares `inputs`."""
    prefix = f"Cannot write {str(path)!r}"
    if path.suffix.lower() not in formats:
        raise WhysoError(f"{prefix}: the name must end in one of {format_items(formats)}.")
    for input_path in filter(None, inputs):
        if _is_same_file(path, input_path):
            raise WhysoError(f"{prefix}: it is one of the inputs.")
        if input_path.is_dir() and path.resolve().is_relative_to(input_path.resolve()):
            raise WhysoError(f"{prefix}: it is in the directory that is read.")
    if path.is_dir():
        raise WhysoError(f"{prefix}: it is a directory.")
    if not path.resolve().parent.is_dir():
        raise WhysoError(f"{prefix}: No such file or directory.")
    _require_writable(path)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def write_table(path: Path, chunks: Iterable[Mapping[str, object]], metadata: Mapping[str, str] | None = None) -> None:
    """Write one or more `chunks` with the same columns as CSV, Parquet or JSON. Only Parquet stores `metadata`."""
    import pyarrow as pa

    from whyso.data.tables.arrow import convert_to_arrow

    tables = (pa.table(list(map(convert_to_arrow, chunk.values())), names=list(chunk)) for chunk in chunks)
    openers = {".csv": _open_csv_writer, ".parquet": _open_parquet_writer, ".json": _open_json_writer}
    open_writer = openers[path.suffix.lower()]
    with write_atomically(path) as temporary_path:
        table = next(tables, None)
        if table is None:
            raise WhysoError(f"There is nothing to write to {str(path)!r}: no chunk was given.")
        schema = table.schema
        file_schema = schema.with_metadata(metadata or {})
        # One chunk is written while the next is computed.
        with open_writer(temporary_path, file_schema) as write, ThreadPoolExecutor(1) as executor:
            pending_write = executor.submit(write, table)
            for table in tables:
                pending_write.result()
                pending_write = executor.submit(write, _cast_to_schema(table, schema))
            pending_write.result()


def _cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.column_names != schema.names and sorted(table.column_names) != sorted(schema.names):
        raise WhysoError(
            f"A chunk has the columns {format_items(table.column_names)}, and the first {format_items(schema.names)}."
        )
    try:
        return table if table.schema == schema else table.select(schema.names).cast(schema)
    except ValueError as error:
        raise WhysoError(f"A chunk's columns do not have the types of the first chunk's: {error}.") from error


@contextmanager
def _open_parquet_writer(path: Path, schema: pa.Schema) -> Iterator[_TableWriter]:
    from pyarrow import parquet

    # Floats neither repeat nor compress, so no time is spent on trying.
    compressible_names = [field.name for field in schema if str(field.type) != "double"]
    with parquet.ParquetWriter(
        path,
        schema,
        store_schema=False,
        write_batch_size=1 << 16,
        use_dictionary=compressible_names,
        write_statistics=compressible_names,
        compression=dict.fromkeys(compressible_names, "snappy") or "none",
    ) as writer:
        yield writer.write_table
        writer.add_key_value_metadata(schema.metadata or {})


@contextmanager
def _open_csv_writer(path: Path, schema: pa.Schema) -> Iterator[_TableWriter]:
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    def write_rows(table: pa.Table) -> None:
        escaped_table = pa.table(list(map(_escape_formulas, table.columns)), schema.names)
        write_csv(escaped_table, file, WriteOptions(include_header=False))

    header = io.StringIO()
    escaped_names = _escape_formulas(pa.array(schema.names)).to_pylist()
    csv.writer(header, lineterminator="\n").writerow(escaped_names)
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        yield write_rows


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula. Nested values become JSON text."""
    import pyarrow as pa
    from pyarrow import compute

    from whyso.data.tables.arrow import is_text_type

    if pa.types.is_nested(column.type):
        column = pa.array([json.dumps(cell, default=str) for cell in column.to_pylist()], pa.string())
    if not is_text_type(column.type):
        return column
    column = column.cast(pa.string())
    is_number = compute.match_substring_regex(column, _NEGATIVE_NUMBER_PATTERN)
    escaped = compute.replace_substring_regex(column, _FORMULA_PREFIX_PATTERN, r"'\1")
    return compute.if_else(is_number, column, escaped)


@contextmanager
def _open_json_writer(path: Path, schema: pa.Schema) -> Iterator[_TableWriter]:
    separator = ""

    def write_records(table: pa.Table) -> None:
        nonlocal separator
        for record in table.to_pylist():
            file.write(f"{separator}\n{json.dumps(record, default=str)}")
            separator = ","

    with path.open("w", encoding="ascii") as file:
        file.write("[")
        yield write_records
        file.write("\n]\n")
