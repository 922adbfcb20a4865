"""The kernels that compute rows' signatures in each tile: to count a background, and to look up values."""

from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.jit import inlined, kernel
from whyso.trees.kernels.blocks import (
    ALL_ROWS,
    BLOCK_SIZE,
    COLUMN_GROUP,
    COLUMN_PADDING,
    Blocks,
    add_table_rows,
    evaluate_split,
)
from whyso.trees.kernels.histogram import BackgroundPart
from whyso.trees.kernels.lanes import PREFETCHED_CELLS, load_scalar, prefetch, select, splat, store
from whyso.trees.kernels.tiles import MAX_BITS, MAX_TREE_SIZE, Tiling
from whyso.trees.kernels.vectors import LaneCount

# Tiles are processed in groups with this many cells, which stay in the cache while all rows are processed.
_TABLE_GROUP_CELLS = 1 << 15
_HISTOGRAM_GROUP_CELLS = 1 << 12


class LookupTables(NamedTuple):
    """Tile t's table starts at `cells[offsets[t]]`, and has a row for each signature.

    Its `column_counts[t]` columns, padded to a multiple of `COLUMN_GROUP`, add to `targets[t]`.
    """

    cells: Floats
    offsets: Ints
    targets: Array
    column_counts: Ints


def allocate_scratch() -> tuple[Ints, Array]:
    """Return memory for the masks of one tree, and for the uint16 signatures of one block."""
    # One padded allocation, because two threads' small arrays could share a cache line.
    buffer = np.empty(2 * MAX_TREE_SIZE + BLOCK_SIZE, np.int64)
    return buffer[BLOCK_SIZE // 2 :], buffer[BLOCK_SIZE // 4 : BLOCK_SIZE // 2].view(np.uint16)


@kernel
def count_signatures(
    tiling: Tiling, part: BackgroundPart, weight_offsets: Ints, weights: Floats, masks: Ints, signatures: Array
) -> None:
    """Add each background row's weight to `weights[weight_offsets[tile] + signature]`, for each tile."""
    masks[0] = ALL_ROWS
    features = part.features
    start = 0
    while start < len(tiling.tiles):
        stop = _find_group_stop(tiling.tiles, weight_offsets, start, _HISTOGRAM_GROUP_CELLS)
        for first_row in range(0, features.row_count, BLOCK_SIZE):
            for tile_index in range(start, stop):
                _write_signatures(tiling, tile_index, features, first_row, 1, masks, signatures, BLOCK_SIZE)
                tile_weights = weights[weight_offsets[tile_index] :]
                for lane in range(min(BLOCK_SIZE, features.row_count - first_row)):
                    tile_weights[load_scalar(signatures, lane)] += load_scalar(part.weights, first_row + lane)
        start = stop


@kernel
def add_tabulated_values(
    tiling: Tiling,
    tables: LookupTables,
    features: Blocks,
    sums: Blocks,
    masks: Ints,
    row_offsets: Array,
    lanes: LaneCount,
) -> None:
    """Add the table row of each row's signature to `sums`, for each tile."""
    masks[0] = ALL_ROWS
    start = 0
    while start < len(tiling.tiles):
        stop = _find_group_stop(tiling.tiles, tables.offsets, start, _TABLE_GROUP_CELLS)
        prefetch_offset = tables.offsets[stop]
        for first_row in range(0, features.row_count, BLOCK_SIZE):
            row_count = min(BLOCK_SIZE, features.row_count - first_row)
            for tile_index in range(start, stop):
                # Rows access a table at random, so the next group's tables are prefetched meanwhile.
                if first_row and prefetch_offset < tables.offsets[stop] + _TABLE_GROUP_CELLS:
                    prefetch(tables.cells, prefetch_offset)
                    prefetch_offset += PREFETCHED_CELLS
                column_count = load_scalar(tables.column_counts, tile_index)
                table = tables.cells[np.uint64(load_scalar(tables.offsets, tile_index)) :]
                row_size = (column_count + COLUMN_PADDING) & -COLUMN_GROUP
                _write_signatures(tiling, tile_index, features, first_row, row_size, masks, row_offsets, lanes)
                targets = tables.targets[np.uint64(tile_index)]
                add_table_rows(table, row_offsets, row_count, targets, column_count, sums.cells, first_row * sums.width)
        start = stop


@inlined
def _write_signatures(
    tiling: Tiling,
    tile_index: int,
    features: Blocks,
    first_row: int,
    scale: int,
    masks: Ints,
    result: Array,
    lanes: LaneCount,
) -> None:
    """Write `scale` times each row's signature. `masks` must be as the tree's earlier tiles left it for this block."""
    tile = tiling.tiles[np.uint64(tile_index)]
    for condition in range(tile.condition_count):
        index = np.uint64(tile.first_condition + condition)
        left_mask = evaluate_split(tiling.splits[index], tiling.sets, features.cells, first_row * features.width, lanes)
        previous_mask = load_scalar(masks, tiling.conditions[index].previous_mask)
        masks[np.uint64(2 * condition + 1)] = previous_mask & left_mask
        masks[np.uint64(2 * condition + 2)] = previous_mask & ~left_mask
    signatures = splat(np.uint16(0), lanes)
    for bit in range(tile.bit_count):
        mask_index = load_scalar(tiling.bit_masks, tile_index * MAX_BITS + bit)
        signatures = select(load_scalar(masks, mask_index), signatures + (scale << bit), signatures)
    store(result, 0, signatures)


@inlined
def _find_group_stop(tiles: Array, cell_offsets: Ints, start: int, min_cells: int) -> int:
    """Return the stop of the shortest group of whole trees that begins at tile `start` and has `min_cells` cells."""
    stop = start + 1
    while stop < len(tiles) and (
        cell_offsets[stop] - cell_offsets[start] < min_cells or not tiles[stop].condition_count
    ):
        stop += 1
    return stop
