"""A PyTorch module, or a function of tensors, as a function of a matrix with a column for each input cell."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from whyso.core.batching import is_out_of_memory
from whyso.core.errors import WhysoError
from whyso.data.background import Background
from whyso.data.mixing import Mixture
from whyso.data.tables import Table
from whyso.data.tables.stack import BatchStructure, Stack, as_stack_or_table
from whyso.models.output_transform import compute_probabilities
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor
from whyso.neural.inference import accelerate_linear_layers, get_device
from whyso.neural.tensor_model import TensorModel, to_torch_dtype
from whyso.neural.torch_internals import get_version, list_state_tensors

_MIN_ACCELERATED_ROWS = 16  # with fewer, intercepting every function costs more than oneDNN saves
_PROBABILITY_SUM_TOLERANCE = 1e-2
_SHAPE_FUNCTIONS = ("view", "reshape", "flatten", "squeeze", "cat", "stack")


@dataclass(eq=False)
class Network(TensorModel):
    """A PyTorch model, with what its first call has shown about its outputs.

    Attributes
    ----------
    model : torch.nn.Module or callable
    output : "probability", callable or None
        A transform of the outputs, for the methods that must differentiate it.
    returns_logits : bool or None
        None before the first call.
    output_count : int
        The number of outputs, before `output` is applied.
    """

    model: Any
    output: str | Callable[[Any], Any] | None = None
    returns_logits: bool | None = None
    output_count: int = 1

    def __post_init__(self) -> None:
        super().__init__()
        self.is_module = isinstance(self.model, nn.Module)
        self.module: nn.Module = self.model if self.is_module else nn.Module().eval()
        self._background_cache: tuple[object, dict[str, Any]] = None, {}  # a key, and the entries for it

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.model, self.output, self.returns_logits, self.output_count)

    def to_predictor(self) -> Predictor:
        """Return the predictor for the methods that mask inputs."""
        return Predictor(self._predict_inputs, self.describe_outputs, accepts_mixtures=True, device_model=self)

    def describe_outputs(self, output_count: int) -> Outputs:
        """Return a description of the outputs, with the labels of a Transformers configuration if there is one."""
        config = getattr(self.model, "config", None)
        labels_by_id = getattr(config, "id2label", None) or {}
        if output_count > 1 and sorted(labels_by_id) == list(range(output_count)):
            labels = [labels_by_id[index] for index in range(output_count)]
            outputs = Outputs.from_classes(labels, output_count, "output", None)
        else:
            outputs = Outputs.from_count(output_count, "output")
        return replace(outputs, activation="softmax") if self.returns_logits else outputs

    @property
    def may_embed(self) -> bool:
        """Whether integer inputs may be token ids. A plain function's layers are unknown."""
        if not self.is_module:
            return True
        return any(isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in self.module.modules())

    def list_state_tensors(self) -> list[Tensor]:
        """Return the parameters and buffers."""
        return list_state_tensors(self.module)

    def get_background_cache(self, background: Background, structure: BatchStructure) -> dict[str, Any]:
        """Return a cache for results of the latest background. It is empty whenever the network may have changed."""
        first_row = self.upload_table(background.first_row, structure)
        first_outputs = self.predict_matrix(first_row, structure)[0].tolist()
        if not self.is_module:  # the state that a function reads is unknown
            return {}
        # Versions miss a change through `.data`, and `first_outputs` one that does not affect that row.
        tensors = self.list_state_tensors()
        versions = [get_version(tensor) for tensor in tensors]
        key = background, structure, first_outputs, versions, _compute_checksums(tensors)
        cached_key, entries = self._background_cache
        if key != cached_key:
            entries = {}
            self._background_cache = key, entries
        return entries

    def infer_structure(self, table: Table) -> BatchStructure:
        """Return the structure of the inputs on the network's device, with floats in the network's dtype."""
        if isinstance(table, Stack):
            structure = table.structure
        else:
            structure = BatchStructure(((table.width,),), (_infer_common_dtype(table),))
        parameter = next((tensor for tensor in self.module.parameters() if tensor.is_floating_point()), None)
        if parameter is not None:
            device = parameter.device
        elif not self.is_module and structure.device:
            device = structure.device
        else:
            device = get_device(self.module)
        network_dtype = None if parameter is None else parameter.dtype
        dtypes = tuple(self._select_dtype(dtype, structure, network_dtype) for dtype in structure.dtypes)
        return replace(structure, dtypes=dtypes, device=device)

    def _select_dtype(
        self, data_dtype: np.dtype[Any], structure: BatchStructure, network_dtype: torch.dtype | None
    ) -> torch.dtype:
        is_tensor = structure.device is not None
        if data_dtype.kind == "f":
            return network_dtype or (to_torch_dtype(data_dtype) if is_tensor else torch.get_default_dtype())
        # Pixels from 0 to 255 stay uint8, so that a network that expects normalized floats refuses them.
        is_image = data_dtype == np.uint8 and not structure.is_matrix
        if is_tensor or is_image:
            return to_torch_dtype(data_dtype)
        if self.may_embed and data_dtype.kind != "b":
            return torch.int64
        return network_dtype or torch.get_default_dtype()

    def compute_outputs(self, inputs: list[Tensor], structure: BatchStructure) -> Tensor:
        """Return the transformed outputs as (rows, outputs), in the caller's gradient mode."""
        return self._transform_outputs(self._call_model(inputs, structure))

    def predict_batch(self, matrix: Tensor, structure: BatchStructure) -> Tensor:
        """Return the transformed outputs of one model call as (rows, outputs), without gradients."""
        self._require_evaluation_mode()
        is_accelerated = len(matrix) >= _MIN_ACCELERATED_ROWS
        with torch.no_grad(), accelerate_linear_layers(self.module) if is_accelerated else nullcontext():
            outputs = self._call_model(self.split_inputs(matrix, structure), structure)
            if self.returns_logits is None:
                self.output_count = outputs.shape[1]
                self.returns_logits = self._detect_logits(outputs, matrix[:1], structure)
            if self.output == "probability" and not self.returns_logits:
                # Raises unless the outputs are probabilities.
                compute_probabilities(self.describe_outputs(self.output_count), outputs.double().cpu().numpy())
            return self._transform_outputs(outputs)

    def _call_model(self, inputs: list[Tensor], structure: BatchStructure) -> Tensor:
        row_count = len(inputs[0])
        try:
            result = self.model(**structure.pack_arrays(inputs)) if structure.keys else self.model(*inputs)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            if is_out_of_memory(error):
                raise
            description = " and ".join(map(_describe_tensor, inputs))
            raise WhysoError(f"The network failed on a batch of the shape {description}: {error}") from error
        result = getattr(result, "logits", result)
        if isinstance(result, Tensor) and (row_count <= 1 or result.shape[:1] == (row_count,)):
            return result.reshape(row_count, -1)
        actual = f"the shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise WhysoError(
            f"The network must return one tensor with a row for each input; got {actual} for {row_count} inputs."
        )

    def _detect_logits(self, outputs: Tensor, row: Tensor, structure: BatchStructure) -> bool:
        """Several outputs are logits, unless they are a probability distribution or come from a sigmoid."""
        if outputs.shape[1] <= 1:
            return False
        if not ((outputs >= 0) & (outputs <= 1)).all():
            return True
        if ((outputs.sum(1) - 1).abs() < _PROBABILITY_SUM_TOLERANCE).all():
            return False
        with _SigmoidDetector() as detector:
            self._call_model(self.split_inputs(row, structure), structure)
        return not detector.ends_with_sigmoid

    def _transform_outputs(self, outputs: Tensor) -> Tensor:
        if not callable(self.output):
            return outputs.softmax(1) if self.output and self.returns_logits else outputs
        try:
            # The unbound method raises a TypeError for anything but a tensor.
            return Tensor.reshape(self.output(outputs), len(outputs), -1)
        except (RuntimeError, TypeError, AttributeError) as error:
            raise WhysoError(f"For this method, the output function must take and return tensors: {error}") from error

    def _require_evaluation_mode(self) -> None:
        if any(module.training for module in self.module.modules()):
            raise WhysoError(
                "The network is in training mode, in which its outputs may be random or depend on the batch. "
                "Call its eval() first."
            )

    def _predict_inputs(self, batch: Any) -> Tensor:
        """Return the outputs for a batch in any form that a masker produces."""
        if isinstance(batch, Mixture):
            return self.predict_mixture(batch)
        if isinstance(batch, list):  # token ids of different lengths
            if not hasattr(batch[0], "shape"):
                raise WhysoError(
                    f"A network takes arrays of numbers; got a {type(batch[0]).__name__}. Wrap it in a function."
                )
            return torch.cat([self._predict_inputs(ids[None]) for ids in batch])
        table = as_stack_or_table(batch, "A batch")
        structure = self.infer_structure(table)
        return self.predict_matrix(self.upload_table(table, structure), structure)


class _SigmoidDetector(TorchFunctionMode):
    """Records whether the latest function that computed a tensor was a sigmoid."""

    ends_with_sigmoid = False

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if isinstance(result, Tensor) and name not in _SHAPE_FUNCTIONS:
            self.ends_with_sigmoid = "sigmoid" in name and "log" not in name
        return result


def _describe_tensor(tensor: Tensor) -> str:
    return f"{tuple(tensor.shape)} of {str(tensor.dtype).removeprefix('torch.')}"


def _compute_checksums(tensors: list[Tensor]) -> list[float]:
    """Return the sum of each tensor, with one transfer for each device and dtype."""
    sums: defaultdict[object, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        if not tensor.is_meta:
            sums[tensor.device, tensor.dtype].append(tensor.detach().sum())
    return [checksum for group in sums.values() for checksum in torch.stack(group).tolist()]


def _infer_common_dtype(table: Table) -> np.dtype[Any]:
    is_integer = not table.non_numeric_columns and all(
        table.get_numeric_dtype(column).kind in "iu" for column in range(table.width)
    )
    return np.dtype(np.int64 if is_integer else np.float64)
