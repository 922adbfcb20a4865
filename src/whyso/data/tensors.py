"""Recognizes PyTorch, CuPy and JAX arrays without importing their libraries, and converts them to NumPy."""

import sys
from typing import Any

import numpy as np

from whyso.core.arrays import Array


def is_tensor(value: object) -> bool:
    """Return whether `value` is a PyTorch tensor."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_cupy(value: object) -> bool:
    """Return whether `value` is a CuPy array."""
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def is_jax_array(value: object) -> bool:
    """Return whether `value` is a JAX array."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_array(value: object) -> bool:
    """Return whether `value` is a NumPy, CuPy or JAX array, or a tensor."""
    return isinstance(value, np.ndarray) or is_tensor(value) or is_cupy(value) or is_jax_array(value)


def as_array(value: Any) -> Array:
    """Return `value` as a NumPy array on the host. bfloat16, which NumPy lacks, becomes float32."""
    if is_cupy(value):
        return np.asarray(value.get())
    if is_jax_array(value):
        return np.array(value, np.float32 if value.dtype == "bfloat16" else None)  # a view would be read-only
    if not is_tensor(value):
        return np.asarray(value)
    tensor = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(tensor.detach().cpu().numpy())
