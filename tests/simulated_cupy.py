"""The part of CuPy that whyso uses, on NumPy arrays, for Numba's CUDA simulator. It counts copies to the host."""

from contextlib import nullcontext

import numpy as np

float64 = np.float64
copied_sizes = []


class ndarray:  # noqa: N801 (the name in CuPy)
    device = nullcontext()

    def __init__(self, cells):
        self.cells = cells
        self.shape, self.ndim, self.dtype, self.itemsize = cells.shape, cells.ndim, cells.dtype, cells.itemsize

    def __getitem__(self, key):
        return ndarray(self.cells[key])

    def __dlpack_device__(self):
        return 2, 0

    def astype(self, dtype):
        return ndarray(self.cells.astype(dtype))

    def reshape(self, shape):
        return ndarray(self.cells.reshape(shape))

    def get(self):
        copied_sizes.append(self.cells.size)
        return self.cells.copy()


def asarray(cells):
    return ndarray(np.array(cells))


def empty(shape, dtype):
    return ndarray(np.full(shape, np.nan, dtype))
