"""The contributions of a split's leaves to one row's values against a background.

Let the patterns of the row and of a background row be compatible. To reach the leaf, the A players that the background
row fails must be present, and the B players that the row fails must be absent. Each of the A gains
`value (A - 1)! B! / (A + B)!`, and each of the B loses `value A! (B - 1)! / (A + B)!`.

For the interactions with one of those players, it leaves its set; if it was among the B, the signs change.

The coefficients are scaled to integers, so that their sums are exact whether or not equal patterns were merged first.
A row's values are therefore bit-identical in any batch.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.core.jit import inlined, routine
from whyso.trees.kernels.blocks import add_masked, mask_first_rows
from whyso.trees.kernels.forest import Step, get_leaf_sides
from whyso.trees.kernels.lanes import LANES_16, LANES_32, fma, load_scalar, select, splat, store
from whyso.trees.kernels.patterns import (
    BIT_INDEX_MASK,
    MAX_MERGED_PLAYERS,
    WORD_BITS,
    WORD_SHIFT,
    BackgroundEntries,
    Patterns,
    count_failures,
    count_words,
    get_word,
    list_compatible,
)
from whyso.trees.kernels.vectors import LaneCount, LaneVector

COEFFICIENT_SCALE = math.lcm(*range(1, MAX_MERGED_PLAYERS + 1))

_SHORT_PATH_PLAYERS = 16  # fit in `LANES_16`
_PAIR_LANES = 8
_PAIR_GAP = 32  # cells between a row's pairs and the scratch space for its values
# Besides a cell per player, `write_contributions` may overwrite this many cells after a row's columns.
SCRATCH_CELLS = _PAIR_GAP + WORD_BITS + _PAIR_LANES


class ContributionWorkspace(NamedTuple):
    """The inputs and the memory of `write_contributions`.

    `coefficients[B, A]` holds the gain and the loss. `normalizer` undoes their scale and the background's total
    weight. `entry_indices` is scratch space, and `table` receives the contributions.
    """

    coefficients: Floats
    normalizer: float
    entry_indices: Array
    table: Floats


@lru_cache(maxsize=32)
def compute_coefficients(max_player_count: int, index: str) -> Floats:
    """Return the scaled gain and loss for each B and A, of shape (max_player_count + 1, max_player_count + 1, 2)."""
    b, a = np.ogrid[: max_player_count + 1, : max_player_count + 1]
    if index == "banzhaf":
        gains = COEFFICIENT_SCALE * 0.5 ** (a + b - 1.0)
    else:
        ratios = np.where(b > 0, b / np.maximum(a + b, 1), 1.0)
        gains = COEFFICIENT_SCALE / np.maximum(a, 1) * np.cumprod(ratios, axis=0)
        gains = np.where(a + b <= MAX_MERGED_PLAYERS, np.round(gains), gains)
    gains = gains * (a > 0)
    return np.ascontiguousarray(np.stack([gains, gains.T], axis=-1))


@inlined
def count_columns(step: Step, links: Array | None) -> int:
    """Return the number of cells that `write_contributions` fills.

    There is one per path rank. With links they form a triangle, whose row r has the pairs of rank r with each lower
    rank, and then the value of rank r.
    """
    player_count = step.path_player_count
    return int(player_count if links is None else player_count * (player_count + 1) >> 1)


@inlined
def record_targets(step: Step, links: Array | None, targets: Array) -> None:
    """Write the targets of the columns that the step's player adds to the path."""
    if links is None:
        targets[step.path_rank] = step.target
    else:
        first_column = step.path_rank * (step.path_rank + 1) >> 1
        for rank in range(step.path_rank + 1):
            targets[first_column + rank] = links[step.first_link + rank].target


@inlined
def write_contributions(
    step: Step,
    links: Array | None,
    row_patterns: Patterns,
    entries: BackgroundEntries,
    workspace: ContributionWorkspace,
    offset: int,
) -> None:
    """Write the contributions of the step's leaves to `workspace.table`, starting at `offset`."""
    values_offset = offset if links is None else offset + count_columns(step, links) + _PAIR_GAP
    if step.path_player_count <= _SHORT_PATH_PLAYERS:
        _write_values(step, row_patterns, entries, workspace, values_offset, 1, LANES_16)
    else:
        _write_values(step, row_patterns, entries, workspace, values_offset, count_words(step), LANES_32)
    if links is not None:
        _write_pairs(step, row_patterns, entries, workspace, offset, values_offset)


