"""A CuPy array or a CUDA tensor as a table."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.devices import copy_to_host, get_device_library
from whyso.core.errors import WhysoError
from whyso.data.tables.arrays import ArrayTable
from whyso.data.tables.base import RowIndexer


class DeviceTable(ArrayTable):
    """`array` stays on its device. Host code reads `native`, a NumPy copy that is made on first access."""

    def __init__(self, array: Any, names: tuple[str, ...] | None) -> None:
        self.array = array
        self.names = names
        self._row_count, self.width = array.shape

    @classmethod
    def from_array(cls, array: Any, argument_name: str) -> DeviceTable:
        """Return the table of an array of shape (rows, columns) or (columns,)."""
        dtype_name = str(array.dtype)
        if array.ndim not in (1, 2) or "complex" in dtype_name:
            raise WhysoError(
                f"{argument_name} must be rows by columns of real numbers; "
                f"got {dtype_name} of shape {tuple(array.shape)}."
            )
        is_tensor = dtype_name.startswith("torch.")
        if is_tensor:
            array = array.detach()
        if "float" in dtype_name and array.itemsize < 4:  # float32 holds these exactly, and NumPy lacks bfloat16
            array = array.float() if is_tensor else array.astype(np.float32)
        return cls(array[None] if array.ndim == 1 else array, None)

    @cached_property
    def native(self) -> Array:
        """A copy of the array in host memory."""
        return copy_to_host(self.array)

    @property
    def non_numeric_columns(self) -> tuple[()]:
        """The columns of labels, of which a numeric array has none."""
        return ()

    def get_dtype_signature(self) -> np.dtype[Any]:
        """Return the NumPy dtype of the cells."""
        return copy_to_host(self.array[:0]).dtype

    def allocate_floats(self, shape: tuple[int, ...]) -> Any:
        """Return an uninitialized float64 array of the table's library, on its device."""
        library: Any = get_device_library(self.array)
        if library.__name__ == "torch":
            return library.empty(shape, dtype=library.float64, device=self.array.device)
        with self.array.device:
            return library.empty(shape, dtype=library.float64)

    def _select_native_rows(self, rows: RowIndexer) -> Any:
        is_reversed = isinstance(rows, slice) and (rows.step or 1) < 0
        if is_reversed:  # PyTorch has no negative strides
            rows = np.arange(len(self))[rows]
        return self.array[rows if isinstance(rows, slice) else rows.copy()]

    def _select_native_columns(self, columns: Ints) -> Any:
        return self.array[:, columns.copy()]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # The process that unpickles it may have no device.
        return ArrayTable, (self.native, self.names)
