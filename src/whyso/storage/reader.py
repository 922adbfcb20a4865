"""Deserialization of the JSON that `Writer` produces. No content of a file is ever executed."""

import base64
import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.data.nesting import Nesting
from whyso.data.tables import ArrayTable, ColumnTable, SparseTable, Table, as_table
from whyso.data.tables.grouped import GroupedTable
from whyso.data.tables.stack import BatchStructure, Stack
from whyso.storage.columns import DictionaryColumn, decode_cells
from whyso.storage.libraries import require_library
from whyso.storage.narwhals_frames import decode_frame
from whyso.storage.pandas_frames import decode_pandas_frame
from whyso.storage.registry import RESULT_FILE

# Limits on what a few bytes of a damaged file can allocate.
_MAX_ITEM_BYTES = 1 << 16
_MAX_BROADCAST_COLUMNS = 1 << 26

_ARRAY_DTYPE_KINDS = "biufmMOUS"
_CONTAINER_TYPES = {None: None, "dict": dict, "list": list, "tuple": tuple}


class Reader:
    """Rebuilds objects from parsed JSON. For a Parquet file, `table` has the columns that its arrays refer to."""

    def __init__(self, table: Table | None = None) -> None:
        self._table = table

    def deserialize_value(self, value: object) -> Any:
        """Return the object that the JSON `value` represents."""
        if isinstance(value, list):
            return [self.deserialize_value(item) if isinstance(item, list | dict) else item for item in value]
        if not isinstance(value, dict):
            return value

        tag = value.get("$")
        if tag == "array":
            return self._deserialize_array(value)
        fields = {name: self.deserialize_value(field) for name, field in value.items() if name != "$"}
        if tag is None:
            return fields
        if tag in RESULT_FILE.classes:
            return RESULT_FILE.classes[tag].build_instance(fields)
        if tag not in _DECODERS:
            raise ValueError(f"it names {tag!r}, which is not a type that whyso saves")
        return _DECODERS[tag](**fields)

    def _deserialize_array(self, fields: dict[str, Any]) -> Array:
        dtype = _parse_dtype(fields["dtype"])
        shape = tuple(fields["shape"])
        if min(shape, default=0) < 0:
            raise ValueError(f"an array has the negative shape {shape}")
        if fields.get("zeros"):
            return np.broadcast_to(np.zeros((), dtype), shape)
        if "columns" in fields:
            return self._read_columns(fields["columns"], dtype, shape)

        values = fields["values"]
        if dtype.kind == "O":
            return np.fromiter(self.deserialize_value(values), object, len(values)).reshape(shape)
        if dtype.kind in "biuf" and None in values:
            raise ValueError("a numeric array holds null")
        stored_dtype = np.int64 if dtype.kind in "mM" else dtype
        return np.array(values, stored_dtype).astype(dtype, copy=False).reshape(shape)

    def _read_columns(self, column_indices: list[int], dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        table = self._table
        if table is None or shape[0] != len(table) or math.prod(shape[1:]) != len(column_indices):
            raise ValueError("its table does not have the rows and columns that were saved")
        columns = np.empty((len(column_indices), len(table)), dtype)
        for position, column_index in enumerate(column_indices):
            columns[position] = table.get_column(column_index)
        return columns.T.reshape(shape)


def _parse_dtype(name: object) -> np.dtype[Any]:
    """Return a simple dtype such as "<f8" or "<M8[ns]". Structured dtypes are rejected before NumPy parses them."""
    if isinstance(name, str) and name.lstrip("<>|=").rstrip("]").replace("[", "").isalnum():
        dtype = np.dtype(name)
        if dtype.kind in _ARRAY_DTYPE_KINDS and dtype.itemsize <= _MAX_ITEM_BYTES:
            return dtype
    raise ValueError(f"{name!r} is not a supported array dtype")


# The decoders' parameter names are the saved field names.


def _decode_tensor(array: Array) -> object:
    require_library("torch")
    import torch

    return torch.tensor(array)


def _decode_image(array: Array) -> object:
    require_library("PIL")
    from PIL import Image

    return Image.fromarray(array)


def _decode_sparse(arrays: tuple[Array, ...], shape: tuple[int, int], matrix: bool) -> object:
    """Rebuild a CSR array from its data, indices and indptr. `matrix` selects SciPy's older matrix class."""
    from scipy import sparse

    sparse_class = sparse.csr_matrix if matrix else sparse.csr_array
    decoded = sparse_class(tuple(map(np.array, arrays)), shape=shape)
    decoded.check_format()
    return decoded


def _decode_table(native: object, names: tuple[str, ...] | None) -> Table:
    if names is None:
        return as_table(native)
    if hasattr(native, "tocsr"):
        return SparseTable(native, names)
    return ArrayTable(np.asarray(native), names)


def _decode_stack(
    matrix: Array, shapes: tuple[tuple[int, ...], ...], dtypes: list[str], holder: str | None, keys: Any, tensors: bool
) -> Stack:
    column_count = matrix.shape[1]
    is_oversized_broadcast = not any(matrix.strides) and column_count > _MAX_BROADCAST_COLUMNS
    if sum(map(math.prod, shapes)) != column_count or is_oversized_broadcast:
        raise ValueError("the shapes of the inputs do not match their number of cells")
    device = "cpu" if tensors else None
    structure = BatchStructure(shapes, tuple(map(_parse_dtype, dtypes)), _CONTAINER_TYPES[holder], keys, device)
    return Stack(matrix, structure)


def _decode_column_table(columns: list[Array | DictionaryColumn], names: tuple[str, ...] | None) -> ColumnTable:
    return ColumnTable([decode_cells(column) for column in columns], names)


def _decode_grouped_table(source: Table, members: list[list[int]], names: tuple[str, ...]) -> GroupedTable:
    return GroupedTable(source, [np.array(column_indices, np.intp) for column_indices in members], names)


_DECODERS: dict[str, Callable[..., object]] = {
    "float": lambda value: float(value),
    "tuple": lambda items: tuple(items),
    "dict": lambda items: dict(items),
    "scalar": lambda array: array[()],
    "datetime": lambda value: datetime.datetime.fromisoformat(value),
    "date": lambda value: datetime.date.fromisoformat(value),
    "time": lambda value: datetime.time.fromisoformat(value),
    "timedelta": lambda value: datetime.timedelta(*value),
    "decimal": lambda value: Decimal(value),
    "bytes": lambda value: base64.b64decode(value),
    "nesting": lambda parents: Nesting(parents),
    "tensor": _decode_tensor,
    "image": _decode_image,
    "sparse": _decode_sparse,
    "table": _decode_table,
    "stack": _decode_stack,
    "column table": _decode_column_table,
    "grouped table": _decode_grouped_table,
    "pandas": decode_pandas_frame,
    "frame": decode_frame,
}
