"""Converts the trees of LightGBM's text and JSON formats to `Nodes`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from whyso.core.arrays import Array, Bools, Ints, compute_offsets
from whyso.core.errors import UnsupportedStructureError
from whyso.trees.build import Leaf, Split, flatten_trees
from whyso.trees.nodes import AT_MOST_NONZERO, Nodes, build_splits, find_set_bits

_LINEAR_LEAVES_MESSAGE = "The LightGBM model has linear leaves."

# The bit fields of `decision_type` in the text format.
_CATEGORICAL_BIT = 1
_DEFAULT_LEFT_BIT = 2
_MISSING_TYPE_SHIFT = 2

# The missing types: which values take the default branch.
_MISSING_NONE = 0  # no value does, and NaN is read as zero
_MISSING_ZERO = 1
_MISSING_NAN = 2

_BITS_PER_WORD = 32
_JSON_INFINITY = 1e300  # JSON has no infinity


def read_text_trees(trees: Sequence[Mapping[str, str]]) -> Nodes:
    """Return the nodes of trees in the text format, each given as a mapping from field name to text.

    The format lists a tree's splits and its leaves separately. In the result, its leaves follow its splits.
    """
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise UnsupportedStructureError(_LINEAR_LEAVES_MESSAGE)
    leaf_counts = _parse_field(trees, "num_leaves", np.int64, len(trees))
    split_counts = leaf_counts - 1
    # This validates the counts before any array of that size is allocated.
    leaf_values = _parse_field(trees, "leaf_value", np.float64, int(leaf_counts.sum()))
    leaf_covers = _parse_field(trees, "leaf_count", np.float64, len(leaf_values), default="1")  # a lone leaf has none

    run_lengths = np.column_stack([split_counts, leaf_counts]).ravel()
    is_split = np.repeat(np.tile([True, False], len(trees)), run_lengths)
    splits, is_categorical = _parse_splits(trees, is_split)
    left = _scatter_values(_parse_children(trees, "left_child", split_counts), is_split, fill_value=-1)
    right = _scatter_values(_parse_children(trees, "right_child", split_counts), is_split, fill_value=-1)
    values = _scatter_values(leaf_values, ~is_split)
    covers = _scatter_values(leaf_covers, ~is_split)
    nodes = Nodes.from_local_indices(split_counts + leaf_counts, left, right, splits, values, covers)
    return _add_category_sets(nodes, trees, np.flatnonzero(is_categorical)) if is_categorical.any() else nodes


def read_json_trees(roots: Iterable[Mapping[str, Any]]) -> Nodes:
    """Return the nodes of the nested trees of a JSON dump."""
    return flatten_trees(roots, _convert_json_node)


def _parse_field(
    trees: Sequence[Mapping[str, str]], key: str, dtype: DTypeLike, expected_count: int, default: str = ""
) -> Array:
    """Return the concatenated numbers of the field `key` in all trees."""
    text = " ".join(tree.get(key) or default for tree in trees)
    numbers: Array = np.fromstring(text.strip(), dtype, sep=" ")
    if len(numbers) != expected_count:
        raise ValueError(f"{key} has {len(numbers)} numbers; expected {expected_count}")
    return numbers


def _scatter_values(values: Array, mask: Bools, fill_value: int = 0) -> Array:
    """Return an array with `values` where `mask` is true, and `fill_value` elsewhere."""
    result = np.full(len(mask), fill_value, values.dtype)
    result[mask] = values
    return result


def _parse_children(trees: Sequence[Mapping[str, str]], key: str, split_counts: Ints) -> Ints:
    """Return the index of each split's child within its tree. The format writes leaf i as ~i."""
    children = _parse_field(trees, key, np.int64, int(split_counts.sum()))
    first_leaf_indices = np.repeat(split_counts, split_counts)
    return np.where(children < 0, first_leaf_indices + ~children, children)


def _parse_splits(trees: Sequence[Mapping[str, str]], is_split: Bools) -> tuple[Array, Bools]:
    """Return the split record of each node, and whether the node is a categorical split."""
    split_count = int(np.count_nonzero(is_split))
    decision_types = _scatter_values(_parse_field(trees, "decision_type", np.int64, split_count), is_split)
    missing_types = decision_types >> _MISSING_TYPE_SHIFT
    if (missing_types > _MISSING_NAN).any():
        raise UnsupportedStructureError(
            f"The LightGBM decision type {decision_types.max()} is not one that whyso knows."
        )
    thresholds = _scatter_values(_parse_field(trees, "threshold", np.float64, split_count), is_split)
    features = _scatter_values(_parse_field(trees, "split_feature", np.int32, split_count), is_split)

    is_categorical = (decision_types & _CATEGORICAL_BIT) != 0
    is_default_left = (decision_types & _DEFAULT_LEFT_BIT) != 0
    missing_goes_left = np.where(missing_types == _MISSING_NONE, thresholds >= 0, is_default_left)
    splits = build_splits(features, thresholds, missing_goes_left & ~is_categorical)
    splits["rule"][missing_types == _MISSING_ZERO] = AT_MOST_NONZERO
    return splits, is_categorical


def _add_category_sets(nodes: Nodes, trees: Sequence[Mapping[str, str]], categorical_nodes: Ints) -> Nodes:
    """Return `nodes` with the categories that each of `categorical_nodes` sends left.

    Each set is a bitset in "cat_threshold", between two of its tree's "cat_boundaries".
    """
    set_counts = _parse_field(trees, "num_cat", np.int64, len(trees))
    boundaries = [np.array(tree.get("cat_boundaries", "0").split(), np.int64) for tree in trees]
    word_counts = np.concatenate([np.diff(tree_boundaries) for tree_boundaries in boundaries])
    word_offsets = compute_offsets(word_counts)
    words = _parse_field(trees, "cat_threshold", np.int64, int(word_counts.sum())).astype(np.uint32)

    (bit_indices,) = find_set_bits(words)
    bit_to_set = np.searchsorted(word_offsets, bit_indices // _BITS_PER_WORD, side="right") - 1
    codes = bit_indices - _BITS_PER_WORD * word_offsets[bit_to_set]

    # A categorical split's threshold is the index of its set within its tree.
    set_indices = nodes.repeat_per_node(compute_offsets(set_counts)[:-1]) + nodes.splits["threshold"]
    set_to_node = categorical_nodes[np.argsort(set_indices[categorical_nodes])]
    return nodes.add_category_sets(categorical_nodes, set_to_node[bit_to_set], codes)


def _convert_json_node(node: Mapping[str, Any]) -> Split | Leaf:
    if "leaf_coeff" in node:
        raise UnsupportedStructureError(_LINEAR_LEAVES_MESSAGE)
    if "leaf_value" in node:
        return Leaf(node["leaf_value"], node.get("leaf_count", np.nan))
    split = Split(node["split_feature"], left=node["left_child"], right=node["right_child"], missing="right")
    operator = node["decision_type"]
    threshold = node["threshold"]
    if operator == "==":
        return replace(split, categories=[int(code) for code in str(threshold).split("||")])

    missing_type = node["missing_type"]
    if operator != "<=" or missing_type not in ("None", "Zero", "NaN"):
        raise UnsupportedStructureError(f"The LightGBM split {(operator, missing_type)} is not one that whyso knows.")
    missing_goes_left = threshold >= 0 if missing_type == "None" else node["default_left"]
    return replace(
        split,
        threshold=np.inf if threshold == _JSON_INFINITY else threshold,
        missing="left" if missing_goes_left else "right",
        zero_missing=missing_type == "Zero",
    )
