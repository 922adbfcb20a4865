"""Serialization to strict JSON. A value that JSON cannot represent becomes an object whose "$" key is its tag."""

from __future__ import annotations

import base64
import datetime
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import WhysoError
from whyso.data.images import is_pil
from whyso.data.nesting import Nesting
from whyso.data.tables import ArrayTable, ColumnTable, SparseTable, Table
from whyso.data.tables.grouped import GroupedTable
from whyso.data.tables.stack import Stack
from whyso.data.tensors import as_array, is_jax_array, is_tensor
from whyso.results.attribution import Attribution
from whyso.storage.columns import encode_cells
from whyso.storage.narwhals_frames import detect_backend, encode_frame
from whyso.storage.pandas_frames import encode_pandas_frame
from whyso.storage.registry import RESULT_FILE

_TaggedFields = tuple[str, Mapping[str, object]]

_JSON_SCALAR_TYPES = {str, int, bool, type(None)}
_PER_ROW_FIELDS = ("values", "stderr", "data", "ids", "precise")  # their size grows with the number of rows


class Writer:
    """Converts objects to JSON values.

    With a `row_count`, numeric per-row arrays are stored in `columns`, which become the table of a Parquet file.
    The JSON then has only their column indices.
    """

    def __init__(self, row_count: int | None = None) -> None:
        self.columns: dict[str, Array] = {}
        self._row_count = row_count
        self._column_indices_by_id: dict[int, Ints] = {}

    @classmethod
    def from_attribution(cls, attribution: Attribution) -> Writer:
        """Return a writer whose `columns` start with `attribution.to_columns()`, which the JSON then refers to."""
        row_count, player_count, output_count = attribution.shape
        writer = cls(row_count)
        writer.columns = attribution.to_columns(exported=True)
        if not row_count:
            return writer

        # After the ids, each output has one column per player, then the base and the prediction.
        columns_per_output = player_count + 2
        id_count = len(writer.columns) - output_count * columns_per_output
        indices = np.arange(id_count, len(writer.columns)).reshape(output_count, columns_per_output).T
        writer._column_indices_by_id = {
            id(attribution.values): indices[:player_count],
            id(attribution.base): indices[player_count],
            id(attribution.prediction): indices[player_count + 1],
        }
        return writer

    def serialize_value(self, value: object, field_name: str = "") -> object:
        """Return `value` as a JSON value. `field_name` is the enclosing per-row field, or else the innermost field."""
        if type(value) in _JSON_SCALAR_TYPES:
            return value
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            return self.serialize_value(value.item())
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$": "float", "value": str(value)}
        if tag := RESULT_FILE.find_tag(type(value)):
            return self._serialize_tagged(tag, RESULT_FILE.classes[tag].get_fields(value), field_name)
        if isinstance(value, list | tuple | range):
            return self._serialize_sequence(value, field_name)
        if isinstance(value, Mapping):
            return self._serialize_mapping(value, field_name)
        if isinstance(value, np.ndarray):
            return self._serialize_array(value, field_name)
        if is_jax_array(value):
            return self._serialize_array(as_array(value), field_name)
        tag, fields = _encode_object(value)
        return self._serialize_tagged(tag, fields, field_name)

    def _serialize_tagged(self, tag: str, fields: Mapping[str, object], field_name: str) -> dict[str, object]:
        is_within_per_row_field = field_name in _PER_ROW_FIELDS
        serialized: dict[str, object] = {"$": tag}
        for name, value in fields.items():
            serialized[name] = self.serialize_value(value, field_name if is_within_per_row_field else name)
        return serialized

    def _serialize_sequence(self, sequence: list[object] | tuple[object, ...] | range, field_name: str) -> object:
        items: list[object]
        if set(map(type, sequence)) <= _JSON_SCALAR_TYPES:
            items = list(sequence)
        else:
            items = [self.serialize_value(item, field_name) for item in sequence]
        return {"$": "tuple", "items": items} if isinstance(sequence, tuple) else items

    def _serialize_mapping(self, mapping: Mapping[object, object], field_name: str) -> object:
        if all(type(key) is str and key != "$" for key in mapping):
            return {key: self.serialize_value(value, field_name) for key, value in mapping.items()}
        items = [[key, value] for key, value in mapping.items()]
        return self._serialize_tagged("dict", {"items": items}, field_name)

    def _serialize_array(self, array: Array, field_name: str) -> dict[str, object]:
        dtype_name = "O" if array.dtype.kind in "OT" else array.dtype.str
        header = {"$": "array", "dtype": dtype_name, "shape": list(array.shape)}
        if id(array) in self._column_indices_by_id:
            return {**header, "columns": self._column_indices_by_id[id(array)].ravel().tolist()}
        if _is_all_zero(array):
            return {**header, "zeros": True}
        is_per_row = field_name in _PER_ROW_FIELDS and array.shape[:1] == (self._row_count,)
        if is_per_row and array.dtype.kind in "biuf" and array.size:
            return {**header, "columns": self._append_columns(array, field_name)}
        return {**header, "values": self._serialize_elements(array)}

    def _serialize_elements(self, array: Array) -> object:
        """Return the elements in row-major order: times as integers, and non-finite floats as text."""
        if array.dtype.kind in "mM":
            return array.astype(np.int64).ravel().tolist()
        elements = array.ravel().tolist()
        if array.dtype.kind == "f":
            for index in np.flatnonzero(~np.isfinite(array)).tolist():
                elements[index] = str(elements[index])
        return elements if array.dtype.kind in "biufU" else self.serialize_value(elements)

    def _append_columns(self, array: Array, field_name: str) -> list[int]:
        """Add the columns of `array`, flattened after its first axis, and return their indices."""
        first_index = len(self.columns)
        for column in array.reshape(len(array), -1).T:
            name = f"whyso {field_name} {len(self.columns)}"
            if name in self.columns:
                name += "_"
            self.columns[name] = column.astype(np.float32) if column.dtype == np.float16 else column
        return list(range(first_index, len(self.columns)))


