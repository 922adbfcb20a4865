"""One table look-up per tile, in the tables that `kernels/lookup.py` fills."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda

from whyso.trees.cuda.blocks import Chunk, add_to_target, get_row_views, goes_left
from whyso.trees.cuda.jit import (
    MAX_KERNEL_VARIANTS,
    CudaArray,
    Stream,
    cuda_kernel,
    get_row_index,
    get_unit_range,
    launch_kernel,
    round_capacity,
    upload_array,
)
from whyso.trees.kernels.lookup import TableRoutine
from whyso.trees.kernels.signatures import LookupTables
from whyso.trees.kernels.tiles import Tiling


class LookupRoutine:
    """Adds a row of each tile's table, selected by the row's decisions in that tile."""

    def __init__(self, routine: TableRoutine) -> None:
        condition_counts = routine.tiling.tiles["condition_count"]
        # Only a tree's first tile has conditions.
        self.tree_offsets = upload_array(np.append(np.flatnonzero(condition_counts), len(condition_counts)))
        self.tiles = Tiling(*map(upload_array, routine.tiling))
        self.tables = LookupTables(*map(upload_array, routine.tables))
        self.kernel = compile_lookup_kernel(round_capacity(2 * int(condition_counts.max()) + 1))

    def add_targets(self, chunk: Chunk, stream: Stream) -> None:
        """Launch the kernels that add these trees' share to the chunk's sums."""
        tree_count = len(self.tree_offsets) - 1
        launch_kernel(
            self.kernel, stream, chunk.row_count, tree_count, self.tree_offsets, self.tiles, self.tables, chunk
        )


@lru_cache(MAX_KERNEL_VARIANTS)
def compile_lookup_kernel(max_masks: int) -> Any:
    """Return the kernel for trees that have at most `max_words` decision words."""

    @cuda_kernel
    def add_table_rows(tree_offsets: CudaArray, tiles: Tiling, tables: LookupTables, chunk: Chunk) -> None:
        row = get_row_index()
        if row >= chunk.row_count:
            return
        features, sums = get_row_views(chunk, row)
        passes = cuda.local.array(max_masks, np.bool_)  # this row's bit of each of the tree's masks
        passes[0] = True
        start, stop = get_unit_range(len(tree_offsets) - 1)
        for tile_index in range(np.uint32(tree_offsets[start]), np.uint32(tree_offsets[stop])):
            tile = tiles.tiles[tile_index]
            first_condition = tile["first_condition"]
            for condition in range(np.uint32(tile["condition_count"])):
                condition_index = np.uint32(first_condition + condition)
                has_passed = passes[tiles.conditions[condition_index]["previous_mask"]]
                is_left = goes_left(tiles.splits[condition_index], tiles.sets, features)
                passes[np.uint32(2 * condition + 1)] = has_passed and is_left
                passes[np.uint32(2 * condition + 2)] = has_passed and not is_left

            signature = 0
            for bit in range(np.uint32(tile["bit_count"])):
                signature |= int(passes[tiles.bit_masks[tile_index, bit]]) << bit
            column_count = np.uint32(tables.column_counts[tile_index])
            padded_count = np.uint32((column_count + 3) // 4 * 4)
            offset = np.uint32(tables.offsets[tile_index] + signature * padded_count)
            for column in range(column_count):
                add_to_target(sums, tables.targets[tile_index, column], tables.cells[np.uint32(offset + column)])

    return add_table_rows
