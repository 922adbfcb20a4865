"""Rows in blocks of 64, so that one feature of a block fills whole vectors and one decision fills one mask.

Cell (row, column) is at offset `(row // 64 * width + column) * 64 + row % 64`. A `block_offset` is the offset of a
block's first cell.
"""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.jit import inlined, kernel, routine
from whyso.trees.kernels.forest import Step
from whyso.trees.kernels.lanes import (
    LANES_8,
    LANES_64,
    allocate_aligned,
    gather,
    get_lane_count,
    is_at_most,
    is_at_most_or_nan,
    is_equal,
    load,
    load_scalar,
    select,
    splat,
    store,
    transpose,
    truncate_floats,
)
from whyso.trees.kernels.vectors import LaneCount, LaneVector
from whyso.trees.nodes import AT_MOST, IN_SET, ZERO_TOLERANCE, SplitRecord

BLOCK_SIZE = 64
NARROW_LANES = 8  # float64 values in a cache line; the vector width for a few rows
ALL_ROWS = -1  # the mask with every bit set

# `add_table_rows` reads 4 columns at a time, so a table row has `(column_count + COLUMN_PADDING) & -COLUMN_GROUP`.
COLUMN_GROUP = 4
COLUMN_PADDING = COLUMN_GROUP - 1

_SPECIAL_RULE_LANES = 16
_SPECIAL_RULE_MASK = (1 << _SPECIAL_RULE_LANES) - 1
_SET_WORD_BITS = 64
_SET_WORD_SHIFT = 6  # log2(_SET_WORD_BITS)


class Blocks(NamedTuple):
    """A matrix of shape (row_count, width), stored in blocks."""

    cells: Floats
    row_count: int
    width: int

    @classmethod
    def allocate_zeros(cls, row_count: int, width: int) -> "Blocks":
        """Return a matrix of zeros."""
        padded_row_count = (row_count + BLOCK_SIZE - 1) & -BLOCK_SIZE
        return cls(allocate_aligned(padded_row_count * width, zeroed=True), row_count, width)

    @classmethod
    def from_matrix(cls, matrix: Array, is_float32: Bools) -> "Blocks":
        """Return a copy of `matrix`, in which the columns marked in `is_float32` are rounded to float32."""
        row_count, width = matrix.shape
        is_column_major = matrix.strides[0] < matrix.strides[1]
        # One flat, read-only form for every memory order and dtype, so that there is one kernel to compile.
        source = np.ascontiguousarray(matrix.T if is_column_major else matrix, np.float64).reshape(-1)
        source.flags.writeable = False
        padded_row_count = (row_count + BLOCK_SIZE - 1) & -BLOCK_SIZE
        blocks = cls(allocate_aligned(padded_row_count * width), row_count, width)
        row_stride, column_stride = (1, row_count) if is_column_major else (width, 1)
        _copy_to_blocks(source, row_stride, column_stride, is_float32, *blocks)
        return blocks

    def to_matrix(self) -> Floats:
        """Return an ordinary array of shape (row_count, width)."""
        blocks = self.cells.reshape(-1, self.width, BLOCK_SIZE)
        return blocks.transpose(0, 2, 1).reshape(-1, self.width)[: self.row_count]

    @property
    def lanes(self) -> LaneCount:
        """The vector width that suits the number of rows."""
        return LANES_8 if self.row_count <= NARROW_LANES else LANES_64

    def scatter_columns(self, result: Floats, columns: Ints, result_cells: Ints, signs: Floats) -> None:
        """Set `result[:, result_cells] = signs * self[:, columns]`, with each row of `result` flattened."""
        _scatter_columns(*self, result.reshape(len(result), -1), columns, result_cells, signs)


@kernel
def _copy_to_blocks(
    source: Floats, row_stride: int, column_stride: int, is_float32: Bools, cells: Floats, row_count: int, width: int
) -> None:
    for first_row in range(0, row_count, BLOCK_SIZE):
        block_row_count = min(BLOCK_SIZE, row_count - first_row)
        for feature in range(width):
            offset = first_row * width + feature * BLOCK_SIZE
            column = cells[offset : offset + BLOCK_SIZE]
            source_offset = first_row * row_stride + feature * column_stride
            for lane in range(block_row_count):
                column[lane] = load_scalar(source, source_offset + lane * row_stride)
            for lane in range(block_row_count, BLOCK_SIZE):
                column[lane] = 0.0
            if is_float32[feature]:
                for lane in range(BLOCK_SIZE):
                    column[lane] = np.float32(column[lane])


@kernel
def _scatter_columns(
    cells: Floats, row_count: int, width: int, result: Floats, columns: Ints, result_cells: Ints, signs: Floats
) -> None:
    for first_row in range(0, row_count, NARROW_LANES):
        row_offset = first_row // BLOCK_SIZE * BLOCK_SIZE * width + first_row % BLOCK_SIZE
        for index in range(len(columns)):
            offset = row_offset + columns[index] * BLOCK_SIZE
            result_cell = np.uint64(result_cells[index])
            sign = signs[index]
            for lane in range(min(NARROW_LANES, row_count - first_row)):
                value = sign * load_scalar(cells, offset + lane)
                result[np.uint64(first_row + lane), result_cell] = value + 0.0  # never -0.0


