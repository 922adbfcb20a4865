"""Partitions trees into the tiles that `tiles.py` describes."""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Bools, Ints
from whyso.core.jit import inlined, kernel
from whyso.trees.kernels.blocks import COLUMN_GROUP
from whyso.trees.kernels.forest import Forest, has_leaf
from whyso.trees.kernels.tiles import CONDITION, MAX_BITS, MAX_TREE_SIZE, TILE, Tile, TileSteps, Tiling
from whyso.trees.nodes import SplitRecord

_PREFERRED_BITS = 7
_MIN_TREE_SIZE = 4  # smaller trees are traversed
_MAX_TREE_DEPTH = 24
_MAX_STEPS_PER_TREE = MAX_TREE_SIZE * _MAX_TREE_DEPTH  # in all tiles of one tree
_MIN_TABLE_CELLS = 2 * COLUMN_GROUP


class _Counts(NamedTuple):
    """The number of tiles, conditions and tile steps that have been written."""

    tiles: int
    conditions: int
    steps: int


def partition_trees(forest: Forest, max_cells: int, max_cells_per_step: int) -> tuple[Tiling, TileSteps, Bools]:
    """Return tiles whose tables have at most about `max_cells` cells, their steps, and a mask of the untiled steps."""
    # The system commits memory only when it is written, so generous capacities cost nothing.
    max_table_count = max_cells // _MIN_TABLE_CELLS
    tile_capacity = min(len(forest.steps), max_table_count) + MAX_TREE_SIZE
    step_capacity = min(len(forest.steps) * _MAX_TREE_DEPTH, max_table_count) + _MAX_STEPS_PER_TREE
    buffers = Tiling(
        tiles=np.empty(tile_capacity, TILE),
        bit_masks=np.empty((tile_capacity, MAX_BITS), np.uint16),
        conditions=np.empty(step_capacity, CONDITION),
        splits=forest.splits,  # indexed by step until the conditions are known
        sets=forest.sets,
    )
    tile_steps = TileSteps(
        steps=np.empty(step_capacity, forest.steps.dtype),
        source_indices=np.empty(step_capacity, np.int64),
        columns=np.empty(step_capacity, np.int64),
    )
    is_untiled = np.ones(len(forest.steps), bool)
    path = np.empty(_MAX_TREE_DEPTH, np.int64)
    counts = _write_tiles(forest.steps, max_cells, max_cells_per_step, buffers, tile_steps, is_untiled, path)

    tiles = buffers.tiles[: counts.tiles].copy()
    bit_masks = buffers.bit_masks[: counts.tiles].copy()
    conditions = buffers.conditions[: counts.conditions].copy()
    tiling = Tiling(tiles, bit_masks, conditions, forest.splits.take(conditions["step"]), forest.sets)
    return tiling, tile_steps, is_untiled


@kernel
def _write_tiles(
    steps: Array,
    remaining_cells: int,
    max_cells_per_step: int,
    tiling: Tiling,
    tile_steps: TileSteps,
    is_untiled: Bools,
    path: Ints,
) -> _Counts:
    root = 0
    counts = _Counts(0, 0, 0)
    while root < len(steps) and remaining_cells > 0 and _has_capacity(tiling, tile_steps, counts):
        tree_size = steps[root].size
        tile_count = 0
        condition_count = 0
        cell_count = 0
        if _MIN_TREE_SIZE <= tree_size <= MAX_TREE_SIZE and steps[root].max_player_count <= MAX_BITS:
            tile_count = 1
            condition_count = _write_single_tile(steps, root, tiling, tile_steps, counts)
            cell_count = _count_cells(condition_count, steps[root].max_player_count)
            if not condition_count:
                condition_count = tree_size
                tile_count, cell_count = _write_run_tiles(steps, root, tiling, tile_steps, counts, path)
                if cell_count > max_cells_per_step * tree_size:
                    tile_count = 0
        if tile_count:
            for tile in tiling.tiles[counts.tiles : counts.tiles + tile_count]:
                _copy_tile_steps(steps, tile_steps, tile, path)
                tile.first_condition = counts.conditions
                tile.condition_count = 0
            tiling.tiles[counts.tiles].condition_count = condition_count
            last_tile = tiling.tiles[counts.tiles + tile_count - 1]
            step_count = last_tile.first_step + last_tile.size
            counts = _Counts(counts.tiles + tile_count, counts.conditions + condition_count, step_count)
            is_untiled[root : root + tree_size] = False
            remaining_cells -= cell_count
        root += tree_size
    return counts


