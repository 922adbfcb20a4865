"""Parses the subset of Universal Binary JSON that XGBoost writes."""

from struct import Struct
from typing import Any

import numpy as np

from whyso.core.arrays import Array

_OBJECT_START, _OBJECT_END = b"{}"
_ARRAY_START, _ARRAY_END = b"[]"
_STRING = ord("S")
_TYPED = ord("$")
_COUNTED = ord("#")
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}

_STRUCT_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}  # for each number's marker
_NUMBERS = {ord(marker): Struct(">" + code) for marker, code in _STRUCT_CODES.items()}
_DTYPES = {ord(marker): np.dtype(">" + code) for marker, code in _STRUCT_CODES.items()}

# XGBoost writes every length as "L" and eight bytes, and a typed array as "[$", its type, "#" and its length.
_LENGTH = Struct(">xQ")
_TYPED_ARRAY_HEADER = Struct(">xxBxxQ")


def parse_document(content: bytes) -> Any:
    """Return the value in `content`. Its typed arrays are NumPy views of `content`, and not copies."""
    try:
        document, _ = _parse_value(content, 0)
    except KeyError as error:
        raise ValueError(f"it has the unknown type marker {error}") from None
    return document


def _parse_value(content: bytes, offset: int) -> tuple[object, int]:
    """Return the value whose marker is at `offset`, and the offset that follows it."""
    marker = content[offset]
    if marker == _ARRAY_START:
        if content[offset + 1] == _TYPED:
            return _parse_typed_array(content, offset)
        return _parse_array(content, offset + 1)
    offset += 1
    if marker == _STRING:
        return _parse_string(content, offset)
    if marker == _OBJECT_START:
        return _parse_object(content, offset)
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], offset
    number_format = _NUMBERS[marker]
    (number,) = number_format.unpack_from(content, offset)
    return number, offset + number_format.size


def _parse_string(content: bytes, offset: int) -> tuple[str, int]:
    (byte_count,) = _LENGTH.unpack_from(content, offset)
    start = offset + _LENGTH.size
    stop = start + byte_count
    return content[start:stop].decode(), stop


def _parse_object(content: bytes, offset: int) -> tuple[dict[str, object], int]:
    members = {}
    while content[offset] != _OBJECT_END:
        key, offset = _parse_string(content, offset)
        members[key], offset = _parse_value(content, offset)
    return members, offset + 1


def _parse_typed_array(content: bytes, offset: int) -> tuple[Array, int]:
    type_marker, length = _TYPED_ARRAY_HEADER.unpack_from(content, offset)
    start = offset + _TYPED_ARRAY_HEADER.size
    numbers = np.frombuffer(content, _DTYPES[type_marker], length, start)
    return numbers, start + numbers.nbytes


def _parse_array(content: bytes, offset: int) -> tuple[list[object], int]:
    """Parse an array of any values, which has either a length before them or an end marker after them."""
    items = []
    if content[offset] == _COUNTED:
        (length,) = _LENGTH.unpack_from(content, offset + 1)
        offset += 1 + _LENGTH.size
        for _ in range(length):
            item, offset = _parse_value(content, offset)
            items.append(item)
        return items, offset
    while content[offset] != _ARRAY_END:
        item, offset = _parse_value(content, offset)
        items.append(item)
    return items, offset + 1
