"""Counts a background's distinct patterns at each leaf.

Rows with the same pattern are equivalent for a leaf, so the cost of a batch is rows + background and not their product
(the idea is Woodelf's; Nadel and Wettenstein, 2026). Steps are processed in ranges that are short enough for their
patterns to stay in the cache. A step's `position` is its index within its range.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.jit import inlined, routine
from whyso.trees.kernels.blocks import BLOCK_SIZE, Blocks, evaluate_split
from whyso.trees.kernels.forest import Forest, Step, TreeArrays, has_leaf
from whyso.trees.kernels.lanes import allocate_aligned, load, load_scalar, store
from whyso.trees.kernels.patterns import (
    MAX_MERGED_PLAYERS,
    WORD_BITS,
    BackgroundEntries,
    Patterns,
    PatternStack,
    count_words,
    get_child_patterns,
    get_word,
    write_child_patterns,
)

# The cost of a step with a leaf is its number of possible keys, up to `_MAX_STEP_COST`.
_MIN_STEP_COST = 4
_MAX_STEP_COST = 1 << 12
_MAX_RANGE_COST = 1 << 16


class BackgroundPart(NamedTuple):
    """Some background rows, with weights that are padded to whole blocks.

    The weights for output o start at `o * output_stride`.
    """

    features: Blocks
    weights: Floats
    output_stride: int = 0


class BackgroundParts(NamedTuple):
    """A whole background. `is_weighted` says whether its rows have unequal weights."""

    iterate_parts: Callable[[], Iterable[BackgroundPart]]
    total_weight: float
    is_weighted: bool


class StepRange(NamedTuple):
    """Steps `start` up to `stop`. The first of them belongs to the tree whose first step is `root`."""

    root: int
    start: int
    stop: int


class PatternMemo(NamedTuple):
    """A direct-address table from pattern keys to integers. `values[key]` is 0 until that pattern occurs.

    A step's keys start at `key_offsets[position]`. `block_keys` holds the keys of the current block's rows, and
    `used_keys` lists the keys to clear afterwards.
    """

    values: Array
    key_offsets: Ints
    block_keys: Array
    used_keys: Array


class PatternHistogram(NamedTuple):
    """The background at each step of a range: entries `entry_starts[position]` up to `entry_stops[position]`."""

    entry_starts: Ints
    entry_stops: Ints
    weights: Floats
    bits: Array


def allocate_histogram(
    forest: Forest, row_count: int, background_size: int
) -> tuple[PatternMemo, PatternHistogram, int]:
    """Return memory that fits any range of steps, and the maximum number of distinct row patterns in a range."""
    step_count = len(forest.steps)
    max_step_keys = 2 << min(forest.max_player_count, MAX_MERGED_PLAYERS)
    max_range_size = min(_MAX_RANGE_COST // _MIN_STEP_COST, step_count)
    # A range has a few steps whose cost is capped. The keys of its other steps add up to its cost at most.
    max_capped_steps = min(_MAX_RANGE_COST // _MAX_STEP_COST, step_count)
    max_uncapped_keys = min(_MAX_RANGE_COST, step_count * max_step_keys)
    max_entries = max_capped_steps * (background_size + BLOCK_SIZE) + max_uncapped_keys + BLOCK_SIZE * max_range_size
    max_entries = (max_entries + BLOCK_SIZE) & -BLOCK_SIZE
    max_row_patterns = max_uncapped_keys + max_capped_steps * min(row_count, max_step_keys)

    key_offsets, entry_starts, entry_stops = np.empty((3, max_range_size), np.int64)
    used_keys = np.empty(max(max_entries, max_row_patterns), np.uint32)
    memo_values = np.zeros(max_uncapped_keys + max_capped_steps * max_step_keys, np.uint32)
    memo = PatternMemo(memo_values, key_offsets, allocate_aligned(BLOCK_SIZE, np.uint32), used_keys)
    word_count = -(-forest.max_player_count // WORD_BITS)
    weights = np.empty(max_entries)
    bits = allocate_aligned(2 * word_count * max_entries, np.uint32)
    return memo, PatternHistogram(entry_starts, entry_stops, weights, bits), max_row_patterns


@inlined
def is_mergeable(step: Step) -> bool:
    """Return whether equal patterns are merged at `step`."""
    return step.path_player_count <= MAX_MERGED_PLAYERS


@routine
def start_next_range(
    steps: Array, previous: StepRange, background_size: int, memo: PatternMemo, histogram: PatternHistogram
) -> StepRange:
    """Return the range after `previous`, and reserve its keys in `memo` and its entries in `histogram`."""
    root = previous.root
    start = previous.stop
    while root + steps[root].size <= start:
        root += steps[root].size
    stop = start
    cost = 0
    key_count = 0
    entry_count = 0
    while stop < len(steps) and stop - start < len(histogram.entry_starts):
        step = steps[stop]
        position = stop - start
        memo.key_offsets[position] = key_count
        histogram.entry_starts[position] = entry_count
        histogram.entry_stops[position] = entry_count
        if has_leaf(step):
            step_key_count = 2 << step.path_player_count if is_mergeable(step) else 0
            cost += min(step_key_count, _MAX_STEP_COST) if step_key_count else _MAX_STEP_COST
            if cost > _MAX_RANGE_COST:
                break
            key_count += step_key_count
            step_entry_count = min(step_key_count, background_size) if step_key_count else background_size
            entry_count += (step_entry_count + BLOCK_SIZE - 1) & -BLOCK_SIZE
        stop += 1
    return StepRange(root, start, stop)


@inlined
def find_next_step(steps: Array, index: int, step_range: StepRange) -> int:
    """Return the first step from `index` on that is in the range, or is an ancestor of the range's first step."""
    while index < step_range.start and index + steps[np.uint64(index)].size <= step_range.start:
        index += steps[np.uint64(index)].size
    return index


