"""Builds a lookup table for each tile.

The traversal kernels fill a tile's table from one synthetic row per signature. The same rows replace a background,
each with the total weight of its signature. Which trees are tabulated depends on the model alone, so a row's values do
not depend on its batch.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from whyso.core.arrays import Array, Floats, Ints, compute_offsets, split_range
from whyso.core.jit import inlined, kernel
from whyso.trees.kernels.background import BackgroundRoutine
from whyso.trees.kernels.blocks import BLOCK_SIZE, COLUMN_GROUP, COLUMN_PADDING, Blocks
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.histogram import BackgroundPart, BackgroundParts
from whyso.trees.kernels.lanes import allocate_aligned, load_scalar
from whyso.trees.kernels.partition import partition_trees
from whyso.trees.kernels.path import PathRoutine
from whyso.trees.kernels.signatures import LookupTables, add_tabulated_values, allocate_scratch, count_signatures
from whyso.trees.kernels.tiles import MAX_BITS, TileSteps, Tiling, enumerate_signatures

MAX_CELLS = 1 << 24
_MAX_CELLS_PER_STEP = 700  # a larger table needs over a few thousand rows to amortize its construction
_INTERACTION_SIZE_FACTOR = 3  # tables with interactions are about this many times as wide
_TILE_BATCH_CELLS = 1 << 16
_BLOCK_SHIFT = BLOCK_SIZE.bit_length() - 1


class Routine(Protocol):
    """Computes the targets of some trees on the CPU."""

    def add_targets(self, features: Blocks, sums: Blocks) -> None:
        """Add the rows' values and predictions to `sums`."""


class _TileBatch(NamedTuple):
    """Tiles whose tables are filled together. `forest` has each of them as a tree."""

    synthetic_rows: Blocks
    tile_indices: Ints
    forest: Forest
    target_count: int


class TableRoutine:
    """Computes values by one table lookup per tile."""

    def __init__(self, tiling: Tiling, tables: LookupTables) -> None:
        self.tiling = tiling
        self.tables = tables

    def add_targets(self, features: Blocks, sums: Blocks) -> None:
        """Add the rows' values and predictions to `sums`."""
        add_tabulated_values(self.tiling, self.tables, features, sums, *allocate_scratch(), features.lanes)


