"""Boxes: sets of inputs that constrain each variable independently.

A box is an int64 matrix with one row per variable. A row holds the variable's lowest and highest ordered cell, in
columns `LOW` and `HIGH`, and then a bit for each special cell, in the words from `BITS` on. It has no ordered cell if
`row[LOW] > row[HIGH]`. A point is a box with exactly one cell per variable.
"""

from typing import Any

import numpy as np

from whyso.core.arrays import Bools, Ints
from whyso.core.jit import inlined

LOW, HIGH, BITS = range(3)

WORD_BITS = 64
WORD_SHIFT = 6  # bit i of a bit set is in word `i >> WORD_SHIFT`
BIT_MASK = WORD_BITS - 1  # and has the position `i & BIT_MASK` there

# Kernels convert indices to uint64, for which Numba omits the test for a negative index.
Index = int | np.integer[Any]


def find_overlaps(first: Ints, second: Ints) -> Bools:
    """Return, for each variable, whether two boxes share a cell."""
    shares_ordered_cell = np.maximum(first[:, LOW], second[:, LOW]) <= np.minimum(first[:, HIGH], second[:, HIGH])
    shares_special_cell = (first[:, BITS:] & second[:, BITS:]).any(1)
    return np.asarray(shares_ordered_cell | shares_special_cell)


@inlined
def has_overlap(first: Ints, first_row: Index, second: Ints, second_row: Index, width: int) -> bool:
    """Return whether `first[first_row]` and `second[second_row]` share a cell. A row has `width` columns."""
    low = max(first[first_row, LOW], second[second_row, LOW])
    high = min(first[first_row, HIGH], second[second_row, HIGH])
    shares_cell = (low <= high) | (first[first_row, BITS] & second[second_row, BITS] != 0)
    for word in range(BITS + 1, width):
        shares_cell |= first[first_row, word] & second[second_row, word] != 0
    return bool(shares_cell)


@inlined
def is_row_empty(box: Ints, row: Index, width: int) -> bool:
    """Return whether `box[row]` has no cell."""
    return not has_overlap(box, row, box, row, width)


@inlined
def copy_row(source: Ints, source_row: Index, target: Ints, target_row: Index, width: int) -> None:
    """Copy the first `width` columns of `source[source_row]` to `target[target_row]`."""
    for column in range(width):
        target[target_row, column] = source[source_row, column]


@inlined
def copy_box(source: Ints, target: Ints) -> None:
    """Copy every row of `source` to `target`."""
    for row in range(len(source)):
        copy_row(source, np.uint64(row), target, np.uint64(row), source.shape[1])
