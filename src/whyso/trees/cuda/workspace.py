"""The memory and the stream that one chunk of rows needs, pooled because pinned memory is slow to allocate."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda

from whyso.core.arrays import Array, Floats
from whyso.trees.cuda.jit import CudaArray

MAX_WORKSPACES = 8  # in use by one call, and kept for each device between calls


class WorkspaceSize(NamedTuple):
    """Counts of 8-byte cells. The staging buffers hold a chunk's input, and later each of its results."""

    staging: int
    features: int
    sums: int


POOLED_SIZE = WorkspaceSize(staging=1 << 21, features=1 << 22, sums=1 << 22)


class Workspace:
    """A stream with its buffers."""

    def __init__(self, size: WorkspaceSize) -> None:
        self.stream = cuda.stream()
        self.host_staging = cuda.pinned_array(size.staging, np.float64)
        self.device_staging = cuda.device_array(size.staging, np.float64)
        self.features = cuda.device_array(size.features, np.float64)
        self.sums = cuda.device_array(size.sums, np.int64)

    def upload_matrix(self, matrix: Array) -> CudaArray:
        """Start to copy a matrix to the device. It keeps its memory order, and float32 stays float32."""
        dtype = np.float32 if matrix.dtype == np.float32 else np.float64
        is_column_major = matrix.strides[0] < matrix.strides[1]
        source = matrix.T if is_column_major else matrix
        host_cells = self.host_staging.view(dtype)[: matrix.size]
        host_cells.reshape(source.shape)[:] = source
        device_cells = self.device_staging.view(dtype)[: matrix.size]
        device_cells.copy_to_device(host_cells, stream=self.stream)
        return device_cells.reshape(matrix.shape, order="F" if is_column_major else "C")

    def download_result(self, result: Floats) -> None:
        """Copy the start of `device_staging` to `result`, once the stream has written it."""
        host_cells = self.host_staging[: result.size]
        self.device_staging[: result.size].copy_to_host(host_cells, stream=self.stream)
        self.stream.synchronize()
        result[:] = host_cells.reshape(result.shape)


@cache
def get_pool(device_index: int) -> list[Workspace]:
    """Return the device's idle workspaces, of which `borrow_workspace` keeps at most `MAX_WORKSPACES`."""
    return []


@contextmanager
def borrow_workspace(device_index: int, size: WorkspaceSize) -> Iterator[Workspace]:
    """Yield a workspace of at least `size` on the current device, and wait for its stream on exit."""
    is_pooled = all(count <= pooled_count for count, pooled_count in zip(size, POOLED_SIZE))
    pool = get_pool(device_index) if is_pooled else []
    try:
        workspace = pool.pop()
    except IndexError:
        workspace = Workspace(POOLED_SIZE if is_pooled else size)
    try:
        yield workspace
    finally:
        workspace.stream.synchronize()
    if len(pool) < MAX_WORKSPACES:
        pool.append(workspace)
