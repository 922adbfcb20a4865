"""Reads the tables of a FlatBuffer, and replaces their vectors."""

from struct import Struct, unpack_from
from typing import Any

import numpy as np

from whyso.core.arrays import Array

UINT32 = Struct("<I")  # an offset, or the length of a vector

# A vtable has its own size and its table's size, and then the offset of each field, all as uint16.
_VTABLE_ENTRY_BYTES = 2
_VTABLE_HEADER_BYTES = 4
_VECTOR_ALIGNMENT = 8


class FlatTable:
    """The table at byte `offset` of `buffer`. `field_names` are space-separated, in the order of its schema."""

    def __init__(self, buffer: memoryview, offset: int, field_names: str) -> None:
        (vtable_distance,) = unpack_from("<i", buffer, offset)
        vtable_offset = offset - vtable_distance
        if vtable_offset < 0:
            raise ValueError(f"a table at byte {offset} has no vtable")
        (vtable_bytes,) = unpack_from("<H", buffer, vtable_offset)
        field_count = (vtable_bytes - _VTABLE_HEADER_BYTES) // _VTABLE_ENTRY_BYTES
        distances = unpack_from(f"<{field_count}H", buffer, vtable_offset + _VTABLE_HEADER_BYTES)
        self._buffer = buffer
        # A distance of 0 marks a field that has its default value.
        self._field_offsets: dict[str, int] = {
            name: offset + distance for name, distance in zip(field_names.split(), distances) if distance
        }

    @classmethod
    def from_root(cls, buffer: memoryview, field_names: str) -> "FlatTable":
        """Return the root table of `buffer`."""
        (root_offset,) = UINT32.unpack_from(buffer)
        return cls(buffer, root_offset, field_names)

    def read_number(self, field_name: str, struct_code: str, default: float) -> Any:
        """Return a scalar field, as the type that `struct_code` specifies."""
        if field_name not in self._field_offsets:
            return default
        (number,) = unpack_from("<" + struct_code, self._buffer, self._field_offsets[field_name])
        return number

    def read_vector(self, field_name: str, dtype: str) -> Array:
        """Return a vector of scalars as a view of the buffer. An absent vector is empty."""
        if field_name not in self._field_offsets:
            return np.zeros(0, dtype)
        vector_offset = self._resolve_reference(field_name)
        (length,) = UINT32.unpack_from(self._buffer, vector_offset)
        return np.frombuffer(self._buffer, dtype, length, vector_offset + UINT32.size)

    def read_string(self, field_name: str) -> str:
        """Return a string field. An absent string is empty."""
        return self.read_vector(field_name, "u1").tobytes().decode(errors="replace")

    def read_table(self, field_name: str, field_names: str) -> "FlatTable":
        """Return a field that is a table with `field_names`."""
        return FlatTable(self._buffer, self._resolve_reference(field_name), field_names)

    def read_tables(self, field_name: str, field_names: str) -> list["FlatTable"]:
        """Return a field that is a vector of tables with `field_names`."""
        distances = self.read_vector(field_name, "<u4").tolist()
        if not distances:
            return []
        first_item_offset = self._resolve_reference(field_name) + UINT32.size
        return [
            FlatTable(self._buffer, first_item_offset + index * UINT32.size + distance, field_names)
            for index, distance in enumerate(distances)
        ]

    def replace_vector(self, destination: bytearray, field_name: str, vector: Array) -> None:
        """Replace a vector in `destination`, which is a copy of the buffer. An absent field stays absent.

        References point forward, so the new vector is appended.
        """
        field_offset = self._field_offsets.get(field_name)
        if field_offset is None:
            return
        padding_bytes = -(len(destination) + UINT32.size) % _VECTOR_ALIGNMENT  # aligns the items, after the length
        destination += bytes(padding_bytes)
        UINT32.pack_into(destination, field_offset, len(destination) - field_offset)
        destination += UINT32.pack(len(vector)) + vector.tobytes()

    def _resolve_reference(self, field_name: str) -> int:
        """Return the offset of the vector or table that a field refers to."""
        field_offset = self._field_offsets[field_name]
        distance: int = UINT32.unpack_from(self._buffer, field_offset)[0]
        return field_offset + distance