def tabulate_trees(
    forest: Forest, index: str, background: BackgroundParts | None, cap_factor: int = 1
) -> tuple[TableRoutine | None, Forest | None]:
    """Return lookup tables for the trees that gain from them, and the trees that remain to be traversed.

    The tables have at most about `cap_factor * MAX_CELLS` cells.
    """
    size_factor = 1 if forest.links is None else _INTERACTION_SIZE_FACTOR
    max_cells = cap_factor * MAX_CELLS // size_factor
    tiling, tile_steps, is_untiled = partition_trees(forest, max_cells, _MAX_CELLS_PER_STEP // size_factor)
    remaining_forest = forest.select_steps(is_untiled) if is_untiled.any() else None
    if is_untiled.all():
        return None, remaining_forest
    tables = _build_tables(forest, tiling, tile_steps, index, background)
    return TableRoutine(tiling, tables), remaining_forest


def create_traversal(forest: Forest, index: str, background: BackgroundParts | None) -> Routine:
    """Return the routine that traverses `forest`, for path-dependent values if `background` is None."""
    return PathRoutine(forest, index) if background is None else BackgroundRoutine(forest, index, background)


def _build_tables(
    forest: Forest, tiling: Tiling, tile_steps: TileSteps, index: str, background: BackgroundParts | None
) -> LookupTables:
    bit_counts = tiling.tiles["bit_count"].astype(np.int64)
    padded_bit_counts = np.maximum(bit_counts, _BLOCK_SHIFT)  # a tile's synthetic rows fill at least one block
    max_column_count = forest.count_path_targets(int(bit_counts.max())) + 1
    targets = np.empty((len(bit_counts), max_column_count), np.uint32)
    column_counts = np.empty(len(bit_counts), np.int64)
    batches = []
    for bit_count, tile_indices in _iterate_tile_batches(forest, padded_bit_counts):
        tile_forest, tree_offsets = tile_steps.build_forest(forest, tiling.tiles[tile_indices])
        _assign_columns(tile_forest.steps, tile_forest.links, tree_offsets, tile_indices, targets, column_counts)
        max_row_size = (int(column_counts[tile_indices].max()) + COLUMN_PADDING) & -COLUMN_GROUP
        synthetic_rows = _build_synthetic_rows(bit_count)
        batches.append(_TileBatch(synthetic_rows, tile_indices, tile_forest, len(tile_indices) * max_row_size))

    row_sizes = (column_counts + COLUMN_PADDING) & -COLUMN_GROUP
    offsets = compute_offsets(row_sizes << bit_counts)
    tables = LookupTables(allocate_aligned(offsets[-1]), offsets, targets, column_counts)
    histogram = None if background is None else _SignatureHistogram(tiling, padded_bit_counts, background)
    # Fresh memory would cost more than the traversal, so all batches share one buffer.
    buffer = allocate_aligned(max(batch.synthetic_rows.row_count * batch.target_count for batch in batches))
    for batch in batches:
        row_count = batch.synthetic_rows.row_count
        sums = Blocks(buffer[: row_count * batch.target_count], row_count, batch.target_count)
        sums.cells.fill(0)
        synthetic_background = None if histogram is None else histogram.build_background(batch)
        create_traversal(batch.forest, index, synthetic_background).add_targets(batch.synthetic_rows, sums)
        _copy_to_tables(sums, batch.tile_indices, tables)
    return tables


class _SignatureHistogram:
    """The total weight of a background's rows, for each signature of each tile."""

    def __init__(self, tiling: Tiling, padded_bit_counts: Ints, background: BackgroundParts) -> None:
        self.background = background
        self.offsets = compute_offsets(1 << padded_bit_counts)
        self.weights: Floats = np.zeros(self.offsets[-1])
        for part in background.iterate_parts():
            count_signatures(tiling, part, self.offsets, self.weights, *allocate_scratch())

    def build_background(self, batch: _TileBatch) -> BackgroundParts:
        """Return the batch's synthetic rows as a background, with separate weights for each tile."""
        row_count = batch.synthetic_rows.row_count
        weight_indices = self.offsets[batch.tile_indices][:, None] + np.arange(row_count)
        part = BackgroundPart(batch.synthetic_rows, self.weights[weight_indices].ravel(), row_count)
        return self.background._replace(iterate_parts=lambda: [part])


def _iterate_tile_batches(forest: Forest, bit_counts: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each bit count with the indices of its tiles, a limited number at a time."""
    for bit_count in np.flatnonzero(np.bincount(bit_counts)).tolist():
        tile_indices = np.flatnonzero(bit_counts == bit_count)
        max_tile_cells = (forest.count_path_targets(bit_count) + 1) << bit_count
        for batch in split_range(len(tile_indices), 1 + _TILE_BATCH_CELLS // max_tile_cells):
            yield bit_count, tile_indices[batch]


@lru_cache(maxsize=MAX_BITS)
def _build_synthetic_rows(bit_count: int) -> Blocks:
    return Blocks.from_matrix(enumerate_signatures(bit_count), np.zeros(2 * MAX_BITS, bool))


@kernel
def _assign_columns(
    steps: Array, links: Array | None, tree_offsets: Ints, tile_indices: Ints, targets: Array, column_counts: Ints
) -> None:
    """List each tile's targets, with the prediction first.

    The steps and links of the tile at `position` in the batch get the new target `position + tile_count * column`.
    """
    tile_count = len(tile_indices)
    for position, tile_index in enumerate(tile_indices):
        tile_targets = targets[tile_index]
        tile_targets[0] = steps[tree_offsets[position]].output
        column_counts[tile_index] = 1
        for step in steps[tree_offsets[position] : tree_offsets[position + 1]]:
            column = _find_or_add_column(step.target, tile_targets, column_counts, tile_index)
            step.output = position
            step.target = position + tile_count * column
            if links is not None:
                for link in links[step.first_link : step.first_link + step.path_player_count]:
                    column = _find_or_add_column(link.target, tile_targets, column_counts, tile_index)
                    link.target = position + tile_count * column


@inlined
def _find_or_add_column(target: int, tile_targets: Ints, column_counts: Ints, tile_index: int) -> int:
    column = 1
    while column < column_counts[tile_index] and tile_targets[column] != target:
        column += 1
    tile_targets[column] = target
    column_counts[tile_index] = max(column_counts[tile_index], column + 1)
    return column


@kernel
def _copy_to_tables(sums: Blocks, tile_indices: Ints, tables: LookupTables) -> None:
    """Copy the sums of a batch's synthetic rows to the tables of its tiles."""
    column_stride = len(tile_indices) * BLOCK_SIZE
    for position, tile_index in enumerate(tile_indices):
        table = tables.cells[tables.offsets[tile_index] : tables.offsets[tile_index + 1]]
        row_size = (tables.column_counts[tile_index] + COLUMN_PADDING) & -COLUMN_GROUP
        for signature in range(len(table) // row_size):
            block = signature >> _BLOCK_SHIFT
            lane = signature & (BLOCK_SIZE - 1)
            offset = (block * sums.width + position) * BLOCK_SIZE + lane
            for column in range(row_size):
                table[np.uint64(signature * row_size + column)] = load_scalar(
                    sums.cells, offset + column * column_stride
                )
