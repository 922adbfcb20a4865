"""The private PyTorch APIs that whyso uses, which have no public equivalent. No other module may use them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_structure, tree_unflatten

__all__ = [
    "EagerDispatchMode",
    "Operation",
    "TreeSpec",
    "apply_onednn_linear",
    "get_schema_arguments",
    "get_version",
    "has_onednn_linear",
    "list_state_tensors",
    "tree_flatten",
    "tree_leaves",
    "tree_structure",
    "tree_unflatten",
]

Operation = Any  # an ATen operator overload, or a Python function that replaces one


class EagerDispatchMode(TorchDispatchMode):
    """A context in which `__torch_dispatch__` receives every ATen operation."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import TorchDynamo, which takes about a second


def get_schema_arguments(operation: Operation) -> list[torch.Argument]:
    """Return the declared arguments of an ATen operation, or none for a Python function."""
    schema = getattr(operation, "_schema", None)
    return list(schema.arguments) if schema else []


def get_version(tensor: Tensor) -> int | None:
    """Return the number of in-place changes to `tensor`, or None for an inference tensor, which has no counter."""
    return None if tensor.is_inference() else tensor._version


def list_state_tensors(network: nn.Module) -> list[Tensor]:
    """Return the parameters and buffers. `parameters()` and `buffers()` take three times as long."""
    return [
        tensor
        for module in network.modules()
        for tensors in (module._parameters, module._buffers)
        for tensor in tensors.values()
        if tensor is not None
    ]


def has_onednn_linear() -> bool:
    """Return whether this build of PyTorch supports `apply_onednn_linear`."""
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `inputs @ weight.T + bias` for dense float32 tensors on the CPU, computed by oneDNN."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight.contiguous(), bias, "none", [], "")
    return outputs
