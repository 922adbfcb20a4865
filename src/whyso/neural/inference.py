"""Contexts that run a network for its predictions, and restore its state afterwards."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from whyso.core.forks import PerProcess
from whyso.neural.torch_internals import apply_onednn_linear, has_onednn_linear

_MIN_ONEDNN_MULTIPLICATIONS = 1 << 21
_backend_flags_lock = PerProcess(threading.RLock)  # the flags in `torch.backends` apply to every thread


@contextmanager
def enter_prediction_mode(network: nn.Module) -> Iterator[None]:
    """Disable dropout and gradients within the context, and restore every module's mode on exit."""
    training_modules = [module for module in network.modules() if module.training]
    try:
        for module in training_modules:
            module.training = False
        # Not `inference_mode`: a tensor that the network cached there could never be used for gradients again.
        with torch.no_grad(), accelerate_linear_layers(network):
            yield
    finally:
        for module in training_modules:
            module.training = True


@contextmanager
def disable_fused_kernels() -> Iterator[None]:
    """Disable oneDNN and cuDNN within the context. They run a whole recurrent layer as one operation."""
    backends: Any = torch.backends
    with _backend_flags_lock.get():
        had_onednn = backends.mkldnn.enabled
        had_cudnn = backends.cudnn.enabled
        backends.mkldnn.enabled = False
        backends.cudnn.enabled = False
        try:
            yield
        finally:
            backends.mkldnn.enabled = had_onednn
            backends.cudnn.enabled = had_cudnn


def get_device(network: nn.Module) -> torch.device:
    """Return the device of the network's first parameter or buffer, or the CPU if it has none."""
    tensors = chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def accelerate_linear_layers(network: nn.Module) -> AbstractContextManager[object]:
    """Return a context in which a network on the CPU runs its large linear layers with oneDNN."""
    if get_device(network).type == "cpu" and _is_onednn_enabled():
        return _OneDnnLinearMode()
    return nullcontext()


def multiply_transposed(inputs: Tensor, weight: Tensor) -> Tensor:
    """Return `inputs @ weight.T`, with oneDNN where that is faster."""
    if _can_use_onednn(inputs, weight, None) and _is_onednn_enabled():
        return apply_onednn_linear(inputs, weight, None)
    return inputs @ weight.T


class _OneDnnLinearMode(TorchFunctionMode):
    """PyTorch multiplies float32 matrices with MKL, which on AMD processors takes twice as long as oneDNN."""

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        if func is nn.functional.linear and len(args) == 3 and _can_use_onednn(*args):
            return apply_onednn_linear(*args)
        return func(*args, **(kwargs or {}))


def _is_onednn_enabled() -> bool:
    backends: Any = torch.backends
    is_enabled = backends.mkl.is_available() and backends.mkldnn.enabled and not torch.is_autocast_enabled("cpu")
    return bool(is_enabled and has_onednn_linear())


def _can_use_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    tensors = [inputs, weight] if bias is None else [inputs, weight, bias]
    return (
        all(type(tensor) in (Tensor, nn.Parameter) and tensor.dtype == torch.float32 for tensor in tensors)
        and weight.ndim == 2
        and inputs.ndim >= 2
        and inputs.numel() * weight.shape[0] >= _MIN_ONEDNN_MULTIPLICATIONS
        and all(tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested for tensor in tensors)
        and (bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous()))
    )
