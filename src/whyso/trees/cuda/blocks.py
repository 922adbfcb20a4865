"""A chunk of rows on the device, in the blocked layout of `kernels/blocks.py`, so that a warp's accesses coalesce.

Targets are summed in 64-bit fixed point. Integer addition is associative, so a row's values do not depend on how its
trees are divided among threads, or on the other rows of the call.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from whyso.core.arrays import Bools, Ints
from whyso.trees.cuda.jit import CudaArray, cuda_kernel, device_function, get_row_index, get_unit_range, upload_array
from whyso.trees.kernels.blocks import BLOCK_SIZE
from whyso.trees.nodes import AT_MOST_NONZERO, IN_SET, ZERO_TOLERANCE


class Chunk(NamedTuple):
    """The rows in flight. `features` holds float64, and `sums` int64."""

    features: CudaArray
    sums: CudaArray
    row_count: int
    feature_count: int
    target_count: int


@device_function
def get_row_views(chunk: Chunk, row: int) -> tuple[CudaArray, CudaArray]:
    """Return views of the features and sums, in which the row's item i is at `i * BLOCK_SIZE`."""
    lane = row % BLOCK_SIZE
    block_start = row - lane
    feature_offset = block_start * chunk.feature_count + lane
    sum_offset = block_start * chunk.target_count + lane
    return chunk.features[feature_offset:], chunk.sums[sum_offset:]


@device_function
def add_to_target(sums: CudaArray, target: int, value: float) -> None:
    """Add `value`, which is already scaled to fixed point, to one of a row's sums."""
    cuda.atomic.add(sums, np.uint64(target) * np.uint64(BLOCK_SIZE), np.int64(value))


@device_function
def goes_left(split: Any, sets: CudaArray, features: CudaArray) -> bool:
    """Return whether the row with `features` takes the left branch of `split`."""
    value = features[np.uint64(np.uint32(split["feature"])) * np.uint64(BLOCK_SIZE)]
    rule = split["rule"]
    is_left = _is_in_set(split, sets, value) if rule == IN_SET else value <= split["threshold"]
    is_missing = math.isnan(value) | ((rule == AT_MOST_NONZERO) & (abs(value) <= ZERO_TOLERANCE))
    missing_left = split["missing_left"]
    return bool(missing_left if is_missing else is_left)


@device_function
def _is_in_set(split: Any, sets: CudaArray, value: float) -> bool:
    is_above_minimum = value > -1.0 if split["truncates"] else value >= 0.0
    if not is_above_minimum or value >= 64.0 * split["set_words"]:
        return False
    code = np.int64(value)
    word = sets[split["set_start"] + (code >> 6)]
    return bool(word >> np.uint64(code & 63) & np.uint64(1))


class FeatureReader(NamedTuple):
    """Feature f is column `columns[f]` of a matrix. A cell that equals `missing` in float32 is read as NaN.

    `nonfinite_rows` receives the index of a row with a NaN, and then that of a row with an infinite value.
    """

    columns: CudaArray
    is_single: CudaArray
    missing: float
    nonfinite_rows: CudaArray

    @classmethod
    def create(cls, columns: Ints, is_single: Bools, missing: float) -> "FeatureReader":
        """Return a reader with its arrays on the device. Features with `is_single` are rounded to float32."""
        nonfinite_rows = upload_array(np.zeros(2, np.int64))
        return cls(upload_array(columns.astype(np.int64)), upload_array(is_single), float(missing), nonfinite_rows)


@cuda_kernel
def load_features(reader: FeatureReader, matrix: CudaArray, first_row: int, chunk: Chunk) -> None:
    """Write the chunk's features from the rows of `matrix` that start at `first_row`."""
    row = get_row_index()
    if row >= chunk.row_count:
        return
    features, _ = get_row_views(chunk, row)
    start, stop = get_unit_range(chunk.feature_count)
    for feature in range(start, stop):
        value = np.float64(matrix[first_row + row, reader.columns[feature]])
        if np.float32(value) == np.float32(reader.missing):
            value = np.float64(np.nan)
        if not math.isfinite(value):
            reader.nonfinite_rows[0 if math.isnan(value) else 1] = first_row + row
        features[feature * BLOCK_SIZE] = np.float32(value) if reader.is_single[feature] else value


@cuda_kernel
def clear_sums(chunk: Chunk) -> None:
    """Set the chunk's sums to 0."""
    row = get_row_index()
    if row >= chunk.row_count:
        return
    _, sums = get_row_views(chunk, row)
    start, stop = get_unit_range(chunk.target_count)
    for target in range(start, stop):
        sums[target * BLOCK_SIZE] = 0


@cuda_kernel
def store_results(targets: CudaArray, factors: CudaArray, result: CudaArray, offset: int, chunk: Chunk) -> None:
    """Write `factors[cell] * sums[targets[cell]]` for each cell of each row, to the flat `result` from `offset` on."""
    row = get_row_index()
    if row >= chunk.row_count:
        return
    _, sums = get_row_views(chunk, row)
    row_offset = offset + row * len(targets)
    start, stop = get_unit_range(len(targets))
    for cell in range(start, stop):
        result[row_offset + cell] = factors[cell] * sums[targets[cell] * BLOCK_SIZE] + 0.0  # never -0.0
