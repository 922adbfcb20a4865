"""Reads XGBoost's wrappers, boosters, and saved JSON or UBJ models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from whyso.core.arrays import Array, Floats, Ints
from whyso.core.errors import UnsupportedStructureError, WhysoError, require_names
from whyso.data.columns import MAX_COLUMNS, Columns
from whyso.models.boosters import compute_xgboost_margin
from whyso.models.objectives import WrapperRole, build_xgboost_rule, count_xgboost_outputs, get_wrapper_role
from whyso.models.outputs import Outputs
from whyso.trees.ensemble import Ensemble
from whyso.trees.nodes import Nodes, build_splits
from whyso.trees.readers import ubjson
from whyso.trees.readers.boosters import attach_booster
from whyso.trees.readers.tree_outputs import assign_tree_outputs
from whyso.trees.readers.xgboost_categories import build_schema
from whyso.trees.schema import Schema

_MAX_OUTPUTS = 1 << 20
_CATEGORICAL_SPLIT = 1  # in `split_type`, where 0 is a numeric split
_MIN_BASE_PROBABILITY = 1e-6


def read_model(model: Any) -> Ensemble:
    """Read a fitted booster or scikit-learn wrapper."""
    is_wrapper = hasattr(model, "get_booster")
    if is_wrapper and not model.__sklearn_is_fitted__():
        raise WhysoError(f"The {type(model).__name__} is not fitted.")
    booster = model.get_booster() if is_wrapper else model
    if not hasattr(booster, "save_raw"):
        raise UnsupportedStructureError(f"A {type(model).__name__} is not a tree model.")
    try:
        content = bytes(booster.save_raw("ubj"))
    except ValueError as error:
        raise WhysoError("The XGBoost Booster is not fitted.") from error

    # A wrapper predicts up to its best iteration, and a bare booster with all of its trees.
    document = ubjson.parse_document(content)
    ensemble = read_document(document, stops_at_best_iteration=is_wrapper, role=get_wrapper_role(model))
    assert isinstance(ensemble.encoder, Schema)
    missing_value = getattr(model, "missing", None)
    schema = replace(ensemble.encoder, missing_sentinel=np.nan if missing_value is None else float(missing_value))
    compute_margin = partial(compute_xgboost_margin if is_wrapper else _compute_booster_margin, model)
    return attach_booster(replace(ensemble, encoder=schema), model, compute_margin)


def read_document(document: Mapping[str, Any], stops_at_best_iteration: bool, role: WrapperRole = None) -> Ensemble:
    """Read a parsed JSON or UBJ model. `role` is that of the wrapper that it comes from."""
    learner = document["learner"]
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedStructureError(f"XGBoost's {booster['name']!r} booster has no trees.")
    forest = booster.get("gbtree", booster)["model"]
    output_count = count_xgboost_outputs(document)
    column_count = int(learner["learner_model_param"]["num_feature"])
    tree_count = len(forest["trees"])
    if tree_count != int(forest["gbtree_model_param"]["num_trees"]):
        raise ValueError("the number of trees is not the one that it declares")
    if not 0 < column_count <= MAX_COLUMNS or not 0 < output_count <= _MAX_OUTPUTS:
        raise ValueError(f"it declares {column_count} features and {output_count} outputs")

    notes = []
    used_tree_count = tree_count
    best_iteration = learner.get("attributes", {}).get("best_iteration")
    if stops_at_best_iteration and best_iteration is not None:
        used_tree_count = _count_trees_through(forest, int(best_iteration), output_count)
        notes.append(f"Uses the trees up to the best iteration, {best_iteration}: {used_tree_count} of {tree_count}.")

    nodes = _read_nodes(forest["trees"][:used_tree_count])
    dart_weights = booster.get("weight_drop", forest.get("weight_drop", ()))
    if len(dart_weights):
        nodes = nodes.scale_trees(np.asarray(dart_weights[:used_tree_count], np.float32))
    if nodes.value.shape[1] == 1:
        tree_outputs = np.asarray(forest["tree_info"][:used_tree_count])
    else:
        tree_outputs = assign_tree_outputs(nodes)

    rule = build_xgboost_rule(document, role)
    base = _compute_base_margin(learner, rule.outputs)
    if rule.limitation and rule.outputs.activation is None:
        notes.append(f"{rule.limitation} These are the outputs before sorting.")

    schema = build_schema(document, forest, _read_columns(learner, column_count))
    if any(column not in schema.labels for column in schema.code_only_columns):
        notes.append("The model records no category labels, so it reads the codes that the data gives them.")
    return Ensemble(
        nodes, tree_outputs, base, rule.outputs, schema, sum_dtype=np.float32, notes=tuple(notes), rule=rule
    )


def _compute_booster_margin(booster: Any, data: object) -> Array:
    margins: Array = booster.inplace_predict(data, predict_type="margin", validate_features=False)
    return margins


def _count_trees_through(forest: Mapping[str, Any], iteration: int, output_count: int) -> int:
    """Return the number of trees in the iterations up to and including `iteration`."""
    trees_per_iteration = output_count * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    regular_offsets = range(0, len(forest["trees"]) + 1, trees_per_iteration)
    offsets = forest.get("iteration_indptr", regular_offsets)
    return int(offsets[min(iteration + 1, len(offsets) - 1)])


def _read_columns(learner: Mapping[str, Any], column_count: int) -> Columns:
    names = learner.get("feature_names")
    if not names:
        return Columns(column_count)
    return Columns(column_count, require_names("The model's list of features", names, column_count))


def _compute_base_margin(learner: Mapping[str, Any], outputs: Outputs) -> Floats:
    """Return the base score, which XGBoost stores on the scale of the prediction, as a raw output."""
    entries = learner["learner_model_param"]["base_score"].strip("[]").split(",")
    base_score: Array = np.array(entries, np.float32)
    if learner["objective"]["name"] in ("binary:logistic", "reg:logistic"):
        probability = np.clip(base_score, np.float32(_MIN_BASE_PROBABILITY), np.float32(1 - _MIN_BASE_PROBABILITY))
        return np.asarray(-np.log(1 / probability - 1))
    return np.log(base_score) if outputs.scale == "log" else base_score


def _concatenate_field(trees: Sequence[Mapping[str, Any]], key: str, dtype: DTypeLike) -> Array:
    # The empty tuple allows for a model without trees.
    return np.concatenate([(), *(tree[key] for tree in trees)], dtype=dtype, casting="unsafe")


def _read_nodes(trees: Sequence[Mapping[str, Any]]) -> Nodes:
    left = _concatenate_field(trees, "left_children", np.int64)
    right = _concatenate_field(trees, "right_children", np.int64)
    features = _concatenate_field(trees, "split_indices", np.int32)
    conditions = _concatenate_field(trees, "split_conditions", np.float32)  # a split's threshold, or a leaf's value
    # XGBoost tests x < t, which is equivalent to x <= the float32 that precedes t.
    thresholds = np.nextafter(conditions, np.float32(-np.inf))
    splits = build_splits(features, thresholds, _concatenate_field(trees, "default_left", bool))
    splits["strict"] = True

    leaf_size = int(trees[0]["tree_param"]["size_leaf_vector"]) if trees else 1
    values = np.concatenate([_read_leaf_vectors(tree, leaf_size) for tree in trees]) if leaf_size > 1 else conditions
    if all("sum_hessian" in tree for tree in trees):
        covers = _concatenate_field(trees, "sum_hessian", np.float32)
    else:
        covers = np.full(len(left), np.nan)

    # XGBoost sends its set of categories right, so those nodes are mirrored.
    categorical_nodes = _find_categorical_nodes(trees, left)
    left[categorical_nodes], right[categorical_nodes] = right[categorical_nodes], left[categorical_nodes]
    splits["missing_left"][categorical_nodes] ^= True

    node_counts = [len(tree["left_children"]) for tree in trees]
    nodes = Nodes.from_local_indices(node_counts, left, right, splits, values, covers)
    return _add_category_sets(nodes, trees, categorical_nodes) if len(categorical_nodes) else nodes


def _read_leaf_vectors(tree: Mapping[str, Any], leaf_size: int) -> Array:
    """Return the values of a tree with vector leaves, with shape (nodes, leaf_size)."""
    if "leaf_weights" not in tree:
        return np.asarray(tree["base_weights"], np.float32).reshape(-1, leaf_size)
    leaf_vectors = np.asarray(tree["leaf_weights"], np.float32).reshape(-1, leaf_size)
    # A leaf stores the index of its vector as its right child.
    is_leaf = np.asarray(tree["left_children"]) < 0
    return np.asarray(leaf_vectors[np.where(is_leaf, tree["right_children"], 0)])


def _find_categorical_nodes(trees: Sequence[Mapping[str, Any]], left: Ints) -> Ints:
    if not trees or "split_type" not in trees[0]:
        return np.zeros(0, np.intp)
    split_types = _concatenate_field(trees, "split_type", np.int32)
    if (split_types > _CATEGORICAL_SPLIT).any():
        raise UnsupportedStructureError(f"The XGBoost split type {split_types.max()} is not one that whyso knows.")
    return np.flatnonzero((split_types == _CATEGORICAL_SPLIT) & (left >= 0))


def _add_category_sets(nodes: Nodes, trees: Sequence[Mapping[str, Any]], categorical_nodes: Ints) -> Nodes:
    set_nodes = [np.asarray(tree["categories_nodes"], np.int64) + root for tree, root in zip(trees, nodes.roots)]
    set_sizes = _concatenate_field(trees, "categories_sizes", np.int64)
    codes = _concatenate_field(trees, "categories", np.int64)
    if set_sizes.sum(dtype=np.float64) != len(codes):  # damaged sizes could overflow an integer sum
        raise ValueError("its sets of categories do not have the sizes that it declares")
    return nodes.add_category_sets(categorical_nodes, np.repeat(np.concatenate(set_nodes), set_sizes), codes)
