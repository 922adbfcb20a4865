"""Builds a model's input tensors on its device, in batches that fit there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from whyso.core.backends import HOST, Backend, get_torch_backend, select_backend
from whyso.core.batching import BatchLimit
from whyso.core.errors import WhysoError
from whyso.data.mixing import Mixture
from whyso.data.tables import Table
from whyso.data.tables.stack import BatchStructure, Stack
from whyso.models.predictor import require_output_shape, validate_outputs

_HOST_BATCH_CELLS = 1 << 22
_INITIAL_DEVICE_BATCH_CELLS = 1 << 14
_MAX_DEVICE_BATCH_CELLS = 1 << 27


class TensorModel(ABC):
    """A model as a function of a matrix with a column for each input cell."""

    def __init__(self) -> None:
        self._matrices: WeakKeyDictionary[Table, Tensor] = WeakKeyDictionary()
        self._batch_limits: dict[Backend, BatchLimit] = {}

    @abstractmethod
    def infer_structure(self, table: Table) -> BatchStructure:
        """Return the shapes, tensor dtypes and device in which the model takes the rows of `table`."""

    @abstractmethod
    def predict_batch(self, matrix: Tensor, structure: BatchStructure) -> Tensor:
        """Return the outputs of one model call, as (rows, outputs)."""

    def select_backend(self, row: Table) -> Backend:
        """Return the backend of the device on which the model takes `row`."""
        return select_backend(self.infer_structure(row).device)

    def upload_table(self, table: Table, structure: BatchStructure) -> Tensor:
        """Return the table's cells on the device. Each table is transferred once."""
        dtype = _select_matrix_dtype(structure.dtypes)
        matrix = self._matrices.get(table)
        if matrix is None or (matrix.dtype, matrix.device) != (dtype, structure.device):
            numbers = table.to_matrix()
            if not dtype.is_floating_point and not np.isfinite(numbers).all():
                raise WhysoError("The background has missing cells in an input for which the network takes integers.")
            writable = np.require(numbers, requirements=["C", "W"])
            matrix = torch.from_numpy(writable).to(structure.device, dtype)
            self._matrices[table] = matrix
        return matrix

    def split_inputs(self, matrix: Tensor, structure: BatchStructure) -> list[Tensor]:
        """Return the model's arguments as copies, since it may change them in place."""
        return [
            part.to(dtype, copy=True, memory_format=torch.contiguous_format)
            for part, dtype in zip(structure.split_matrix(matrix), structure.dtypes)
        ]

    def predict_matrix(self, matrix: Tensor, structure: BatchStructure) -> Tensor:
        """Return the outputs for any number of rows, as (rows, outputs)."""
        return self._predict_in_batches(lambda batch: matrix[batch], len(matrix), matrix.shape[1], structure)

    def predict_mixture(self, mixture: Mixture) -> Tensor:
        """Return the outputs for masked inputs, which are built on the device a batch at a time."""
        structure = self.infer_structure(mixture.row)
        row = self.upload_table(mixture.row, structure)
        background = self.upload_table(mixture.background, structure)
        coalitions = mixture.present
        background_indices = mixture.background_indices
        if isinstance(coalitions, np.ndarray):
            backend = get_torch_backend(structure.device)
            coalitions = backend.upload(coalitions)
            background_indices = backend.upload(background_indices)
        cell_to_player = None
        if mixture.cell_to_player is not None:
            cell_to_player = self.upload_table(mixture.cell_to_player, BatchStructure((), (), device=structure.device))[
                0
            ]
            coalitions = torch.nn.functional.pad(coalitions, (0, 1), value=True)  # player -1 is always present

        def mix_batch(batch: slice) -> Tensor:
            present = coalitions[batch] if cell_to_player is None else coalitions[batch][:, cell_to_player]
            absent_cells = background if len(background) == 1 else background.index_select(0, background_indices[batch])
            return torch.where(present, row, absent_cells)

        return self._predict_in_batches(mix_batch, len(coalitions), row.shape[1], structure)

    def _predict_in_batches(
        self, build_matrix: Callable[[slice], Tensor], row_count: int, cell_count: int, structure: BatchStructure
    ) -> Tensor:
        backend = select_backend(structure.device)
        if backend not in self._batch_limits:
            size = _HOST_BATCH_CELLS if backend is HOST else _INITIAL_DEVICE_BATCH_CELLS
            self._batch_limits[backend] = BatchLimit(size, _MAX_DEVICE_BATCH_CELLS, backend)
        batches = self._batch_limits[backend].run_batches(
            lambda batch: self.predict_batch(build_matrix(batch), structure), row_count, max(1, cell_count)
        )
        outputs = [batch_outputs for _, batch_outputs in batches]
        widths = {batch_outputs.shape[1] for batch_outputs in outputs}
        if len(widths) > 1:
            raise WhysoError(f"The model changed its output width from {min(widths)} to {max(widths)}.")
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class TensorFunction(TensorModel):
    """A plain function, which takes tensors with the dtypes and the device of the explained row."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.function,)

    def select_backend(self, row: Table) -> Backend:
        """Return the backend of the device of `row`, or the host's unless it consists of tensors."""
        has_tensors = isinstance(row, Stack) and isinstance(row.structure.device, torch.device)
        return super().select_backend(row) if has_tensors else HOST

    def infer_structure(self, table: Table) -> BatchStructure:
        """Return the structure of `table`, with tensor dtypes."""
        assert isinstance(table, Stack)
        return replace(table.structure, dtypes=tuple(map(to_torch_dtype, table.structure.dtypes)))

    def predict_batch(self, matrix: Tensor, structure: BatchStructure) -> Tensor:
        """Return the float64 outputs of one call, as (rows, outputs)."""
        inputs = self.split_inputs(matrix, structure)
        outputs = self.function(structure.pack_arrays(inputs))
        if not isinstance(outputs, Tensor):
            return torch.from_numpy(validate_outputs(outputs, len(matrix), "The model")).to(structure.device)
        require_output_shape(tuple(outputs.shape), len(matrix), "The model")
        # A copy, since the function may reuse its buffer.
        return outputs.detach().to(structure.device, torch.float64, copy=True).reshape(len(matrix), -1)


def to_torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    """Return the tensor dtype that corresponds to a NumPy dtype."""
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def _select_matrix_dtype(input_dtypes: Sequence[torch.dtype]) -> torch.dtype:
    """Return a dtype that holds the cells of all inputs. Next to floats, token ids need float64 to stay exact."""
    is_float = [dtype.is_floating_point for dtype in input_dtypes]
    if not any(is_float):
        return torch.int64
    return reduce(torch.promote_types, input_dtypes) if all(is_float) else torch.float64
