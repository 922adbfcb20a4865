"""A forest of players in depth-first preorder, so that every subtree is a range of indices."""

from functools import cached_property
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.errors import WhysoError

NestedIndices: TypeAlias = "list[int | NestedIndices]"


class Nesting:
    """The tree structure of nested players.

    Attributes
    ----------
    parents : ndarray of shape (players,)
        Each player's parent, or -1 at the top level.
    ends : ndarray of shape (players,)
        The descendants of player i are `range(i + 1, ends[i])`.
    depths : ndarray of shape (players,)
        Each player's number of ancestors.
    """

    def __init__(self, parents: ArrayLike) -> None:
        self.parents: Ints = np.asarray(parents, np.intp)
        player_count = len(self.parents)
        ends = [player_count] * player_count
        depths = []
        ancestors = [-1]
        for player, parent in enumerate(self.parents.tolist()):
            while ancestors and ancestors[-1] != parent:
                ends[ancestors.pop()] = player
            if not ancestors:
                raise WhysoError("Each player must come after its parent, and before its parent's next sibling.")
            depths.append(len(ancestors) - 1)
            ancestors.append(player)
        self.ends = np.array(ends, np.int32)
        self.depths = np.array(depths, np.intp)
        self._indices = np.arange(player_count, dtype=np.int32)

    @cached_property
    def leaves(self) -> Ints:
        """The indices of the players without children."""
        return np.flatnonzero(self.ends == self._indices + 1)

    def find_reachable(self, masks: Bools) -> Bools:
        """Return `masks`, of shape (..., players), without the players that have an absent ancestor."""
        absent_subtree_ends = np.maximum.accumulate(self.ends * ~masks, axis=-1)
        return np.asarray(absent_subtree_ends <= self._indices)

    def add_ancestors(self, masks: Bools) -> Bools:
        """Return `masks`, of shape (..., players), with all ancestors of the present players added."""
        present_indices = np.where(masks, self._indices, len(self.ends))
        next_present_indices = np.minimum.accumulate(present_indices[..., ::-1], axis=-1)[..., ::-1]
        return np.asarray(next_present_indices < self.ends)

    def sum_subtrees(self, leaf_values: Floats) -> Floats:
        """Return each player's sum of `leaf_values`, of shape (leaves, ...), over its subtree."""
        totals = np.zeros((len(self.ends), *leaf_values.shape[1:]))
        totals[self.leaves] = leaf_values
        for depth in range(int(self.depths.max(initial=0)), 0, -1):
            level = np.flatnonzero(self.depths == depth)
            np.add.at(totals, self.parents[level], totals[level])
        return totals

    def build_leaf_hierarchy(self) -> NestedIndices:
        """Return the indices into `leaves`, in lists that are nested like the players."""
        groups: dict[int, NestedIndices] = {-1: []}
        leaf_indices = count()
        for player, (parent, end) in enumerate(zip(self.parents.tolist(), self.ends.tolist())):
            if end == player + 1:
                groups[parent].append(next(leaf_indices))
            else:
                groups[player] = []
                groups[parent].append(groups[player])
        return groups[-1]
