"""The trees as the kernels traverse them: one step per split, in pre-order, with leaves folded into their parents.

A traversal keeps its state on a stack. The root has stack index 0, and a step at depth d > 0 has 2 d if it is a left
child, or 2 d + 1 if it is a right child. The children of stack index s are therefore `(s | 1) + 1` and `(s | 1) + 2`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.jit import inlined

STEP = np.dtype(
    [
        ("left_fraction", np.float64),
        ("cover_product", np.float64),
        ("left_value", np.float64),
        ("right_value", np.float64),
        ("node", np.uint32),
        ("target", np.uint32),
        ("output", np.uint32),
        ("size", np.uint32),
        ("first_link", np.uint32),
        ("stack_index", np.uint16),
        ("previous_stack_index", np.uint16),
        ("path_rank", np.uint16),
        ("path_player_count", np.uint16),
        ("max_player_count", np.uint16),
        ("left_leaf", np.bool_),
        ("right_leaf", np.bool_),
    ],
    align=True,
)

TreeArrays = tuple[Array, Array, Array]  # the `steps`, `splits` and `sets` of a forest


class Step(Protocol):
    """A record of dtype `STEP`, for annotations."""

    left_fraction: float  # of the cover that goes left
    cover_product: float  # of the cover fractions at this player's earlier splits on the path
    left_value: float  # the leaf's value, or the subtree's mean
    right_value: float
    node: int  # the index in the ensemble's nodes
    target: int  # receives this player's values
    output: int  # the target that receives the prediction
    size: int  # the number of splits in the subtree
    first_link: int  # the index of its first link, if the forest has links
    stack_index: int
    previous_stack_index: int  # of the path's node just below this player's previous split; 0 if there is none
    path_rank: int  # the player's rank among the players on the path
    path_player_count: int  # the number of players on the path, including this one
    max_player_count: int  # on any path of the tree
    left_leaf: bool  # whether the left child is a leaf
    right_leaf: bool


@dataclass(frozen=True)
class Forest:
    """The steps of some trees. `splits[i]` is the test of `steps[i]`. With `links`, kernels compute interactions."""

    steps: Array
    splits: Array
    sets: Array
    links: Array | None = None

    @cached_property
    def stack_size(self) -> int:
        """The number of stack indices, including those of the deepest leaves."""
        return (int(self.steps["stack_index"].max()) | 1) + 3

    @cached_property
    def max_player_count(self) -> int:
        """The largest number of players on a path."""
        return int(self.steps["path_player_count"].max())

    @cached_property
    def roots(self) -> Ints:
        """The index of each tree's first step."""
        return np.flatnonzero(self.steps["stack_index"] == 0)

    def compute_bounds(self, output_count: int) -> Floats:
        """Return, for each output, the sum over its trees of the largest absolute leaf."""
        magnitudes = np.maximum(np.abs(self.steps["left_value"]), np.abs(self.steps["right_value"]))
        tree_bounds = np.maximum.reduceat(magnitudes, self.roots)
        return np.bincount(self.steps["output"][self.roots], tree_bounds, output_count).astype(np.float64)

    def count_path_targets(self, player_count: int) -> int:
        """Return the number of targets of a path with `player_count` players."""
        return player_count if self.links is None else player_count * (player_count + 1) // 2

    def select_steps(self, is_selected: Bools) -> "Forest":
        """Return the forest of the selected steps, which must form whole trees."""
        if is_selected.all():
            return self
        return replace(self, steps=self.steps.compress(is_selected), splits=self.splits.compress(is_selected))


@inlined
def get_leaf_sides(step: Step) -> tuple[int, int]:
    """Return the start and stop of the sides (0 is left, 1 is right) that are nonzero leaves."""
    has_left_leaf = step.left_leaf & (step.left_value != 0)
    has_right_leaf = step.right_leaf & (step.right_value != 0)
    return 1 - has_left_leaf, 1 + has_right_leaf


@inlined
def has_leaf(step: Step) -> bool:
    """Return whether a child of `step` is a nonzero leaf."""
    start, stop = get_leaf_sides(step)
    return start < stop
