"""Maps a task over the Arrow batches of a Spark data frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from whyso.core.errors import WhysoError, format_items
from whyso.distributed.partitions import find_unused_columns, serialize_task
from whyso.distributed.vectors import find_vector_column
from whyso.models.outputs import Outputs
from whyso.streaming import ChunkTask

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame


def map_spark_frame(task: ChunkTask, frame: DataFrame, outputs: Outputs | None, model_width: int | None) -> DataFrame:
    """Return a lazy frame of the task's results. `outputs` and `model_width` are the model's, if they are known."""
    import pyarrow as pa
    from pyspark.sql import types
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    id_names = tuple(task.schema.passthrough_columns)
    missing_names = [name for name in id_names if name not in frame.columns]
    if missing_names:
        raise WhysoError(f"The data has no column {format_items(missing_names)}.")
    id_types = [frame.schema[name].dataType for name in id_names]

    vector = find_vector_column(frame, task.schema, model_width)
    if vector:
        frame = vector.select_columns(frame, id_names)
        task = replace(task, schema=replace(task.schema, passthrough_columns=()))
    elif unused_columns := find_unused_columns(frame.columns, task.schema):
        frame = frame.drop(*unused_columns)
    input_names = list(frame.columns)

    def convert_batch(batch: pa.RecordBatch) -> pd.DataFrame:
        if vector:
            return vector.expand_arrays(batch.column(len(id_names)))
        return batch.rename_columns(input_names).to_pandas()

    def read_first_row() -> pd.DataFrame:
        if frame.isStreaming:
            raise WhysoError("A streaming frame needs a tree model, or a model with a background.")
        table = frame.limit(1).toArrow().combine_chunks()
        return convert_batch(table.to_batches()[0]) if len(table) else empty_frame

    empty_frame = convert_batch(pa.RecordBatch.from_pylist([], to_arrow_schema(frame.schema)))
    serialized_task, payload = serialize_task(task, outputs, empty_frame, read_first_row)
    shared_payload = _broadcast_payload(frame, payload)
    result_names = list(serialized_task.result_dtypes)
    empty_result = serialized_task(empty_frame, payload)[result_names]
    result_schema = from_arrow_schema(pa.Schema.from_pandas(empty_result, preserve_index=False))
    output_types = id_types + [field.dataType for field in result_schema]
    # Spark would read a dot in a column name as a path.
    placeholder_names = _create_placeholder_names(len(output_types))

    def explain_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            result = serialized_task(convert_batch(batch), shared_payload)
            arrays = [pa.array(result[name], from_pandas=True) for name in result_names]
            arrays = [array.cast(pa.string()) if array.type == pa.large_string() else array for array in arrays]
            # Ids stay in Arrow, which holds every one of Spark's types exactly.
            id_arrays = [batch.column(input_names.index(name)) for name in id_names]
            yield pa.record_batch([*id_arrays, *arrays], placeholder_names)

    output_schema = types.StructType(list(map(types.StructField, placeholder_names, output_types)))
    renamed_frame = frame.toDF(*_create_placeholder_names(len(input_names)))
    output_frame = renamed_frame.mapInArrow(explain_batches, output_schema)
    return output_frame.toDF(*map(serialized_task.get_id_name, id_names), *result_names)


def _broadcast_payload(frame: DataFrame, payload: bytes) -> object:
    session = frame.sparkSession
    is_spark_connect = "connect" in type(session).__module__  # which has no broadcasts
    return payload if is_spark_connect else session.sparkContext.broadcast(payload)


def _create_placeholder_names(count: int) -> list[str]:
    return [f"c{index}" for index in range(count)]
