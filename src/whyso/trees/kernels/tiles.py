"""Tiles: small trees that distinguish so few row signatures that the values of every signature can be tabulated.

Values are linear in the leaves. A tile keeps a run of its tree's leaves and the splits above them, and has a leaf of
zero wherever else those splits lead. Each split within the run gives one bit of a row's signature. Above the run it
matters only whether a row passes all of a player's splits, so each player there gives one bit too.
An oblivious tree, as CatBoost grows them, is a single tile with one bit for each distinct split.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from whyso.core.arrays import Array, Ints, compute_offsets, concatenate_ranges
from whyso.trees.kernels.forest import Forest
from whyso.trees.kernels.links import copy_shared_links
from whyso.trees.nodes import build_splits

MAX_BITS = 10  # in a signature
MAX_TREE_SIZE = 1 << MAX_BITS  # splits in a tree that is tiled

# A tree's condition c yields two masks: `2 c + 1` has the rows that pass to its left child, and `2 c + 2` those that
# pass to its right child. A row passes if it goes that way and is in the mask `previous_mask`. Mask 0 has every row.
CONDITION = np.dtype([("step", np.uint32), ("previous_mask", np.uint32)])
TILE = np.dtype(
    [
        ("first_step", np.int32),
        ("size", np.int32),
        ("first_condition", np.uint32),
        ("condition_count", np.uint16),
        ("bit_count", np.uint16),
    ]
)


class Tile(Protocol):
    """A record of dtype `TILE`, for annotations."""

    first_step: int  # an index into `TileSteps`
    size: int  # the number of steps
    first_condition: int
    condition_count: int  # a tree's first tile evaluates all of its conditions, and its other tiles none
    bit_count: int


class Tiling(NamedTuple):
    """The tiles of some trees, and the conditions that determine a row's signatures.

    Bit b of a row's signature in tile t is set if the row is in mask `bit_masks[t, b]`. Condition c tests `splits[c]`.
    """

    tiles: Array
    bit_masks: Array
    conditions: Array
    splits: Array
    sets: Array


class TileSteps(NamedTuple):
    """The steps of all tiles, with the column of `enumerate_signatures` that each tests.

    `source_indices` has each step's index in the forest, bitwise inverted if its leaves belong to an earlier tile.
    """

    steps: Array
    source_indices: Ints
    columns: Ints

    def build_forest(self, source_forest: Forest, tiles: Array) -> tuple[Forest, Ints]:
        """Return a forest with each of `tiles` as a tree, and the offsets of those trees."""
        step_indices = concatenate_ranges(tiles["first_step"], tiles["size"])
        splits = build_splits(self.columns[step_indices], 0.5, False)
        forest = replace(source_forest, steps=self.steps.take(step_indices), splits=splits)
        return copy_shared_links(forest), compute_offsets(tiles["size"])


def enumerate_signatures(bit_count: int) -> Array:
    """Return a synthetic row for each signature: `MAX_BITS` columns with its bits, and then their complements."""
    signatures = np.arange(1 << bit_count)
    bits = (signatures[:, None] >> np.arange(MAX_BITS)) & 1
    return np.hstack([bits, 1 - bits])
