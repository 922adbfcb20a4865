"""The flat arrays that hold every tree of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Array, Bools, Floats, Ints, compute_offsets
from whyso.core.errors import WhysoError

# Every library's split is converted to one of three rules, which say when a value that is not missing goes left.
AT_MOST = 0  # x <= threshold
AT_MOST_NONZERO = 1  # the same, but zero counts as missing
IN_SET = 2  # x is a category code whose bit is set in sets[set_start : set_start + set_words]

ZERO_TOLERANCE = float(np.float32(1e-35))  # LightGBM's bound for a value that counts as zero
MAX_SET_WORDS = 1 << 27
_SET_WORD_BITS = 64

SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("feature", np.int32),
        ("set_start", np.int32),
        ("set_words", np.int32),
        ("rule", np.uint8),
        ("missing_left", np.bool_),
        ("strict", np.bool_),
        ("truncates", np.bool_),
    ],
    align=True,
)


class SplitRecord(Protocol):
    """A record of dtype `SPLIT`, for annotations in kernels."""

    threshold: float
    feature: int
    set_start: int
    set_words: int
    rule: int
    missing_left: bool
    strict: bool  # the model tests `x < t`, and `threshold` is the largest number below t
    truncates: bool  # for IN_SET: a value between -1 and 0 is code 0, instead of being outside every set


def build_splits(feature: Sequence[int] | Array, threshold: ArrayLike, missing_left: ArrayLike) -> Array:
    """Return an array of `SPLIT` records with the rule `AT_MOST`."""
    splits = np.zeros(len(feature), SPLIT)
    splits["feature"] = feature
    splits["threshold"] = threshold
    splits["missing_left"] = missing_left
    return splits


@dataclass(frozen=True)
class Nodes:
    """The nodes of some trees. Tree t has the nodes `roots[t]` up to `roots[t + 1]`. A leaf has `left == -1`.

    `value` has one column, or one per output. `value` and `cover` are meaningful only at leaves. `sets` holds the
    bit sets of the categorical splits.
    """

    roots: Ints
    left: Ints
    right: Ints
    splits: Array
    value: Floats
    cover: Floats
    sets: Array = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def from_local_indices(
        cls, sizes: ArrayLike, left: Array, right: Array, splits: Array, value: Array, cover: Array
    ) -> "Nodes":
        """Return validated nodes from child indices that are relative to each tree. Kernels rely on this validation."""
        tree_sizes = np.asarray(sizes, np.int64)
        node_count = int(tree_sizes.sum())
        if (tree_sizes < 1).any() or any(len(array) != node_count for array in (left, right, splits, value, cover)):
            raise WhysoError("The model is damaged: a tree's arrays differ in length.")
        roots = compute_offsets(tree_sizes)
        is_split = np.asarray(left) >= 0
        index_limits = np.repeat(tree_sizes, tree_sizes)
        if (is_split & ((left >= index_limits) | (right >= index_limits) | (right < 0))).any():
            raise WhysoError("The model is damaged: a split points to a node that does not exist.")

        offsets = np.repeat(roots[:-1], tree_sizes)
        left = np.where(is_split, left + offsets, -1).astype(np.int32)
        right = np.where(is_split, right + offsets, -1).astype(np.int32)
        referenced_nodes = np.concatenate([roots[:-1], left[is_split], right[is_split]])
        if np.bincount(referenced_nodes, minlength=1).max() > 1:
            raise WhysoError("The model is damaged: a tree has a cycle, or a node with two parents.")

        value = np.asarray(value, np.float64)
        if value.ndim == 1:
            value = value[:, None]
        value = np.where(is_split[:, None], 0.0, value)
        cover = np.where(is_split, 0.0, np.asarray(cover, np.float64))
        if not np.isfinite(value).all():
            raise WhysoError("The model is damaged: a leaf's value is not a finite number.")
        if (cover < 0).any() or np.isinf(cover).any():
            raise WhysoError("The model is damaged: a leaf's cover is negative or infinite.")
        splits["feature"][~is_split] = 0
        return cls(roots, left, right, splits, np.ascontiguousarray(value), cover)

    @classmethod
    def concatenate_trees(cls, parts: Sequence["Nodes"]) -> "Nodes":
        """Return the concatenation of the trees of `parts`."""

        def concatenate_arrays(arrays: list[Array]) -> Array:
            return np.concatenate(arrays, dtype=arrays[0].dtype)

        left = concatenate_arrays([part.left for part in parts])
        right = concatenate_arrays([part.right for part in parts])
        splits = concatenate_arrays([part.splits for part in parts])
        value = concatenate_arrays([part.value for part in parts])
        cover = concatenate_arrays([part.cover for part in parts])
        sets = concatenate_arrays([part.sets for part in parts])

        part_sizes = [len(part.left) for part in parts]
        part_offsets = compute_offsets(part_sizes)
        child_offsets = np.repeat(part_offsets[:-1], part_sizes).astype(np.int32) * (left >= 0)
        set_offsets = compute_offsets([len(part.sets) for part in parts])
        splits["set_start"] += np.repeat(set_offsets[:-1], part_sizes)
        part_roots = [part.roots[:-1] + offset for part, offset in zip(parts, part_offsets)]
        roots = np.concatenate([*part_roots, part_offsets[-1:]])
        return cls(roots, left + child_offsets, right + child_offsets, splits, value, cover, sets)

    @property
    def tree_count(self) -> int:
        """The number of trees."""
        return len(self.roots) - 1

    @cached_property
    def is_split(self) -> Bools:
        """Whether each node is a split."""
        return self.left >= 0

    def repeat_per_node(self, tree_values: ArrayLike) -> Array:
        """Repeat each tree's element of `tree_values` once for each of its nodes."""
        return np.repeat(tree_values, np.diff(self.roots), axis=0)

    def scale_trees(self, weights: ArrayLike) -> "Nodes":
        """Return the nodes with each tree's leaves multiplied by its weight. A scalar applies to all trees."""
        if np.ndim(weights) and np.shape(weights) != (self.tree_count,):
            raise WhysoError(f"There are {np.shape(weights)[0]} tree weights for {self.tree_count} trees.")
        node_weights = self.repeat_per_node(np.broadcast_to(np.asarray(weights, np.float64), self.tree_count))
        if not np.isfinite(node_weights).all():
            raise WhysoError("A tree's weight is not a finite number.")
        return replace(self, value=self.value * node_weights[:, None])

    def add_category_sets(self, categorical_nodes: Ints, member_nodes: Ints, member_codes: Ints) -> "Nodes":
        """Return the nodes with the rule `IN_SET` at `categorical_nodes`.

        The category `member_codes[i]` goes left at node `member_nodes[i]`.
        """
        if not len(categorical_nodes):
            return self
        word_indices, bit_indices = np.divmod(np.asarray(member_codes, np.int64), _SET_WORD_BITS)
        word_counts = np.zeros(len(self.left), np.int64)
        word_counts[categorical_nodes] = 1
        np.maximum.at(word_counts, member_nodes, word_indices + 1)
        # The maximum is tested first, because the sum could overflow.
        if (word_indices < 0).any() or word_counts.max() > MAX_SET_WORDS or word_counts.sum() > MAX_SET_WORDS:
            raise WhysoError("The model has category codes that are negative, or too large to store.")
        set_offsets = compute_offsets(word_counts)
        sets = np.zeros(set_offsets[-1], np.uint64)
        np.bitwise_or.at(sets, set_offsets[member_nodes] + word_indices, np.uint64(1) << bit_indices.astype(np.uint64))
        splits = self.splits.copy()
        splits["rule"][categorical_nodes] = IN_SET
        splits["set_words"] = word_counts
        splits["set_start"][categorical_nodes] = set_offsets[categorical_nodes]
        return replace(self, splits=splits, sets=sets)

    def select_trees(self, is_selected: Bools) -> "Nodes":
        """Return the nodes of the trees for which `is_selected` is true."""
        node_mask = self.repeat_per_node(is_selected)
        offsets = self.repeat_per_node(self.roots[:-1])
        left = np.where(self.is_split, self.left - offsets, -1)[node_mask]
        right = np.where(self.is_split, self.right - offsets, -1)[node_mask]
        sizes = np.diff(self.roots)[is_selected]
        nodes = Nodes.from_local_indices(
            sizes, left, right, self.splits[node_mask], self.value[node_mask], self.cover[node_mask]
        )
        return replace(nodes, sets=self.sets)


def find_set_bits(words: Array) -> tuple[Ints, ...]:
    """Return the indices of the set bits, with the last axis of an array of 32-bit words expanded to bits."""
    word_bytes = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.nonzero(np.unpackbits(word_bytes, axis=-1, bitorder="little"))
