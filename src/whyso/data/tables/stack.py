"""A batch of arrays or tensors of any shape, one or several per input, as a table with one column per cell."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.backends import BackendArray
from whyso.core.errors import WhysoError, format_items
from whyso.data.tables.arrays import ArrayTable
from whyso.data.tables.base import NUMERIC_KINDS, RowIndexer, Table
from whyso.data.tables.conversion import as_table
from whyso.data.tensors import as_array, is_array, is_cupy, is_jax_array, is_tensor

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class BatchStructure:
    """How the caller represents a batch of inputs.

    Attributes
    ----------
    shapes : tuple of tuple of int
        The shape of each array, without the batch axis.
    dtypes : tuple of numpy.dtype or torch.dtype
        The dtype of each array.
    container_type : type or None
        `list`, `tuple` or `dict` if the arrays are in a container, and None for a single array.
    keys : tuple of str or None
        The keys of a dict.
    device : torch.device or None
        The device, if the arrays are tensors.
    cupy_device : int or None
        The device index, if they are CuPy arrays.
    is_jax : bool
        Whether they are JAX arrays.
    """

    shapes: Shapes
    dtypes: tuple[Any, ...]
    container_type: type | None = None
    keys: tuple[str, ...] | None = None
    device: Any = None
    cupy_device: int | None = None
    is_jax: bool = False

    def __str__(self) -> str:
        return _format_shapes(self.shapes)

    @property
    def is_matrix(self) -> bool:
        """Whether a batch is a single matrix."""
        return self.container_type is None and len(self.shapes[0]) == 1

    def adopt_device(self, arrays: Sequence[BackendArray]) -> "BatchStructure":
        """Return this structure with the library and the device of the first of `arrays` that is not NumPy's."""
        device = next((array.device for array in arrays if is_tensor(array)), None)
        cupy_device = next((array.device.id for array in arrays if is_cupy(array)), None)
        return replace(self, device=device, cupy_device=cupy_device, is_jax=any(map(is_jax_array, arrays)))

    def split_matrix(self, matrix: BackendArray) -> list[BackendArray]:
        """Split `matrix` of shape (rows, cells, ...) into one array of shape (rows, *shape, ...) per shape."""
        if self.is_matrix:
            return [matrix]
        offsets = accumulate(map(math.prod, self.shapes), initial=0)
        return [
            matrix[:, start:stop].reshape(len(matrix), *shape, *matrix.shape[2:])
            for (start, stop), shape in zip(pairwise(offsets), self.shapes)
        ]

    def pack_arrays(self, arrays: Sequence[object]) -> Any:
        """Return `arrays` in the caller's container, or the only array if there is no container."""
        if self.keys:
            return dict(zip(self.keys, arrays))
        return self.container_type(arrays) if self.container_type else arrays[0]

    def build_batch(self, matrix: Array) -> Any:
        """Return `matrix` of shape (rows, cells) as a batch with the caller's shapes, dtypes, device and container."""
        arrays = [np.ascontiguousarray(array, dtype) for array, dtype in zip(self.split_matrix(matrix), self.dtypes)]
        if self.device is not None:
            arrays = [sys.modules["torch"].tensor(array, device=self.device) for array in arrays]
        elif self.cupy_device is not None:
            import cupy  # type: ignore[import-not-found,unused-ignore]

            with cupy.cuda.Device(self.cupy_device):
                arrays = [cupy.asarray(array) for array in arrays]
        elif self.is_jax:
            arrays = sys.modules["jax"].device_put(arrays)
        return self.pack_arrays(arrays)


class Stack(Table):
    """A batch with the structure `structure`, flattened to a `matrix` of shape (rows, cells)."""

    def __init__(self, matrix: Array, structure: BatchStructure) -> None:
        self.matrix = matrix
        self.structure = structure
        self.names = None if structure.is_matrix else _build_cell_names(structure.shapes, structure.keys)
        self._row_count, self.width = matrix.shape

    @cached_property
    def native(self) -> Any:
        """The batch in the caller's structure."""
        return self.structure.build_batch(self.matrix)

    def select_rows(self, rows: RowIndexer) -> Table:
        """Return a stack of the selected `rows`."""
        return Stack(self.matrix[rows], self.structure)

    def select_columns(self, columns: Ints | None) -> Table:
        """Return the selected `columns` as an `ArrayTable`, since they no longer fit the structure."""
        if columns is None:
            return self
        return ArrayTable(self.matrix[:, columns], self._select_names(columns))

    def get_column(self, column: int) -> Array:
        """Return a view of `column`."""
        return self.matrix[:, column]

    def _to_numeric_matrix(self) -> Array:
        return self.matrix