@inlined
def mask_first_rows(row_count: int) -> int:
    """Return the mask of a block's first `row_count` rows."""
    return ALL_ROWS if row_count >= BLOCK_SIZE else (1 << row_count) - 1


@inlined
def evaluate_split(split: SplitRecord, sets: Array, cells: Floats, block_offset: int, lanes: LaneCount) -> int:
    """Return the mask of a block's rows that go left."""
    offset = block_offset + split.feature * BLOCK_SIZE
    if split.rule != AT_MOST:
        return _evaluate_special_rule(split, sets, cells, offset)
    values = load(cells, offset, lanes)
    if get_lane_count(lanes) == NARROW_LANES:  # a second comparison then costs less than a mispredicted branch
        missing_left_mask = -int(split.missing_left)
        return is_at_most(values, split.threshold) | (is_at_most_or_nan(values, split.threshold) & missing_left_mask)
    return is_at_most_or_nan(values, split.threshold) if split.missing_left else is_at_most(values, split.threshold)


@routine
def _evaluate_special_rule(split: SplitRecord, sets: Array, cells: Floats, offset: int) -> int:
    """Return the mask of the rows that go left at an `AT_MOST_NONZERO` or `IN_SET` split."""
    block_mask = 0
    for row in range(0, BLOCK_SIZE, _SPECIAL_RULE_LANES):
        values = load(cells, offset + row, _SPECIAL_RULE_LANES)
        missing_mask = ~is_at_most(values, np.inf)
        if split.rule != IN_SET:
            passing_mask = is_at_most(values, split.threshold)
            missing_mask |= is_at_most(values, ZERO_TOLERANCE) & is_at_most(0.0 - values, ZERO_TOLERANCE)
        else:
            above_minimum = ~is_at_most_or_nan(values, -1.0) if split.truncates else is_at_most(0.0 - values, 0.0)
            below_maximum = ~is_at_most(float(_SET_WORD_BITS * split.set_words) - values, 0.0)
            valid_mask = above_minimum & below_maximum
            codes = truncate_floats(select(valid_mask, values, 0.0))
            if split.set_words == 1:
                words = splat(sets[split.set_start], _SPECIAL_RULE_LANES)
            else:
                words = gather(sets, (codes >> _SET_WORD_SHIFT) + split.set_start)
            member_bits = (words >> (codes & (_SET_WORD_BITS - 1))) & 1
            passing_mask = valid_mask & is_equal(member_bits, 1)
        left_mask = passing_mask | missing_mask if split.missing_left else passing_mask & ~missing_mask
        block_mask |= (left_mask & _SPECIAL_RULE_MASK) << row
    return block_mask


@inlined
def add_masked(sums: Floats, offset: int, mask: int, values: LaneVector | float, lanes: LaneCount) -> None:
    """Add `values` to the vector at `offset`, in the lanes of `mask`."""
    total = load(sums, offset, lanes)
    store(sums, offset, select(mask, total + values, total))


@inlined
def add_leaves(step: Step, left_mask: int, right_mask: int, sums: Floats, block_offset: int, lanes: LaneCount) -> None:
    """Add the step's leaves to the predictions of the rows that reach its left and right children."""
    leaf_mask = (left_mask & -int(step.left_leaf)) | (right_mask & -int(step.right_leaf))
    values = select(left_mask, splat(step.left_value, lanes), step.right_value)
    add_masked(sums, block_offset + step.output * BLOCK_SIZE, leaf_mask, values, lanes)


@inlined
def add_table_rows(
    table: Floats, row_offsets: Ints, row_count: int, targets: Ints, column_count: int, sums: Floats, block_offset: int
) -> None:
    """Add `table[row_offsets[row] + column]` to target `targets[column]`, for each row of a block and each column.

    It transposes 8 rows by 4 columns at a time.
    """
    for column in range(0, column_count, COLUMN_GROUP):
        last_column = column_count - 1
        offset_0 = block_offset + load_scalar(targets, column) * BLOCK_SIZE
        offset_1 = block_offset + load_scalar(targets, min(column + 1, last_column)) * BLOCK_SIZE
        offset_2 = block_offset + load_scalar(targets, min(column + 2, last_column)) * BLOCK_SIZE
        offset_3 = block_offset + load_scalar(targets, min(column + 3, last_column)) * BLOCK_SIZE
        row = 0
        while row < row_count:
            table_rows = (
                load(table, column + load_scalar(row_offsets, row), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 1), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 2), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 3), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 4), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 5), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 6), COLUMN_GROUP),
                load(table, column + load_scalar(row_offsets, row + 7), COLUMN_GROUP),
            )
            columns = transpose(table_rows)
            store(sums, offset_0 + row, load(sums, offset_0 + row, NARROW_LANES) + columns[0])
            if column + 1 < column_count:
                store(sums, offset_1 + row, load(sums, offset_1 + row, NARROW_LANES) + columns[1])
            if column + 2 < column_count:
                store(sums, offset_2 + row, load(sums, offset_2 + row, NARROW_LANES) + columns[2])
            if column + 3 < column_count:
                store(sums, offset_3 + row, load(sums, offset_3 + row, NARROW_LANES) + columns[3])
            row += NARROW_LANES