@inlined
def _has_capacity(tiling: Tiling, tile_steps: TileSteps, counts: _Counts) -> bool:
    """Return whether the buffers can hold the largest tree that is tiled."""
    free_steps = min(len(tile_steps.steps) - counts.steps, len(tiling.conditions) - counts.conditions)
    return free_steps >= _MAX_STEPS_PER_TREE and len(tiling.tiles) - counts.tiles >= MAX_TREE_SIZE


@inlined
def _count_cells(bit_count: int, player_count: int) -> int:
    """Return the size of a table with a row per signature, and a column per player and for the prediction."""
    return ((player_count + COLUMN_GROUP) & -COLUMN_GROUP) << bit_count


@inlined
def _get_split_key(split: SplitRecord) -> tuple[int, float, int, bool, int]:
    return split.feature, split.threshold, split.rule, split.missing_left, split.set_start


@inlined
def _get_mask_index(condition_index: int, side: int) -> int:
    return 2 * condition_index + 1 + side


@inlined
def _count_ancestor_players(steps: Array, path: Ints, depth: int) -> int:
    return steps[path[depth - 1]].path_player_count if depth else 0


@inlined
def _write_single_tile(steps: Array, root: int, tiling: Tiling, tile_steps: TileSteps, counts: _Counts) -> int:
    """Write the tree as one tile, and return its number of distinct splits, or 0 unless they are few and repeat."""
    conditions = tiling.conditions[counts.conditions :]
    tree_size = steps[root].size
    condition_count = 0
    for position in range(tree_size):
        index = root + position
        key = _get_split_key(tiling.splits[index])
        bit = 0
        while bit < condition_count and _get_split_key(tiling.splits[conditions[bit].step]) != key:
            bit += 1
        if bit == MAX_BITS or 2 * (bit + 1) > tree_size or steps[index].stack_index >= 2 * _MAX_TREE_DEPTH:
            return 0
        conditions[bit].step = index
        conditions[bit].previous_mask = 0
        condition_count = max(condition_count, bit + 1)
        tile_steps.source_indices[counts.steps + position] = index
        tile_steps.columns[counts.steps + position] = bit + MAX_BITS
        tiling.bit_masks[counts.tiles, bit] = _get_mask_index(bit, 0)
    tile = tiling.tiles[counts.tiles]
    tile.first_step = counts.steps
    tile.size = tree_size
    tile.bit_count = condition_count
    return condition_count


