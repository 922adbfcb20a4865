"""Interventional values against a background: by tables of patterns for a batch, or by a pruned traversal for a row."""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.jit import inlined, kernel
from whyso.trees.kernels.blocks import (
    ALL_ROWS,
    BLOCK_SIZE,
    COLUMN_GROUP,
    COLUMN_PADDING,
    NARROW_LANES,
    Blocks,
    add_leaves,
    add_table_rows,
    evaluate_split,
    mask_first_rows,
)
from whyso.trees.kernels.contributions import (
    COEFFICIENT_SCALE,
    SCRATCH_CELLS,
    ContributionWorkspace,
    compute_coefficients,
    count_columns,
    record_targets,
    write_contributions,
)
from whyso.trees.kernels.forest import Forest, Step, TreeArrays, has_leaf
from whyso.trees.kernels.histogram import (
    BackgroundPart,
    BackgroundParts,
    PatternHistogram,
    PatternMemo,
    StepRange,
    allocate_histogram,
    clear_memo,
    count_patterns,
    find_next_step,
    get_entries,
    is_mergeable,
    start_next_range,
    write_block_keys,
)
from whyso.trees.kernels.lanes import (
    allocate_aligned,
    find_lowest_bit,
    gather,
    is_equal,
    load,
    load_scalar,
    prefetch,
    store,
)
from whyso.trees.kernels.patterns import (
    BIT_INDEX_MASK,
    MAX_MERGED_PLAYERS,
    WORD_SHIFT,
    BackgroundEntries,
    PatternStack,
    count_failures,
    count_words,
    get_child_patterns,
    get_step_patterns,
    mask_compatible,
    write_child_patterns,
)

_LONG_PATH_PLAYERS = 12  # with more players on a path, the pruned traversal is faster for several rows
_GATHER_LANES = 16


class BlockState(NamedTuple):
    """The state of the traversal of one block of rows.

    `targets` has the target of each column of the contribution table, `reaching_masks` the rows that reach each stack
    index, and `table_offsets` each row's offset in that table.
    """

    patterns: PatternStack
    targets: Array
    reaching_masks: Ints
    table_offsets: Array


class BackgroundRoutine:
    """Computes values against a background by traversing a forest."""

    def __init__(self, forest: Forest, index: str, background: BackgroundParts) -> None:
        self.forest = forest
        self.background = background
        self.coefficients = compute_coefficients(forest.max_player_count, index)
        if background.is_weighted:  # sums of unequal weights round, so every batch must use the same kernel
            self.max_pruned_rows = 0
        else:
            self.max_pruned_rows = NARROW_LANES if forest.max_player_count > _LONG_PATH_PLAYERS else 1

    def add_targets(self, features: Blocks, sums: Blocks) -> None:
        """Add the rows' values and predictions to `sums`."""
        forest = self.forest
        trees = forest.steps, forest.splits, forest.sets
        column_count = forest.count_path_targets(forest.max_player_count)
        max_row_size = column_count + forest.max_player_count + SCRATCH_CELLS
        normalizer = 1 / (COEFFICIENT_SCALE * self.background.total_weight)
        for part_index, part in enumerate(self.background.iterate_parts()):
            adds_prediction = part_index == 0
            part_size = part.features.row_count
            entry_indices = np.empty(part_size + BLOCK_SIZE, np.uint32)
            row_stack = PatternStack.from_forest(forest, BLOCK_SIZE)
            targets = np.empty(column_count, np.uint32)
            if features.row_count <= self.max_pruned_rows:
                workspace = ContributionWorkspace(self.coefficients, normalizer, entry_indices, np.empty(max_row_size))
                background_stack = PatternStack.from_forest(forest, part_size)
                state = row_stack, background_stack, targets, workspace
                _add_rows_with_pruning(trees, forest.links, features, part, adds_prediction, sums, *state)
                continue
            memo, histogram, max_row_patterns = allocate_histogram(forest, features.row_count, part_size)
            merged_column_count = forest.count_path_targets(min(forest.max_player_count, MAX_MERGED_PLAYERS))
            merged_row_size = (merged_column_count + COLUMN_PADDING) & -COLUMN_GROUP
            table = allocate_aligned(max_row_patterns * merged_row_size + (BLOCK_SIZE + 1) * max_row_size)
            reaching_masks = np.full(forest.stack_size, ALL_ROWS if adds_prediction else 0)
            block = BlockState(row_stack, targets, reaching_masks, allocate_aligned(BLOCK_SIZE, np.uint32))
            workspace = ContributionWorkspace(self.coefficients, normalizer, entry_indices, table)
            _add_batch(trees, forest.links, features, part, sums, block, memo, histogram, workspace)