def _format_shapes(shapes: Shapes) -> str:
    return " and ".join(map(str, shapes))


@lru_cache(maxsize=4)
def _build_cell_names(shapes: Shapes, keys: tuple[str, ...] | None) -> tuple[str, ...]:
    """Return a name such as "x[0, 1]" for each cell."""
    default_names = ["x"] if len(shapes) == 1 else [f"x{index}" for index in range(len(shapes))]
    cell_names: list[str] = []
    for array_name, shape in zip(keys or default_names, shapes):
        cell_indices = product(*(map(str, range(size)) for size in shape))
        cell_names += (f"{array_name}[{', '.join(index)}]" if index else array_name for index in cell_indices)
    return tuple(cell_names)


def as_stack_or_table(data: Any, argument_name: str, background: Table | None = None) -> Table:
    """Return `data` as a `Stack` if it has tensors, several arrays or more than 2 axes, and otherwise `as_table`.

    The rows of a stack must have the same shape as those of `background`.
    """
    expected = background.structure if isinstance(background, Stack) and not background.structure.is_matrix else None
    inputs, container_type = _unpack_inputs(data, expected)
    is_matrix = isinstance(data, np.ndarray) and data.ndim <= 2
    if not inputs or (is_matrix and not expected):
        return as_table(data, argument_name)

    keys = tuple(map(str, data)) if container_type is dict else None
    if keys and expected and expected.keys:
        if set(keys) != set(expected.keys):
            raise WhysoError(
                f"{argument_name} has the inputs {format_items(keys)}, "
                f"but the background has {format_items(expected.keys)}."
            )
        inputs = [inputs[keys.index(key)] for key in expected.keys]
        keys = expected.keys

    arrays = _convert_inputs(inputs, container_type, expected, argument_name)
    row_shapes = tuple(array.shape[1:] for array in arrays)
    if background is not None:
        expected_shapes = expected.shapes if expected else ((background.width,),)
        if row_shapes != expected_shapes:
            raise WhysoError(
                f"{argument_name} has rows of the shape {_format_shapes(row_shapes)}, "
                f"but the background's have the shape {_format_shapes(expected_shapes)}."
            )
    dtypes = tuple(array.dtype for array in arrays)
    structure = BatchStructure(row_shapes, dtypes, container_type, keys).adopt_device(inputs)
    matrices = [array.reshape(len(array), math.prod(shape)) for array, shape in zip(arrays, row_shapes)]
    return Stack(matrices[0] if len(matrices) == 1 else np.hstack(matrices), structure)


def _unpack_inputs(data: object, expected: BatchStructure | None) -> tuple[list[BackendArray], type | None]:
    """Return the arrays in `data` and the type of their container. The list is empty if `data` is another table."""
    if isinstance(data, Mapping) and data and all(map(is_array, data.values())):
        return list(data.values()), dict
    if isinstance(data, list | tuple):
        if expected and expected.container_type and not expected.keys:
            return list(data), expected.container_type
        if all(map(is_array, data)) and any(array.ndim > 1 for array in data):
            return list(data), list if isinstance(data, list) else tuple
    return [data] if is_array(data) else [], None


def _convert_inputs(
    inputs: list[BackendArray], container_type: type | None, expected: BatchStructure | None, argument_name: str
) -> list[Array]:
    """Return `inputs` as numeric NumPy arrays with a common batch axis, which is added to a single row."""
    arrays = [as_array(array) for array in inputs]
    shapes = tuple(array.shape for array in arrays)
    is_single_row = shapes == expected.shapes if expected else not container_type and arrays[0].ndim < 2
    if is_single_row:
        arrays = [array[None] if container_type else np.atleast_2d(array[None]) for array in arrays]
    if any(array.dtype.kind not in NUMERIC_KINDS for array in arrays):
        dtype_names = format_items(str(array.dtype) for array in arrays)
        raise WhysoError(f"{argument_name} must hold real numbers; got {dtype_names}.")
    if len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
        raise WhysoError(
            f"{argument_name} has inputs of the shapes {format_items(shapes)}, which differ in their number of rows."
        )
    return arrays