@inlined
def write_block_keys(step: Step, position: int, patterns: Patterns, memo: PatternMemo) -> None:
    """Write each row's key, which identifies its patterns at both children. Those differ in one bit at most."""
    left_patterns = load(patterns.bits, patterns.offset, BLOCK_SIZE)
    right_patterns = load(patterns.bits, patterns.offset + BLOCK_SIZE, BLOCK_SIZE)
    right_bits = right_patterns & (1 << step.path_rank)
    keys = left_patterns | (right_bits << (step.path_player_count - step.path_rank))
    store(memo.block_keys, 0, keys + load_scalar(memo.key_offsets, position))


@inlined
def clear_memo(memo: PatternMemo, used_key_count: int) -> None:
    """Reset the values of the first `used_key_count` used keys."""
    for index in range(used_key_count):
        memo.values[memo.used_keys[index]] = 0


@inlined
def get_entries(histogram: PatternHistogram, position: int) -> BackgroundEntries:
    """Return the background at one step of the range."""
    patterns = Patterns(histogram.bits, 0, len(histogram.weights))
    start = load_scalar(histogram.entry_starts, position)
    stop = load_scalar(histogram.entry_stops, position)
    return BackgroundEntries(patterns, histogram.weights, start, stop)


@routine
def count_patterns(
    trees: TreeArrays,
    step_range: StepRange,
    part: BackgroundPart,
    stack: PatternStack,
    memo: PatternMemo,
    histogram: PatternHistogram,
) -> None:
    """Fill `histogram` for a range of steps. Meanwhile the memo maps a key to its entry's index plus 1."""
    steps, splits, sets = trees
    features, weights, output_stride = part
    plane_size = len(histogram.weights)
    used_key_count = 0
    for first_row in range(0, features.row_count, BLOCK_SIZE):
        row_count = min(BLOCK_SIZE, features.row_count - first_row)
        features_offset = first_row * features.width
        index = find_next_step(steps, step_range.root, step_range)
        while index < step_range.stop:
            step = steps[np.uint64(index)]
            position = index - step_range.start
            left_mask = evaluate_split(splits[np.uint64(index)], sets, features.cells, features_offset, BLOCK_SIZE)
            write_child_patterns(step, left_mask, stack, 0, BLOCK_SIZE)
            if position >= 0 and has_leaf(step):
                patterns = get_child_patterns(step, stack, 0)
                next_entry = histogram.entry_stops[position]
                weights_offset = step.output * output_stride + first_row
                if is_mergeable(step):
                    write_block_keys(step, position, patterns, memo)
                    for row in range(row_count):
                        key = load_scalar(memo.block_keys, row)
                        weight = load_scalar(weights, weights_offset + row)
                        if not weight:
                            continue
                        if not memo.values[key]:
                            memo.values[key] = next_entry + 1
                            memo.used_keys[used_key_count] = key
                            histogram.weights[next_entry] = 0.0
                            histogram.bits[next_entry] = get_word(patterns, 0, 0, row)
                            histogram.bits[plane_size + next_entry] = get_word(patterns, 1, 0, row)
                            next_entry += 1
                            used_key_count += 1
                        histogram.weights[np.uint64(memo.values[key] - 1)] += weight
                else:
                    store(histogram.weights, next_entry, load(weights, weights_offset, BLOCK_SIZE))
                    for plane in range(2 * count_words(step)):
                        bits = load(stack.bits, patterns.offset + plane * BLOCK_SIZE, BLOCK_SIZE)
                        store(histogram.bits, plane * plane_size + next_entry, bits)
                    next_entry += row_count
                histogram.entry_stops[position] = next_entry
            index = find_next_step(steps, index + 1, step_range)
    clear_memo(memo, used_key_count)