@kernel
def _add_batch(
    trees: TreeArrays,
    links: Array | None,
    features: Blocks,
    part: BackgroundPart,
    sums: Blocks,
    block: BlockState,
    memo: PatternMemo,
    histogram: PatternHistogram,
    workspace: ContributionWorkspace,
) -> None:
    """For each range of steps, count the background's patterns, and then traverse the range with each block."""
    steps, splits, sets = trees
    step_range = StepRange(0, 0, 0)
    while step_range.stop < len(steps):
        step_range = start_next_range(steps, step_range, part.features.row_count, memo, histogram)
        count_patterns(trees, step_range, part, block.patterns, memo, histogram)
        table_size = COLUMN_GROUP  # offset 0 is reserved, because the memo uses it for an unknown pattern
        used_key_count = 0
        for first_row in range(0, features.row_count, BLOCK_SIZE):
            row_count = min(BLOCK_SIZE, features.row_count - first_row)
            features_offset = first_row * features.width
            sums_offset = first_row * sums.width
            index = find_next_step(steps, step_range.root, step_range)
            while index < step_range.stop:
                step = steps[np.uint64(index)]
                split = splits[np.uint64(index)]
                position = index - step_range.start
                left_mask = evaluate_split(split, sets, features.cells, features_offset, BLOCK_SIZE)
                write_child_patterns(step, left_mask, block.patterns, 0, BLOCK_SIZE)
                # A range reads a few columns of the next block, too far apart for the hardware prefetcher.
                if first_row + BLOCK_SIZE < features.row_count:
                    prefetch(features.cells, features_offset + (features.width + split.feature) * BLOCK_SIZE)
                    prefetch(sums.cells, sums_offset + (sums.width + step.target) * BLOCK_SIZE)
                reaching_mask = block.reaching_masks[step.stack_index]
                reaching_left = reaching_mask & left_mask
                reaching_right = reaching_mask & ~left_mask
                left_stack_index = np.uint64((step.stack_index | 1) + 1)
                block.reaching_masks[left_stack_index] = reaching_left
                block.reaching_masks[left_stack_index + np.uint64(1)] = reaching_right
                record_targets(step, links, block.targets)
                if position >= 0 and has_leaf(step):
                    add_leaves(step, reaching_left, reaching_right, sums.cells, sums_offset, BLOCK_SIZE)
                    table_size, used_key_count = _write_table_offsets(
                        step, links, position, row_count, table_size, used_key_count, block, memo, histogram, workspace
                    )
                    column_count = count_columns(step, links)
                    add_table_rows(
                        workspace.table,
                        block.table_offsets,
                        row_count,
                        block.targets,
                        column_count,
                        sums.cells,
                        sums_offset,
                    )
                index = find_next_step(steps, index + 1, step_range)
        clear_memo(memo, used_key_count)


