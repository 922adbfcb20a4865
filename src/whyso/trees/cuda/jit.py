"""How CUDA kernels are compiled and launched.

A kernel gives each row a thread. Its work is a sequence of units, such as trees, which the grid's second axis divides
into groups, so that a few rows still fill the device. The third axis divides the rows into bands. A device starts its
blocks in order, so it runs all groups of one band together, and their features and sums stay in its L2 cache.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import cuda
from numba.cuda import to_device
from numba.cuda.core import config

from whyso.core.arrays import Array
from whyso.core.kernel_cache import jit_with_cache

F = TypeVar("F", bound=Callable[..., Any])
CudaArray = Any  # in the memory of a device
Stream = Any

MAX_KERNEL_VARIANTS = 64  # of each kernel, in memory
THREADS_PER_BLOCK = 128
_TARGET_THREAD_COUNT = 1 << 21  # several times what a device runs at once, so that the last wave matters little
_MAX_GROUP_COUNT = 65_535
_BLOCKS_PER_BAND = 128
_launch_lock = threading.Lock()  # Numba's simulator runs one kernel at a time

# numba-cuda 0.30 refers to this alias when it first compiles, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)


def cuda_kernel(function: Callable[..., None]) -> Any:
    """Return `function` as a kernel for `launch_kernel`. It is compiled on first use, and cached on disk."""
    return jit_with_cache(cuda.jit, function)


def device_function(function: F) -> F:
    """Return `function` as a helper that kernels can call."""
    return cast(F, cuda.jit(device=True)(function))


def round_capacity(count: int) -> int:
    """Return the size of a thread's array for `count` items. Each size is a separate compilation."""
    return 1 << (count - 1).bit_length()


def upload_array(array: Array) -> CudaArray:
    """Copy `array` to the device.

    Modules with kernels call this, because the simulator replaces a module's `cuda` while its kernel runs.
    """
    return to_device(array if array.size else np.zeros(1, array.dtype))  # an empty array would have a null pointer


def launch_kernel(kernel: Any, stream: Stream, row_count: int, unit_count: int, *arguments: object) -> None:
    """Start `kernel(*arguments)` on `stream`, with at least one thread for each row."""
    thread_count = min(row_count, THREADS_PER_BLOCK)
    block_count = -(-row_count // thread_count)
    group_count = min(unit_count, -(-_TARGET_THREAD_COUNT // row_count), _MAX_GROUP_COUNT)
    band_count = -(-block_count // _BLOCKS_PER_BAND)
    grid_shape = -(-block_count // band_count), group_count, band_count
    with _launch_lock:
        # Numba warns of every small grid, which a caller with few rows can do nothing about.
        had_warnings = config.CUDA_LOW_OCCUPANCY_WARNINGS
        config.CUDA_LOW_OCCUPANCY_WARNINGS = False
        try:
            kernel[grid_shape, thread_count, stream](*arguments)
        finally:
            config.CUDA_LOW_OCCUPANCY_WARNINGS = had_warnings


@device_function
def get_row_index() -> int:
    """Return this thread's row, which may be past the last."""
    block_index = cuda.blockIdx.z * cuda.gridDim.x + cuda.blockIdx.x
    return int(block_index * cuda.blockDim.x + cuda.threadIdx.x)


@device_function
def get_unit_range(unit_count: int) -> tuple[int, int]:
    """Return the start and stop of the units of this thread's group."""
    group = cuda.blockIdx.y
    return unit_count * group // cuda.gridDim.y, unit_count * (group + 1) // cuda.gridDim.y
