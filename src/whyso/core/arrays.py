"""Array type aliases and small array utilities."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from whyso.core.errors import WhysoError

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_TRANSPOSE_BLOCK_CELLS = 1 << 15
_MIN_TRANSPOSE_BLOCK_ROWS = 64
_MIN_CHECKED_BYTES = 1 << 28  # smaller allocations skip reading the memory limit
_CGROUP_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")  # cgroup v2 and v1


def compute_offsets(sizes: ArrayLike) -> Ints:
    """Return the start offset of each of consecutive segments with these `sizes`, followed by their total size."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def concatenate_ranges(first_values: Array | int, sizes: Array) -> Ints:
    """Return the concatenation of `range(first_values[i], first_values[i] + sizes[i])` over all i."""
    offsets = compute_offsets(sizes)
    shifts = np.repeat(first_values - offsets[:-1], sizes)
    return np.asarray(np.arange(offsets[-1]) + shifts)


def split_range(total: int, size: int) -> list[slice]:
    """Split `range(total)` into consecutive slices of length `size`. The last may be shorter."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def transpose_matrix(matrix: Array) -> Array:
    """Return a contiguous transpose of `matrix`, copied in blocks that fit in the CPU cache."""
    transpose = np.empty(matrix.shape[::-1], matrix.dtype)
    block_rows = max(_MIN_TRANSPOSE_BLOCK_ROWS, _TRANSPOSE_BLOCK_CELLS // max(1, matrix.shape[1]))
    for rows in split_range(len(matrix), block_rows):
        transpose[:, rows] = matrix[rows].T
    return transpose


def allocate_zeros(shape: tuple[int, ...], description: str) -> Floats:
    """Return float64 zeros, or raise `WhysoError`, naming them `description`, if they exceed the memory limit.

    The operating system would overcommit the allocation, and kill the process as the array is filled.
    """
    byte_count = 8 * math.prod(shape)
    if byte_count < _MIN_CHECKED_BYTES or byte_count < _read_memory_limit():
        try:  # `suppress` is a measurable part of a one-row call
            return np.zeros(shape)
        except MemoryError:
            pass
    raise WhysoError(
        f"{description}, of shape {shape}, would take {byte_count / 1e9:,.1f} GB, which does not fit in memory. "
        "Pass fewer rows at a time."
    )


def _read_memory_limit() -> float:
    """Return the physical memory in bytes, or the container's limit if that is lower."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file_name in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file_name).read_text()))
    return min(limits)