@inlined
def _write_table_offsets(
    step: Step,
    links: Array | None,
    position: int,
    row_count: int,
    table_size: int,
    used_key_count: int,
    block: BlockState,
    memo: PatternMemo,
    histogram: PatternHistogram,
    workspace: ContributionWorkspace,
) -> tuple[int, int]:
    """Write each row's table offset, and append the contributions of new patterns to the table.

    Return the new `table_size` and `used_key_count`. Contributions that are not memoized are overwritten later.
    """
    is_memoized = is_mergeable(step)
    unknown_mask = mask_first_rows(row_count)
    next_offset = table_size
    if is_memoized:
        write_block_keys(step, position, get_child_patterns(step, block.patterns, 0), memo)
        for row in range(0, BLOCK_SIZE, _GATHER_LANES):
            store(block.table_offsets, row, gather(memo.values, load(memo.block_keys, row, _GATHER_LANES)))
        unknown_mask &= is_equal(load(block.table_offsets, 0, BLOCK_SIZE), 0)
    else:
        store(block.table_offsets, 0, load(block.table_offsets, 0, BLOCK_SIZE) & 0)
    while unknown_mask:
        row = find_lowest_bit(unknown_mask)
        unknown_mask &= unknown_mask - 1
        key = load_scalar(memo.block_keys, row)
        if is_memoized and memo.values[key]:  # an earlier row of this block has the same pattern
            block.table_offsets[np.uint64(row)] = memo.values[key]
            continue
        row_patterns = get_child_patterns(step, block.patterns, row)
        write_contributions(step, links, row_patterns, get_entries(histogram, position), workspace, next_offset)
        block.table_offsets[np.uint64(row)] = next_offset
        if is_memoized:
            memo.values[key] = next_offset
            memo.used_keys[np.uint64(used_key_count)] = key
            used_key_count += 1
        next_offset += (count_columns(step, links) + COLUMN_PADDING) & -COLUMN_GROUP
    return next_offset if is_memoized else table_size, used_key_count


@kernel
def _add_rows_with_pruning(
    trees: TreeArrays,
    links: Array | None,
    features: Blocks,
    part: BackgroundPart,
    adds_prediction: bool,
    sums: Blocks,
    row_stack: PatternStack,
    background_stack: PatternStack,
    targets: Array,
    workspace: ContributionWorkspace,
) -> None:
    """Visit only the nodes that a mix of the row and some background row reaches, for at most `NARROW_LANES` rows."""
    steps, splits, sets = trees
    background = part.features
    for row in range(features.row_count):
        index = 0
        while index < len(steps):
            step = steps[np.uint64(index)]
            if step.stack_index and not _is_reachable(step, row_stack, row, background_stack, part):
                index += step.size
                continue
            split = splits[np.uint64(index)]
            left_mask = evaluate_split(split, sets, features.cells, 0, NARROW_LANES)
            write_child_patterns(step, left_mask, row_stack, 0, NARROW_LANES)
            for first_row in range(0, background.row_count, BLOCK_SIZE):
                left_mask = evaluate_split(split, sets, background.cells, first_row * background.width, BLOCK_SIZE)
                write_child_patterns(step, left_mask, background_stack, first_row, BLOCK_SIZE)
            record_targets(step, links, targets)
            if has_leaf(step):
                row_patterns = get_child_patterns(step, row_stack, row)
                background_patterns = get_child_patterns(step, background_stack, 0)
                entries = BackgroundEntries(background_patterns, part.weights, 0, background.row_count)
                write_contributions(step, links, row_patterns, entries, workspace, 0)
                for column in range(count_columns(step, links)):
                    sums.cells[np.uint64(targets[column] * BLOCK_SIZE + row)] += workspace.table[column]
                adds_left = adds_prediction and count_failures(row_patterns, 0, 0, count_words(step)) == 0
                adds_right = adds_prediction and count_failures(row_patterns, 1, 0, count_words(step)) == 0
                add_leaves(step, adds_left << row, adds_right << row, sums.cells, 0, NARROW_LANES)
            index += 1


@inlined
def _is_reachable(
    step: Step, row_stack: PatternStack, row: int, background_stack: PatternStack, part: BackgroundPart
) -> bool:
    """Return whether some background row's pattern at `step` is compatible with that of `row`."""
    ancestor_player_count = step.path_player_count - (step.previous_stack_index == 0)
    word_count = (ancestor_player_count + BIT_INDEX_MASK) >> WORD_SHIFT
    row_patterns = get_step_patterns(step, row_stack, row)
    background_patterns = get_step_patterns(step, background_stack, 0)
    entries = BackgroundEntries(background_patterns, part.weights, 0, part.features.row_count)
    compatible_mask = 0
    for start in range(0, entries.stop, BLOCK_SIZE):
        compatible_mask |= mask_compatible(row_patterns, entries, step.stack_index & 1, start, word_count)
    return compatible_mask != 0
