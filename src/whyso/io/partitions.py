"""A directory of Parquet files, as Dask and Spark write them, or a Feather file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from whyso.core.errors import WhysoError, format_items

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.dataset import Fragment

FEATHER_SUFFIXES = (".feather", ".arrow", ".ipc")
PAGED_READ_OPTIONS = {"buffer_size": 1 << 16, "pre_buffer": False}  # the default buffers a whole row group
_BATCH_ROWS = 1 << 14


def merge_partitions(source: Path, output_path: Path) -> None:
    """Write `source` as one Parquet file, in the order of the file names. A directory `year=2020` adds a column."""
    import pyarrow as pa
    from pyarrow import dataset, parquet

    fragments, schema = _find_fragments(source)
    with parquet.ParquetWriter(output_path, schema, compression="none", use_dictionary=False) as writer:
        for fragment in fragments:
            partition_keys = dataset.get_partition_keys(fragment.partition_expression)
            for batch in map(_decode_dictionaries, _iterate_batches(fragment)):
                columns = dict(zip(batch.column_names, batch.columns))
                for name in set(schema.names) - set(columns):
                    columns[name] = pa.repeat(partition_keys.get(name), len(batch))
                writer.write_table(pa.table(columns, schema))


def _find_fragments(source: Path) -> tuple[list[Fragment], pa.Schema]:
    """Return the files of `source`, and a schema that fits them all."""
    import pyarrow as pa
    from pyarrow import dataset

    source.stat()  # Arrow's error would not say that the path is missing
    file_format = "parquet" if source.is_dir() else "feather"
    fragments = list(dataset.dataset(source, format=file_format).get_fragments())
    if not fragments:
        raise WhysoError(f"The directory {str(source)!r} has no Parquet files.")
    schemas = [_decode_schema(fragment.physical_schema) for fragment in fragments]
    _require_same_columns(fragments, schemas)
    directory_names = Path(os.path.relpath(fragments[0].path, source)).parent.parts
    partition_columns = {name.partition("=")[0] for name in directory_names}
    if partition_columns - set(schemas[0].names):  # polars stores them in the files too
        partitioned = dataset.dataset(source, partitioning="hive")
        fragments = list(partitioned.get_fragments())
        schemas.append(_decode_schema(partitioned.schema))
    return fragments, pa.unify_schemas(schemas, promote_options="permissive")


def _require_same_columns(fragments: Sequence[Fragment], schemas: Sequence[pa.Schema]) -> None:
    for fragment, schema in zip(fragments, schemas):
        if unshared_names := sorted(set(schema.names) ^ set(schemas[0].names)):
            raise WhysoError(
                f"Only one of {fragments[0].path!r} and {fragment.path!r} has {format_items(unshared_names)}."
            )


def _decode_schema(schema: pa.Schema) -> pa.Schema:
    return _decode_dictionaries(schema.empty_table()).schema


def _decode_dictionaries(table: pa.Table | pa.RecordBatch) -> pa.Table:
    """Replace dictionary codes by their values, since each file may have its own dictionary."""
    import pyarrow as pa

    from whyso.data.tables.arrow import convert_to_arrow, remove_view_types

    return pa.table([convert_to_arrow(remove_view_types(column)) for column in table.columns], table.column_names)


def _iterate_batches(fragment: Fragment) -> Iterator[pa.RecordBatch]:
    from pyarrow import dataset, parquet

    if not isinstance(fragment, dataset.ParquetFileFragment):
        yield from fragment.to_batches(batch_size=_BATCH_ROWS, batch_readahead=1, use_threads=False)
        return
    with parquet.ParquetFile(fragment.path, **PAGED_READ_OPTIONS) as file:  # the fragment's scanner reads far ahead
        yield from file.iter_batches(_BATCH_ROWS, use_threads=False)
