"""Maps a task over the partitions of a Dask data frame."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from whyso.distributed.partitions import find_unused_columns, serialize_task
from whyso.models.outputs import Outputs
from whyso.streaming import ChunkTask

if TYPE_CHECKING:
    from dask.dataframe import DataFrame


def map_dask_frame(task: ChunkTask, frame: DataFrame, outputs: Outputs | None) -> DataFrame:
    """Return a lazy frame of the task's results. `outputs` are the model's, if they are known."""
    import dask

    unused_columns = find_unused_columns(frame.columns, task.schema)
    if unused_columns:
        frame = frame.drop(columns=unused_columns)
    empty_frame = frame._meta
    read_first_row = partial(frame.head, 1, npartitions=-1)
    serialized_task, payload = serialize_task(task, outputs, empty_frame, read_first_row)
    # As a separate graph node, the payload goes to each worker once.
    payload_node = dask.delayed(payload, name=f"whyso-{serialized_task.token}", traverse=False)
    empty_result = serialized_task(empty_frame, payload)
    return frame.map_partitions(serialized_task, payload_node, meta=empty_result, enforce_metadata=False)