@inlined
def _write_values(
    step: Step,
    row_patterns: Patterns,
    entries: BackgroundEntries,
    workspace: ContributionWorkspace,
    offset: int,
    word_count: int,
    lanes: LaneCount,
) -> None:
    """Write the value of each path rank. Here a lane is a player."""
    for word in range(word_count):
        values = splat(0.0, lanes)
        for side in range(*get_leaf_sides(step)):
            absent_count = count_failures(row_patterns, side, 0, word_count)
            gains = splat(0.0, lanes)
            loss = 0.0
            for index in range(list_compatible(row_patterns, entries, side, word_count, workspace.entry_indices)):
                entry = load_scalar(workspace.entry_indices, index)
                present_count = count_failures(entries.patterns, side, entry, word_count)
                coefficient_offset = 2 * (absent_count * len(workspace.coefficients) + present_count)
                present_mask = get_word(entries.patterns, side, word, entry)
                weight = load_scalar(entries.weights, entry)
                gains, loss = _add_entry(gains, loss, present_mask, weight, workspace.coefficients, coefficient_offset)
            leaf_value = workspace.normalizer * (step.right_value if side else step.left_value)
            absent_mask = get_word(row_patterns, side, word, 0)
            values = fma(select(absent_mask, -loss, gains), leaf_value, values)
        store(workspace.table, offset + WORD_BITS * word, values)


@inlined
def _add_entry(
    gains: LaneVector, loss: float, present_mask: int, weight: float, coefficients: Floats, offset: int
) -> tuple[LaneVector, float]:
    """Return `gains` and `loss` after adding one background entry, whose coefficients are at `offset`."""
    new_gains = select(present_mask, gains + weight * load_scalar(coefficients, offset), gains)
    return new_gains, loss + weight * load_scalar(coefficients, offset + 1)


@routine
def _write_pairs(
    step: Step,
    row_patterns: Patterns,
    entries: BackgroundEntries,
    workspace: ContributionWorkspace,
    offset: int,
    values_offset: int,
) -> None:
    """Write the triangle of `count_columns`, and copy the values at `values_offset` to its diagonal."""
    word_count = count_words(step)
    table = workspace.table
    for cell in range(offset, values_offset - _PAIR_GAP + _PAIR_LANES, _PAIR_LANES):
        store(table, cell, splat(0.0, _PAIR_LANES))
    for side in range(*get_leaf_sides(step)):
        entry_count = list_compatible(row_patterns, entries, side, word_count, workspace.entry_indices)
        absent_count = count_failures(row_patterns, side, 0, word_count)
        leaf_value = workspace.normalizer * (step.right_value if side else step.left_value)
        # Pair the player of rank `pivot` with each lower rank, one vector of ranks at a time.
        for pivot in range(1, step.path_player_count if entry_count else 0):
            pivot_word = pivot >> WORD_SHIFT
            pivot_bit = pivot & BIT_INDEX_MASK
            is_absent = get_word(row_patterns, side, pivot_word, 0) >> pivot_bit & 1
            for first_rank in range(0, pivot, _PAIR_LANES):
                word = first_rank >> WORD_SHIFT
                first_bit = first_rank & BIT_INDEX_MASK
                gains = splat(0.0, _PAIR_LANES)
                loss = 0.0
                for index in range(entry_count):
                    entry = load_scalar(workspace.entry_indices, index)
                    is_present = get_word(entries.patterns, side, pivot_word, entry) >> pivot_bit & 1
                    present_count = count_failures(entries.patterns, side, entry, word_count) - is_present
                    coefficient_offset = 2 * ((absent_count - is_absent) * len(workspace.coefficients) + present_count)
                    present_mask = get_word(entries.patterns, side, word, entry) >> first_bit
                    weight = load_scalar(entries.weights, entry) * (is_present - is_absent)
                    gains, loss = _add_entry(
                        gains, loss, present_mask, weight, workspace.coefficients, coefficient_offset
                    )
                absent_mask = get_word(row_patterns, side, word, 0) >> first_bit
                interactions = select(absent_mask, -loss, gains) * leaf_value
                cell = offset + (pivot * (pivot + 1) >> 1) + first_rank
                add_masked(table, cell, mask_first_rows(pivot - first_rank), interactions, _PAIR_LANES)
    for rank in range(step.path_player_count):
        diagonal_column = rank * (rank + 3) >> 1
        table[offset + diagonal_column] = table[values_offset + rank]