@inlined
def _write_run_tiles(
    steps: Array, root: int, tiling: Tiling, tile_steps: TileSteps, counts: _Counts, path: Ints
) -> tuple[int, int]:
    """Write a tile for each run of leaves. Return the numbers of tiles and cells, or zeros if the tree is too deep."""
    tile_count = 0
    cell_count = 0
    run_stop = root
    next_tile_step = counts.steps
    for index in range(root, root + steps[root].size):
        step = steps[index]
        depth = step.stack_index // 2
        if depth >= _MAX_TREE_DEPTH:
            return 0, 0
        path[depth] = index
        condition = tiling.conditions[counts.conditions + index - root]
        condition.step = index
        condition.previous_mask = 0
        if step.previous_stack_index:
            previous_condition = path[step.previous_stack_index // 2 - 1] - root
            condition.previous_mask = _get_mask_index(previous_condition, step.previous_stack_index % 2)
        if index >= run_stop and has_leaf(step):
            top_depth, run_stop, bit_count = _find_longest_run(steps, path, depth)
            if bit_count > MAX_BITS:
                return 0, 0
            tile = tiling.tiles[counts.tiles + tile_count]
            tile.first_step = next_tile_step
            tile.size = depth + run_stop - index
            tile.bit_count = bit_count
            _assign_bits(steps, path, top_depth, depth, tile, tiling.bit_masks[counts.tiles + tile_count], tile_steps)
            tile_count += 1
            cell_count += _count_cells(bit_count, bit_count)
            next_tile_step += tile.size
    return tile_count, cell_count


@inlined
def _find_longest_run(steps: Array, path: Ints, depth: int) -> tuple[int, int, int]:
    """Return the top depth, the stop and the bit count of the longest run that starts at step `path[depth]`.

    The top depth is that of the lowest split whose subtree contains the whole run.
    """
    start = path[depth]
    top_depth = depth
    min_bits = _count_ancestor_players(steps, path, depth) + 1
    # One more bit takes the same memory as a second tile.
    max_bits = max(_PREFERRED_BITS, min(min_bits + 1, MAX_BITS - 1))
    longest_run = depth, start + 1, min_bits
    for index in range(start + 1, path[0] + steps[path[0]].size):
        while index >= path[top_depth] + steps[path[top_depth]].size:
            top_depth -= 1
        bit_count = _count_ancestor_players(steps, path, top_depth) + (depth - top_depth) + (index + 1 - start)
        if bit_count > max_bits:
            break
        if has_leaf(steps[index]):
            longest_run = top_depth, index + 1, bit_count
    return longest_run


@inlined
def _assign_bits(
    steps: Array, path: Ints, top_depth: int, depth: int, tile: Tile, bit_masks: Array, tile_steps: TileSteps
) -> None:
    """Give a signature bit to each ancestor of the run at `path[depth]`, and then to each of the run's steps.

    Above `top_depth`, the splits on one player share a bit.
    """
    for position in range(tile.size):
        source = path[position] if position < depth else path[depth] + position - depth
        if position < top_depth:
            bit = steps[source].path_rank
            side = steps[path[position + 1]].stack_index % 2
        else:
            bit = _count_ancestor_players(steps, path, top_depth) + position - top_depth
            side = 0
        tile_steps.source_indices[tile.first_step + position] = ~source if position < depth else source
        tile_steps.columns[tile.first_step + position] = bit + MAX_BITS * (1 - side)
        bit_masks[bit] = _get_mask_index(source - path[0], side)


@inlined
def _copy_tile_steps(steps: Array, tile_steps: TileSteps, tile: Tile, path: Ints) -> None:
    """Copy a tile's steps from the forest.

    Each child is a leaf until a later step replaces it. Its value is zero unless it is one of the tile's leaves.
    """
    copies = tile_steps.steps[tile.first_step : tile.first_step + tile.size]
    max_player_count = 0
    for position in range(len(copies)):
        source = tile_steps.source_indices[tile.first_step + position]
        is_in_run = source >= 0
        copies[position] = steps[source if is_in_run else ~source]
        step = copies[position]
        step.left_value *= is_in_run and step.left_leaf
        step.right_value *= is_in_run and step.right_leaf
        step.left_leaf = True
        step.right_leaf = True
        step.size = 0
        max_player_count = max(max_player_count, step.path_player_count)
        depth = step.stack_index >> 1
        path[depth] = position
        for level in range(depth + 1):
            copies[path[level]].size += 1
        if step.stack_index:
            parent = copies[path[depth - 1]]
            side = step.stack_index & 1
            parent.left_leaf &= side == 1
            parent.right_leaf &= side == 0
    for step in copies:
        step.max_player_count = max_player_count
