"""The array operations of the estimators, on NumPy arrays or on tensors in a CUDA device's memory.

An estimator is written once, with these methods and with the operators and `xp` functions that NumPy and PyTorch
share. Random numbers always come from NumPy, so a seed selects the same coalitions on every backend.
"""

import sys
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from whyso.core.arrays import Array, Floats, Ints

BackendArray: TypeAlias = Any  # a NumPy array or a tensor
DEVICE_TYPES = ("cuda",)  # MPS has no float64, in which the estimators accumulate


class Backend:
    """NumPy. `block_scale` multiplies the number of model inputs that an estimator processes at once."""

    xp: Any = np
    block_scale = 1

    def upload(self, array: Array) -> BackendArray:
        """Return a host array as an array of this backend."""
        return array

    def download(self, array: BackendArray) -> Array:
        """Return an array of this backend as a host array."""
        return np.asarray(array)

    def zeros(self, shape: tuple[int, ...]) -> BackendArray:
        """Return float64 zeros."""
        return np.zeros(shape)

    def arange(self, start: int, stop: int) -> BackendArray:
        """Return the integers from `start` to `stop - 1`."""
        return np.arange(start, stop)

    def cast(self, array: BackendArray, dtype: Any) -> BackendArray:
        """Return `array` in C order with `dtype`, an attribute of `xp`."""
        return np.ascontiguousarray(array, dtype)

    def take(self, array: BackendArray, indices: BackendArray, axis: int = 0) -> BackendArray:
        """Return the slices of `array` at the 1-dimensional `indices`."""
        return array.take(indices, axis=axis)

    def take_along_axis(self, array: BackendArray, indices: BackendArray, axis: int) -> BackendArray:
        """Return the items of `array` at `indices`, which has the same number of axes."""
        return np.take_along_axis(array, indices, axis)

    def repeat_rows(self, matrix: BackendArray, count: int) -> BackendArray:
        """Return `matrix` with each row repeated `count` times."""
        return matrix if count == 1 else matrix.repeat(count, axis=0)

    def compute_ranks(self, keys: BackendArray) -> BackendArray:
        """Return the rank of each key within its row."""
        ranks = np.empty(keys.shape, np.int32)
        np.put_along_axis(ranks, keys.argsort(1), np.arange(keys.shape[1], dtype=np.int32), 1)
        return ranks

    def sum_segments(self, array: BackendArray, offsets: Ints) -> BackendArray:
        """Sum the rows from each of the increasing host `offsets` to the next, or to the end."""
        return np.add.reduceat(array, offsets)

    def invert_cholesky_factor(self, matrix: BackendArray) -> BackendArray:
        """Return the inverse of the lower Cholesky factor of `matrix`, which may be overwritten."""
        from scipy import linalg

        factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        return linalg.lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]


class TorchBackend(Backend):
    """PyTorch on one device."""

    block_scale = 32

    def __init__(self, device: Any) -> None:
        self.xp = sys.modules["torch"]
        self.device = device

    def upload(self, array: Array) -> BackendArray:
        """Return a host array as an array of this backend."""
        tensor = self.xp.from_numpy(np.require(array, requirements=["C", "W"]))
        # CUDA stages pageable memory before it returns, so `array` may change afterwards.
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def download(self, array: BackendArray) -> Array:
        """Return an array of this backend as a host array."""
        return np.asarray(array.cpu().numpy())

    def zeros(self, shape: tuple[int, ...]) -> BackendArray:
        """Return float64 zeros."""
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.device)

    def arange(self, start: int, stop: int) -> BackendArray:
        """Return the integers from `start` to `stop - 1`."""
        return self.xp.arange(start, stop, device=self.device)

    def cast(self, array: BackendArray, dtype: Any) -> BackendArray:
        """Return `array` in C order with `dtype`, an attribute of `xp`."""
        return array.to(dtype).contiguous()

    def take(self, array: BackendArray, indices: BackendArray, axis: int = 0) -> BackendArray:
        """Return the slices of `array` at the 1-dimensional `indices`."""
        return array.index_select(axis, indices)

    def take_along_axis(self, array: BackendArray, indices: BackendArray, axis: int) -> BackendArray:
        """Return the items of `array` at `indices`, which has the same number of axes."""
        return self.xp.take_along_dim(array, indices, axis)

    def repeat_rows(self, matrix: BackendArray, count: int) -> BackendArray:
        """Return `matrix` with each row repeated `count` times."""
        return matrix[:, None].expand(-1, count, -1).flatten(0, 1)

    def compute_ranks(self, keys: BackendArray) -> BackendArray:
        """Return the rank of each key within its row."""
        order = keys.argsort(1)
        return self.xp.empty_like(order).scatter_(1, order, self.arange(0, keys.shape[1]).expand_as(order))

    def sum_segments(self, array: BackendArray, offsets: Ints) -> BackendArray:
        """Sum the rows from each of the increasing host `offsets` to the next, or to the end."""
        # Unlike `index_add_`, this adds in a fixed order.
        bounds = self.upload(np.append(offsets, len(array)))
        return self.xp.segment_reduce(array, "sum", offsets=bounds, unsafe=True)

    def invert_cholesky_factor(self, matrix: BackendArray) -> BackendArray:
        """Return the inverse of the lower Cholesky factor of `matrix`, which may be overwritten."""
        identity = self.xp.eye(len(matrix), dtype=matrix.dtype, device=self.device)
        return self.xp.linalg.solve_triangular(self.xp.linalg.cholesky(matrix), identity, upper=False)

    def get_free_bytes(self) -> int:
        """Return the device's free memory, including what PyTorch has cached for reuse."""
        statistics = self.xp.cuda.memory_stats_as_nested_dict(self.device)
        reserved_bytes = statistics["reserved_bytes"]["all"]["current"]
        allocated_bytes = statistics["allocated_bytes"]["all"]["current"]
        free_bytes, _ = self.xp.cuda.mem_get_info(self.device)
        return int(free_bytes + reserved_bytes - allocated_bytes)

    def count_allocated_bytes(self) -> int:
        """Return the total size of all allocations so far, including those that were freed."""
        return int(self.xp.cuda.memory_stats_as_nested_dict(self.device)["allocated_bytes"]["all"]["allocated"])


HOST = Backend()
get_torch_backend = cache(TorchBackend)  # one for each device


def select_backend(device: Any) -> Backend:
    """Return the backend for a model on the PyTorch `device`."""
    return get_torch_backend(device) if getattr(device, "type", device) in DEVICE_TYPES else HOST


def get_backend(array: BackendArray) -> Backend:
    """Return the backend that holds `array`."""
    return HOST if isinstance(array, np.ndarray) else get_torch_backend(array.device)


def to_host(array: BackendArray) -> Floats:
    """Return an array of any backend as a NumPy array."""
    return get_backend(array).download(array)
