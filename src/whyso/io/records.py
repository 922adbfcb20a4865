"""A table as JSON records, with a key for each column."""

import json
import marshal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from whyso.core.errors import WhysoError
from whyso.core.formatting import format_value
from whyso.io.decoding import Encoding
from whyso.io.documents import iterate_documents
from whyso.io.text_table import Batch, Cells, TextTable, get_batch_size


def open_records(path: Path, encoding: Encoding, scratch_directory: Path) -> TextTable:
    """Open a table whose columns are the keys of any record. A record without a key has a missing cell.

    The last record may add a column, so the parsed batches wait in `scratch_directory` until all keys are known.
    """
    keys: dict[str, None] = {}
    batch_paths: list[Path] = []
    records = _iterate_records(path, encoding)
    for first_record in records:
        batch = [first_record, *islice(records, get_batch_size(len(first_record) + 1))]
        batch_keys = dict.fromkeys(chain.from_iterable(batch))
        keys.update(batch_keys)
        values_by_key = {key: [record.get(key) for record in batch] for key in batch_keys}
        batch_path = scratch_directory / f"records-{len(batch_paths)}"
        batch_path.write_bytes(marshal.dumps((len(batch), values_by_key)))
        batch_paths.append(batch_path)
    if not keys:
        raise WhysoError(f"The file {str(path)!r} is empty.")
    column_names = list(keys)

    def read_batches(column_indices: Sequence[int]) -> Iterator[Batch]:
        for batch_path in batch_paths:
            row_count, values_by_key = marshal.loads(batch_path.read_bytes())
            nulls = [None] * row_count
            columns = [_format_cells(values_by_key.get(column_names[index], nulls)) for index in column_indices]
            yield Batch(columns, np.zeros(row_count, bool))

    return TextTable(path, column_names, len(column_names), read_batches, encoding)


def _iterate_records(path: Path, encoding: Encoding) -> Iterator[dict[str, object]]:
    for index, record in enumerate(iterate_documents(path, encoding)):
        if not isinstance(record, dict):
            raise WhysoError(f"Record {index} of {str(path)!r} must be a JSON object; got {format_value(record)}.")
        yield record


def _format_cells(values: Sequence[object]) -> Cells:
    """Return strings unchanged, and any other value as its JSON text."""
    with suppress(pa.ArrowException, UnicodeError):
        return pa.array(values, pa.string())
    return pa.array(map(_format_value, values), pa.string())


def _format_value(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return repr(value) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)
