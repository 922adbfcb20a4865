"""The `device` option, and arrays in the memory of a CUDA device."""

import sys
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError

Device = Literal["auto", "cpu", "cuda"]


def get_device_library(array: Any) -> ModuleType | None:
    """Return `cupy` for a CuPy array, `torch` for a CUDA tensor, and None for anything else."""
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        return cupy
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor) and array.is_cuda:
        return torch
    return None


def copy_to_host(array: Any) -> Array:
    """Copy a CuPy array or a CUDA tensor to a NumPy array."""
    is_cupy = get_device_library(array) is sys.modules.get("cupy")
    return np.asarray(array.get() if is_cupy else array.cpu())


def require_model_device(model: object, device: Device) -> None:
    """Raise unless a model that is explained without the tree kernels runs on `device`."""
    if device == "auto":
        return
    torch = sys.modules.get("torch")
    parameters = list(model.parameters()) if torch and isinstance(model, torch.nn.Module) else []
    if parameters and parameters[0].is_cuda != (device == "cuda"):
        raise WhysoError(
            f"device={device!r}, but the network's parameters are on {parameters[0].device}. "
            f"Move the network with .to({device!r}), or use device='auto'."
        )
    if not parameters and device == "cuda":
        raise WhysoError(
            "device='cuda' is for exact values of a tree model's raw output, and for a PyTorch network on a CUDA "
            "device. This request needs another method. Use device='auto'."
        )


class DeviceArray:
    """A CuPy array or CUDA tensor, with a host copy that is made on first access."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape: tuple[int, ...] = tuple(array.shape)

    @cached_property
    def host(self) -> Array:
        """The array in host memory."""
        return copy_to_host(self.array)

    def __reduce__(self) -> tuple[object, tuple[Array]]:
        # The process that unpickles it may have no device.
        return np.asarray, (self.host,)


class _HostField:
    """A descriptor that reads `values` as a NumPy array. It stores the field in the instance's `__dict__`."""

    def __get__(self, instance: object, owner: type) -> Array:
        if instance is None:
            raise AttributeError("values")  # tells `dataclass` that the field has no default
        stored: Array | DeviceArray = vars(instance)["values"]
        return stored.host if isinstance(stored, DeviceArray) else stored

    def __set__(self, instance: object, value: Array | DeviceArray) -> None:
        vars(instance)["values"] = value


class DeviceValues:
    """A result whose `values` field may store a `DeviceArray`, and still reads as a NumPy array."""

    @property
    def device_values(self) -> Any:
        """`values` as a CuPy array or CUDA tensor, if the tree kernels ran on one; otherwise None."""
        stored = vars(self)["values"]
        return stored.array if isinstance(stored, DeviceArray) else None

    if not TYPE_CHECKING:
        values = _HostField()
