"""Parses CatBoost's binary format, a FlatBuffer, into the document that CatBoost would save as JSON.

That is several times faster than CatBoost's own conversion, which also crashes on some damaged files.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Floats, compute_offsets
from whyso.trees.readers.flatbuffers import UINT32, FlatTable

# A file has a magic number and the size of the FlatBuffer, then the FlatBuffer, and then the category statistics.
_MAGIC_BYTES = 4
_HEADER_BYTES = _MAGIC_BYTES + UINT32.size

# The fields of each table, in the order of CatBoost's schema.
_MODEL_FIELDS = "version trees metadata"
_TREES_FIELDS = (
    "output_count split_indices tree_sizes tree_offsets categorical_features numeric_features one_hot_features "
    "statistics leaf_values leaf_weights child_distances node_value_offsets text_features estimated_features "
    "scale bias biases repacked_bins embedding_features"
)
_FEATURE_FIELDS = "has_missing feature_index column borders name missing_treatment"
_METADATA_FIELDS = "key value"

_FORMAT_VERSION = "FlabuffersModel_v1"  # CatBoost's own spelling
_MAX_VERSION_CHARACTERS = 40  # in a message
_MISSING_TREATMENTS = ("AsIs", "AsFalse", "AsTrue")


def parse_document(content: bytes) -> dict[str, Any] | None:
    """Return the JSON document of a model, or None if the model has features that are not numeric."""
    model = FlatTable.from_root(_get_flatbuffer(content), _MODEL_FIELDS)
    version = model.read_string("version")
    if version != _FORMAT_VERSION:
        raise ValueError(f"its format is {version[:_MAX_VERSION_CHARACTERS]!r}")
    trees = model.read_table("trees", _TREES_FIELDS)
    for field_name in ("categorical_features", "text_features", "embedding_features"):
        if len(trees.read_vector(field_name, "<u4")):
            return None

    features = [_parse_feature(table) for table in trees.read_tables("numeric_features", _FEATURE_FIELDS)]
    # A split's index counts the borders of all features.
    splits = [
        {"split_type": "FloatFeature", "float_feature_index": feature["feature_index"], "border": border}
        for feature in features
        for border in feature["borders"]
    ]
    metadata_entries = model.read_tables("metadata", _METADATA_FIELDS)
    bias = trees.read_vector("biases", "<f8").tolist() or trees.read_number("bias", "d", 0.0)
    document: dict[str, Any] = {
        "features_info": {"float_features": features},
        "model_info": {entry.read_string("key"): entry.read_string("value") for entry in metadata_entries},
        "scale_and_bias": (trees.read_number("scale", "d", 1.0), bias),
    }
    if len(trees.read_vector("child_distances", "<u4")):
        document["trees"] = _parse_nested_trees(trees, splits)
    else:
        document["oblivious_trees"] = _parse_symmetric_trees(trees, splits)
    return document


def replace_trees_with_stumps(content: bytes, split_indices: Sequence[int]) -> bytes:
    """Return the model with one tree of depth 1 for each split. Its features and statistics stay unchanged."""
    flatbuffer = _get_flatbuffer(content)
    trees = FlatTable.from_root(flatbuffer, _MODEL_FIELDS).read_table("trees", _TREES_FIELDS)
    stump_count = len(split_indices)
    output_count = trees.read_number("output_count", "I", 0)
    vectors: dict[str, Array] = {
        "split_indices": np.array(split_indices, "<i4"),
        "tree_sizes": np.ones(stump_count, "<i4"),
        "tree_offsets": np.arange(stump_count, dtype="<i4"),
        "leaf_values": np.zeros(2 * stump_count * output_count, "<f8"),
        **dict.fromkeys(("leaf_weights", "child_distances", "node_value_offsets", "repacked_bins"), np.zeros(0)),
    }
    new_flatbuffer = bytearray(flatbuffer)
    for field_name, vector in vectors.items():
        trees.replace_vector(new_flatbuffer, field_name, vector)
    header = content[:_MAGIC_BYTES] + UINT32.pack(len(new_flatbuffer))
    statistics = content[_HEADER_BYTES + len(flatbuffer) :]
    return header + new_flatbuffer + statistics


def _get_flatbuffer(content: bytes) -> memoryview:
    (flatbuffer_bytes,) = UINT32.unpack_from(content, _MAGIC_BYTES)
    stop = _HEADER_BYTES + flatbuffer_bytes
    if len(content) < stop:
        raise ValueError(f"it has {len(content):,} bytes of {stop:,}")
    return memoryview(content)[_HEADER_BYTES:stop]


def _parse_feature(feature: FlatTable) -> dict[str, Any]:
    return {
        "feature_index": feature.read_number("feature_index", "i", -1),
        "flat_feature_index": feature.read_number("column", "i", -1),
        "feature_id": feature.read_string("name"),
        "borders": feature.read_vector("borders", "<f4").tolist(),
        "nan_value_treatment": _MISSING_TREATMENTS[feature.read_number("missing_treatment", "B", 0)],
    }


def _parse_leaves(trees: FlatTable) -> tuple[Floats, Floats]:
    """Return the values of all leaves, with shape (leaves, outputs), and their weights, which are NaN if absent."""
    output_count = trees.read_number("output_count", "I", 0)
    values = trees.read_vector("leaf_values", "<f8").reshape(-1, output_count)
    weights = trees.read_vector("leaf_weights", "<f8")
    if not len(weights):
        return values, np.full(len(values), np.nan)
    return values, weights.reshape(len(values))


def _parse_symmetric_trees(trees: FlatTable, splits: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
    values, weights = _parse_leaves(trees)
    depths = trees.read_vector("tree_sizes", "<u4").astype(np.int64)
    level_splits = [splits[index] for index in trees.read_vector("split_indices", "<u4").tolist()]
    level_offsets = compute_offsets(depths).tolist()
    leaf_offsets = compute_offsets(1 << depths).tolist()
    if level_offsets[-1] != len(level_splits) or leaf_offsets[-1] != len(values):
        raise ValueError("its trees do not have the sizes that it declares")
    return [
        {
            "splits": level_splits[level_start:level_stop],
            "leaf_values": values[leaf_start:leaf_stop].ravel(),
            "leaf_weights": weights[leaf_start:leaf_stop],
        }
        for (level_start, level_stop), (leaf_start, leaf_stop) in zip(pairwise(level_offsets), pairwise(leaf_offsets))
    ]


def _parse_nested_trees(trees: FlatTable, splits: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
    """Return the root of each tree that is not symmetric.

    Each node stores the distance forward to its two children. A distance of 0 refers to the node's own leaf.
    """
    values, weights = _parse_leaves(trees)
    split_indices = trees.read_vector("split_indices", "<u4").tolist()
    value_offsets = trees.read_vector("node_value_offsets", "<u4").tolist()
    node_count = len(split_indices)
    child_distances = trees.read_vector("child_distances", "<u4").view("<u2").reshape(node_count, 2).tolist()
    subtrees: dict[int, dict[str, object]] = {}  # those without a parent so far, by the index of their root

    def take_child(node_index: int, distance: int) -> dict[str, object]:
        if distance:
            return subtrees.pop(node_index + distance)
        leaf_index = value_offsets[node_index] // values.shape[1]
        return {"value": values[leaf_index].tolist(), "weight": weights[leaf_index]}

    for node_index in reversed(range(node_count)):
        left_distance, right_distance = child_distances[node_index]
        if left_distance or right_distance:
            subtrees[node_index] = {
                "split": splits[split_indices[node_index]],
                "left": take_child(node_index, left_distance),
                "right": take_child(node_index, right_distance),
            }
        else:
            subtrees[node_index] = take_child(node_index, 0)
    if sorted(subtrees) != trees.read_vector("tree_offsets", "<u4").tolist():
        raise ValueError("its trees do not start where it declares")
    return list(reversed(subtrees.values()))
