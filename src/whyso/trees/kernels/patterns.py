"""A row's pattern at a node has one bit for each player on the path, which is set if the row fails one of its splits.

A mix of a row and a background row reaches a leaf only if their patterns are compatible: no bit is set in both.
"""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.core.jit import inlined
from whyso.trees.kernels.blocks import BLOCK_SIZE, mask_first_rows
from whyso.trees.kernels.forest import Forest, Step
from whyso.trees.kernels.lanes import (
    allocate_aligned,
    count_bits,
    find_lowest_bit,
    is_equal,
    load,
    load_scalar,
    select,
    store,
)
from whyso.trees.kernels.vectors import LaneCount

MAX_MERGED_PLAYERS = 18  # on longer paths patterns rarely repeat, and a table of them would be too large

# The player of path rank r is bit `r & BIT_INDEX_MASK` of word `r >> WORD_SHIFT`.
WORD_SHIFT = 5
WORD_BITS = 1 << WORD_SHIFT
BIT_INDEX_MASK = WORD_BITS - 1

_UNROLLED_ENTRIES = 4


class Patterns(NamedTuple):
    """The patterns of some rows at both children of a split.

    A word of a row's pattern is `bits[offset + (2 * word + side) * plane_size + row]`. Side 0 is left, and 1 is right.
    """

    bits: Array
    offset: int
    plane_size: int


class PatternStack(NamedTuple):
    """One `Patterns` for each depth of a traversal, at intervals of `depth_stride`."""

    bits: Array
    depth_stride: int
    plane_size: int

    @classmethod
    def from_forest(cls, forest: Forest, row_count: int) -> "PatternStack":
        """Allocate a stack for `row_count` rows that fits every tree of `forest`."""
        plane_size = (row_count + BLOCK_SIZE - 1) & -BLOCK_SIZE
        word_count = -(-forest.max_player_count // WORD_BITS)
        depth_stride = 2 * word_count * plane_size
        return cls(allocate_aligned(forest.stack_size // 2 * depth_stride, np.uint32), depth_stride, plane_size)


class BackgroundEntries(NamedTuple):
    """The background at one split: entries `start` up to `stop` of `patterns` and `weights`."""

    patterns: Patterns
    weights: Floats
    start: int
    stop: int


@inlined
def count_words(step: Step) -> int:
    """Return the number of words in a pattern at the children of `step`."""
    return (step.path_player_count + BIT_INDEX_MASK) >> WORD_SHIFT


@inlined
def get_step_patterns(step: Step, stack: PatternStack, first_row: int) -> Patterns:
    """Return the patterns at `step` and its sibling, starting at `first_row`."""
    depth = step.stack_index >> 1
    return Patterns(stack.bits, depth * stack.depth_stride + first_row, stack.plane_size)


@inlined
def get_child_patterns(step: Step, stack: PatternStack, first_row: int) -> Patterns:
    """Return the patterns at the children of `step`, starting at `first_row`."""
    depth = step.stack_index >> 1
    return Patterns(stack.bits, (depth + 1) * stack.depth_stride + first_row, stack.plane_size)


@inlined
def write_child_patterns(step: Step, left_mask: int, stack: PatternStack, first_row: int, lanes: LaneCount) -> None:
    """Write the patterns at both children of `step`, for the block that starts at `first_row`."""
    step_offset = get_step_patterns(step, stack, first_row).offset + (step.stack_index & 1) * stack.plane_size
    child_offset = get_child_patterns(step, stack, first_row).offset
    word = 0
    while True:
        word_offset = 2 * word * stack.plane_size
        inherited = load(stack.bits, step_offset + word_offset, lanes)
        # A word whose first player is new to the path still holds the bits of another path.
        passed = inherited & (0 if step.previous_stack_index == 0 and step.path_rank == WORD_BITS * word else -1)
        player_bit = 1 << (step.path_rank & BIT_INDEX_MASK) if step.path_rank >> WORD_SHIFT == word else 0
        failed = passed | player_bit
        store(stack.bits, child_offset + word_offset, select(left_mask, passed, failed))
        store(stack.bits, child_offset + word_offset + stack.plane_size, select(left_mask, failed, passed))
        word += 1
        if word >= count_words(step):
            return


@inlined
def get_word(patterns: Patterns, side: int, word: int, row: int) -> int:
    """Return one uint32 word of a row's pattern."""
    bits: int = load_scalar(patterns.bits, patterns.offset + (2 * word + side) * patterns.plane_size + row)
    return bits


@inlined
def count_failures(patterns: Patterns, side: int, row: int, word_count: int) -> int:
    """Return the number of players that a row fails."""
    failure_count = count_bits(get_word(patterns, side, 0, row))
    word = 1
    while word < word_count:
        failure_count += count_bits(get_word(patterns, side, word, row))
        word += 1
    return failure_count


@inlined
def mask_compatible(row_patterns: Patterns, entries: BackgroundEntries, side: int, start: int, word_count: int) -> int:
    """Return the mask of the entries, in the block at `start`, that are compatible with the first row's pattern."""
    background = entries.patterns
    mask = mask_first_rows(entries.stop - start)
    word = 0
    while True:
        offset = background.offset + (2 * word + side) * background.plane_size + start
        conflicts = load(background.bits, offset, BLOCK_SIZE) & get_word(row_patterns, side, word, 0)
        mask &= is_equal(conflicts, 0)
        word += 1
        if word >= word_count:
            return mask


@inlined
def list_compatible(
    row_patterns: Patterns, entries: BackgroundEntries, side: int, word_count: int, entry_indices: Array
) -> int:
    """Write the indices of the compatible entries to `entry_indices`, and return their number."""
    entry_count = 0
    start = entries.start
    while start < entries.stop:
        mask = mask_compatible(row_patterns, entries, side, start, word_count)
        position = entry_count
        entry_count += count_bits(mask)
        while True:
            # Writing several at a time, even past the last, avoids most mispredicted branches.
            for _ in range(_UNROLLED_ENTRIES):
                entry_indices[np.uint64(position)] = start + find_lowest_bit(mask)
                position += 1
                mask &= mask - 1
            if not mask:
                break
        start += BLOCK_SIZE
    return entry_count
