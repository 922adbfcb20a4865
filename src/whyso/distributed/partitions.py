"""What Dask and Spark share: a task that is sent to the workers, and explains one partition at a time."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from whyso.core.arrays import Array
from whyso.core.forks import PerProcess
from whyso.data.tables import as_table
from whyso.io.expected_schema import ExpectedSchema
from whyso.models.outputs import Outputs
from whyso.streaming import ChunkTask, drop_passthrough_columns, select_named_columns

if TYPE_CHECKING:
    import pandas as pd

_MAX_CACHED_TASKS = 4
_CLASS_DTYPES = {"b": "boolean", "i": "Int64", "u": "Int64", "f": "Float64"}  # by NumPy's `dtype.kind`
_loading_lock = PerProcess(threading.Lock)


@dataclass
class _TaskSlot:
    """Holds a task once this process has deserialized it."""

    task: ChunkTask | None = None


@lru_cache(maxsize=_MAX_CACHED_TASKS)
def _get_task_slot(token: str) -> _TaskSlot:
    return _TaskSlot()


@dataclass(frozen=True)
class SerializedTask:
    """Explains one partition. Each process deserializes the task once, and so prepares the model once.

    `token` identifies the task, and `result_dtypes` maps each result column to its pandas dtype.
    """

    token: str
    result_dtypes: dict[str, str]

    def __call__(self, partition: pd.DataFrame, payload: object) -> pd.DataFrame:
        """Return the passthrough and result columns. `payload` is the pickled task, or a Spark broadcast of it."""
        import pandas as pd

        task = self._load_task(payload)
        values = _compute_columns(task, partition) if len(partition) else dict.fromkeys(self.result_dtypes, ())
        result_columns = {name: pd.array(values[name], dtype) for name, dtype in self.result_dtypes.items()}
        id_columns = {self.get_id_name(name): partition[name].array for name in task.schema.passthrough_columns}
        return pd.DataFrame(id_columns | result_columns, partition.index)

    def get_id_name(self, name: str) -> str:
        """Return the output name of a passthrough column, which must differ from the result columns."""
        return f"{name} (id)" if name in self.result_dtypes else name

    def _load_task(self, payload: object) -> ChunkTask:
        import cloudpickle

        with _loading_lock.get():
            slot = _get_task_slot(self.token)
            task: ChunkTask = slot.task or cloudpickle.loads(getattr(payload, "value", payload))
            slot.task = task
        return task


def serialize_task(
    task: ChunkTask, outputs: Outputs | None, empty_frame: pd.DataFrame, read_first_row: Callable[[], pd.DataFrame]
) -> tuple[SerializedTask, bytes]:
    """Return the function for each partition, and its payload. `read_first_row` is called only without `outputs`."""
    import cloudpickle

    if task.schema.passthrough_columns:
        select_named_columns(as_table(empty_frame), task.schema.passthrough_columns)  # raises if a column is missing
    if task.verb == "attribute":
        sample = empty_frame if outputs else read_first_row()
        result_dtypes = dict.fromkeys(_compute_columns(task, sample), "float64")
    else:
        result_dtypes = _get_selection_dtypes(task.verb, outputs)
    return SerializedTask(uuid.uuid4().hex, result_dtypes), cloudpickle.dumps(task)


def find_unused_columns(column_names: Sequence[Hashable], expected: ExpectedSchema) -> list[Hashable]:
    """Return the columns that the workers do not need: none if a model column is missing, so the error lists all."""
    unused_names = [name for name in column_names if not expected.includes_column(str(name))]
    used_count = len(column_names) - len(unused_names)
    has_model_columns = 0 < len(expected.names or ()) <= used_count
    return unused_names if has_model_columns and all(isinstance(name, str) for name in unused_names) else []


def _compute_columns(task: ChunkTask, partition: pd.DataFrame) -> dict[str, Array]:
    features = drop_passthrough_columns(as_table(partition), task.schema)
    return dict(task.explain_table(features).to_columns())


def _get_selection_dtypes(verb: str, outputs: Outputs | None) -> dict[str, str]:
    """Return the dtypes of the columns of reasons or contrasts."""
    if not outputs:
        prediction_dtype = "string"
    elif outputs.classes:
        prediction_dtype = _CLASS_DTYPES.get(np.asarray(outputs.classes).dtype.kind, "string")
    else:
        prediction_dtype = "Float64"
    dtypes = {"prediction": prediction_dtype, "size": "int64"}
    dtypes |= dict.fromkeys(("players", "conditions", "holds_for", "minimality"), "string")
    if verb == "contrast":
        dtypes |= {"found": "bool", "outcome": prediction_dtype}
    return dtypes
