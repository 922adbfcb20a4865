"""Converts the node arrays of scikit-learn's trees to `Nodes`."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator

from whyso.core.arrays import Array, Floats, Ints, compute_offsets
from whyso.core.errors import UnsupportedStructureError
from whyso.models.sklearn.private import HistogramTree, get_max_category_count, get_tree_nodes
from whyso.trees.nodes import Nodes, build_splits, find_set_bits

# The values of a decision tree's `split_kind` field.
_NUMERIC_SPLIT = 0
_BITSET_SPLIT = 1
_HASH_SPLIT = 2

_LOWBIAS32_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))  # the shift and the multiplier of each round


def read_decision_trees(
    trees: Sequence[BaseEstimator], values: Floats, column_subsets: Sequence[Ints] | None = None
) -> Nodes:
    """Return the nodes of fitted decision trees, with `values` of shape (nodes,) or (nodes, outputs).

    `column_subsets` lists the columns on which each tree was fitted. By default each was fitted on all.
    """
    node_arrays = [get_tree_nodes(tree) for tree in trees]

    def concatenate_field(name: str) -> Array:
        return np.concatenate([node_array[name] for node_array in node_arrays])

    if column_subsets is None:
        features = concatenate_field("feature")
    else:
        # A leaf has a negative feature.
        local_features = [np.maximum(node_array["feature"], 0) for node_array in node_arrays]
        features = np.concatenate([columns[indices] for columns, indices in zip(column_subsets, local_features)])
    splits = build_splits(features, concatenate_field("threshold"), concatenate_field("missing_go_to_left"))
    node_counts = [len(node_array) for node_array in node_arrays]
    left = concatenate_field("left_child")
    right = concatenate_field("right_child")
    nodes = Nodes.from_local_indices(
        node_counts, left, right, splits, values, concatenate_field("weighted_n_node_samples")
    )

    if "split_kind" not in (node_arrays[0].dtype.names or ()):  # this version has no categorical splits
        return nodes
    split_kinds = np.where(nodes.is_split, concatenate_field("split_kind"), _NUMERIC_SPLIT)
    if not (split_kinds > _NUMERIC_SPLIT).any():
        return nodes
    bitsets = concatenate_field("left_cat_bitset")
    return _add_category_sets(nodes, split_kinds, bitsets, get_max_category_count(trees[0]))


def read_histogram_trees(trees: Sequence[HistogramTree], feature_to_column: Ints) -> Nodes:
    """Return the nodes of a histogram gradient boosting, whose splits read the columns `feature_to_column`."""
    records = np.concatenate([tree.nodes for tree in trees])
    columns = feature_to_column[records["feature_idx"]]
    splits = build_splits(columns, records["num_threshold"], records["missing_go_to_left"])
    left = np.where(records["is_leaf"], -1, records["left"].astype(np.int64))
    right = np.where(records["is_leaf"], -1, records["right"].astype(np.int64))
    node_counts = [len(tree.nodes) for tree in trees]
    nodes = Nodes.from_local_indices(node_counts, left, right, splits, records["value"], records["count"])

    categorical_nodes = np.flatnonzero(records["is_categorical"] & nodes.is_split)
    if not len(categorical_nodes):
        return nodes
    bitsets = np.concatenate([tree.left_bitsets for tree in trees])
    bitset_offsets = compute_offsets([len(tree.left_bitsets) for tree in trees])[:-1]
    bitset_indices = nodes.repeat_per_node(bitset_offsets) + records["bitset_idx"]
    split_indices, codes = find_set_bits(bitsets[bitset_indices[categorical_nodes]])
    return nodes.add_category_sets(categorical_nodes, categorical_nodes[split_indices], codes)


def _add_category_sets(nodes: Nodes, split_kinds: Ints, bitsets: Array, category_count: int) -> Nodes:
    """Return `nodes` with the set of categories that each categorical split sends left.

    A bitset split lists them. A hash split, which an extra tree makes, has a seed in the first word of its bitset, and
    sends a category left if the hash of the seed and the category's code is odd.
    """
    if split_kinds.max() > _HASH_SPLIT:
        raise UnsupportedStructureError(f"scikit-learn's split kind {split_kinds.max()} is not one that whyso knows.")
    bitset_nodes = np.flatnonzero(split_kinds == _BITSET_SPLIT)
    bitset_indices, bitset_codes = find_set_bits(bitsets[bitset_nodes])

    hash_nodes = np.flatnonzero(split_kinds == _HASH_SPLIT)
    seeds = bitsets[hash_nodes, :1]
    hashes = _compute_lowbias32(seeds ^ np.arange(category_count, dtype=np.uint32))
    hash_indices, hash_codes = np.nonzero(hashes & 1)

    node_indices = np.concatenate([bitset_nodes[bitset_indices], hash_nodes[hash_indices]])
    codes = np.concatenate([bitset_codes, hash_codes])
    return nodes.add_category_sets(np.flatnonzero(split_kinds > _NUMERIC_SPLIT), node_indices, codes)


def _compute_lowbias32(words: Array) -> Array:
    """Return Wellons's lowbias32 hash of each 32-bit word."""
    for shift, multiplier in _LOWBIAS32_ROUNDS:
        words = (words ^ (words >> shift)) * np.uint32(multiplier)
    return words