def _is_all_zero(array: Array) -> bool:
    """Return whether a float array has several elements, all 0. A broadcast scalar is not scanned."""
    if array.dtype.kind != "f" or array.size <= 1 or array.flat[0] != 0:
        return False
    return not any(array.strides) or not array.any()


def _encode_object(value: Any) -> _TaggedFields:
    """Return the tag and fields of a value that is neither a container nor a registered class."""
    if isinstance(value, Table):
        return _encode_table(value)
    if isinstance(value, Nesting):
        return "nesting", {"parents": value.parents}
    if is_tensor(value):
        return "tensor", {"array": as_array(value)}
    if is_pil(value):
        return "image", {"array": np.asarray(value)}
    if hasattr(value, "tocsr"):
        return _encode_sparse(value)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        return "pandas", encode_pandas_frame(value)
    if backend := detect_backend(value):
        return "frame", encode_frame(value, backend)
    return _encode_scalar(value)


def _encode_scalar(value: object) -> _TaggedFields:
    if isinstance(value, np.generic):
        return "scalar", {"array": np.array(value)}
    if isinstance(value, datetime.datetime):  # a subclass of `date`
        return "datetime", {"value": value.isoformat()}
    if isinstance(value, datetime.date):
        return "date", {"value": value.isoformat()}
    if isinstance(value, datetime.time):
        return "time", {"value": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return "timedelta", {"value": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, Decimal):
        return "decimal", {"value": str(value)}
    if isinstance(value, bytes):
        return "bytes", {"value": base64.b64encode(value).decode()}
    raise WhysoError(f"This object holds a {type(value).__name__}, which cannot be saved without pickle.")


def _encode_sparse(value: Any) -> _TaggedFields:
    from scipy import sparse

    csr = value.tocsr()
    arrays = (csr.data, csr.indices, csr.indptr)
    return "sparse", {"arrays": arrays, "shape": csr.shape, "matrix": isinstance(value, sparse.spmatrix)}


def _encode_table(table: Table) -> _TaggedFields:
    if isinstance(table, GroupedTable):
        members = [column_indices.tolist() for column_indices in table.members]
        return "grouped table", {"source": table.source, "members": members, "names": table.names}
    if isinstance(table, Stack):
        structure = table.structure
        return "stack", {
            "matrix": table.matrix,
            "shapes": structure.shapes,
            "dtypes": [dtype.str for dtype in structure.dtypes],
            "holder": None if structure.container_type is None else structure.container_type.__name__,
            "keys": structure.keys,
            "tensors": structure.device is not None,
        }
    if isinstance(table, ColumnTable):
        return "column table", {"columns": [encode_cells(cells) for cells in table.arrays], "names": table.names}
    # A data frame has its own column names.
    names = table.names if isinstance(table, ArrayTable | SparseTable) else None
    return "table", {"native": table.native, "names": names}
