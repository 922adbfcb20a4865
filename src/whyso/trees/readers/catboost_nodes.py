"""Converts the symmetric and the nested trees of a CatBoost document to `Nodes`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from whyso.core.arrays import compute_offsets, concatenate_ranges
from whyso.core.errors import UnsupportedStructureError
from whyso.trees.build import Leaf, Split, flatten_trees
from whyso.trees.nodes import Nodes, build_splits

# The feature, the threshold, and whether a missing value goes left.
Condition = tuple[int, float, bool]
_ConditionReader = Callable[[Mapping[str, Any]], Condition]

_CATEGORICAL_SPLIT_TYPES = ("OneHotFeature", "OnlineCtr")
_MAX_SYMMETRIC_DEPTH = 16
_LEAF_CONDITION: Condition = (0, 0.0, True)  # a placeholder, which is never evaluated


def list_categorical_splits(document: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the splits on categorical features in all trees."""
    splits: list[Mapping[str, Any]] = []
    for tree in document.get("oblivious_trees", ()):
        splits.extend(tree.get("splits") or ())
    nodes = list(document.get("trees", ()))
    for node in nodes:  # the list grows, as a breadth-first queue
        if "split" in node:
            splits.append(node["split"])
            nodes += [node["left"], node["right"]]
    return [split for split in splits if split["split_type"] in _CATEGORICAL_SPLIT_TYPES]


def read_nodes(document: Mapping[str, Any], categorical_conditions: Mapping[int, Condition]) -> Nodes:
    """Return the nodes of all trees. `categorical_conditions` has the condition for each categorical split's index."""
    numeric_features = {feature["feature_index"]: feature for feature in document["features_info"]["float_features"]}

    def read_condition(split: Mapping[str, Any]) -> Condition:
        split_type = split["split_type"]
        if categorical_conditions and split_type in _CATEGORICAL_SPLIT_TYPES:
            return categorical_conditions[split["split_index"]]
        if split_type != "FloatFeature":
            raise UnsupportedStructureError(f"The CatBoost split type {split_type!r} is not one that whyso knows.")
        feature = numeric_features[split["float_feature_index"]]
        missing_goes_left = feature.get("nan_value_treatment") != "AsTrue"
        return feature["flat_feature_index"], split["border"], missing_goes_left

    if "oblivious_trees" in document:
        return _read_symmetric_trees(document["oblivious_trees"], read_condition)
    return flatten_trees(document["trees"], partial(_convert_nested_node, read_condition))


def _convert_nested_node(read_condition: _ConditionReader, node: Mapping[str, Any]) -> Split | Leaf:
    if "split" not in node:
        return Leaf(node["value"], node.get("weight", np.nan))
    feature, threshold, missing_goes_left = read_condition(node["split"])
    return Split(
        feature,
        threshold=float(np.float32(threshold)),
        left=node["left"],
        right=node["right"],
        missing="left" if missing_goes_left else "right",
    )


def _read_symmetric_trees(trees: Sequence[Mapping[str, Any]], read_condition: _ConditionReader) -> Nodes:
    """Expand each symmetric tree, which has one split for each level, to a complete binary tree in heap order."""
    tree_splits = [tree.get("splits") or () for tree in trees]
    depths = np.array([len(splits) for splits in tree_splits])
    if depths.max() > _MAX_SYMMETRIC_DEPTH:
        raise ValueError(f"a symmetric tree has depth {depths.max()}")
    leaf_counts = 1 << depths
    leaf_values = np.concatenate([tree["leaf_values"] for tree in trees], dtype=np.float64)
    leaf_values = leaf_values.reshape(leaf_counts.sum(), -1)

    # Split k gives bit k of a leaf's index, so the last split is the root.
    conditions = [read_condition(split) for splits in tree_splits for split in reversed(splits)]
    features, thresholds, missing_goes_left = zip(*conditions, _LEAF_CONDITION)
    level_splits = build_splits(features, thresholds, missing_goes_left)
    level_splits["threshold"] = level_splits["threshold"].astype(np.float32)

    node_counts = 2 * leaf_counts - 1
    heap_indices = concatenate_ranges(0, node_counts)
    is_leaf = heap_indices >= np.repeat(leaf_counts - 1, node_counts)
    _, bit_lengths = np.frexp(heap_indices + 1)
    levels = bit_lengths - 1
    condition_indices = np.repeat(compute_offsets(depths)[:-1], node_counts) + levels
    condition_indices[is_leaf] = len(conditions)

    values = np.zeros((len(is_leaf), leaf_values.shape[1]))
    values[is_leaf] = leaf_values
    covers = np.full(len(is_leaf), np.nan)
    if all("leaf_weights" in tree for tree in trees):
        covers[is_leaf] = np.concatenate([tree["leaf_weights"] for tree in trees], dtype=np.float64)
    left = np.where(is_leaf, -1, 2 * heap_indices + 1)
    right = 2 * heap_indices + 2
    return Nodes.from_local_indices(node_counts, left, right, level_splits.take(condition_indices), values, covers)
