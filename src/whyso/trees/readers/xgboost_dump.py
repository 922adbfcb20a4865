"""Reads XGBoost's recursive JSON dump, which contains only the trees."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whyso.core.errors import UnsupportedStructureError, WhysoError, format_items, require_names
from whyso.data.columns import Columns
from whyso.models.outputs import Outputs
from whyso.trees.build import Leaf, Split, flatten_trees
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers.tree_outputs import assign_tree_outputs
from whyso.trees.schema import Schema

_GENERATED_NAME = re.compile(r"f?\d{1,7}")  # such as "f12", for a column without a name
_CYCLE_MESSAGE = "The model is damaged: a tree has a cycle, or a node with two parents."
_NO_BASE_NOTE = "A dump records no base score and no classes: its trees are summed from zero."


def read_dump(
    dump: Iterable[str | Mapping[str, Any]],
    base: float | Sequence[float] | None = None,
    tree_weights: Sequence[float] | None = None,
    feature_names: Sequence[str] | None = None,
) -> Ensemble:
    """Read a list of trees, each of which is JSON text or parsed. `read_xgboost_dump` documents the parameters."""
    column_names = () if feature_names is None else require_names("feature_names", feature_names)
    trees = [json.loads(tree) if isinstance(tree, str) else tree for tree in dump]
    split_nodes = _list_split_nodes(trees)
    columns, name_to_column = _resolve_columns({str(node["split"]) for node in split_nodes}, column_names)

    nodes = flatten_trees(trees, partial(_convert_node, name_to_column))
    nodes = nodes.scale_trees(1.0 if tree_weights is None else tree_weights)
    base_margin = np.asarray(0.0 if base is None else base, np.float64)
    leaf_size = nodes.value.shape[1]
    output_count = max(leaf_size, base_margin.size)
    if leaf_size == 1 and len(trees) % output_count:
        raise WhysoError(
            f"{len(trees)} trees cannot be shared evenly among the {output_count} outputs that base has entries for."
        )

    categorical_columns = {name_to_column[str(node["split"])] for node in split_nodes if _is_categorical(node)}
    return Ensemble(
        nodes,
        assign_tree_outputs(nodes, output_count),
        base_margin,
        Outputs.from_count(output_count, "margin"),
        Schema(columns, float32=True, code_only_columns=sorted(categorical_columns), absent_is_missing=True),
        sum_dtype=np.float32,
        notes=(_NO_BASE_NOTE,) if base is None else (),
    )


def _list_split_nodes(trees: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    nodes = list(trees)
    visited_ids = set()
    for node in nodes:  # the list grows, as a breadth-first queue
        if id(node) in visited_ids and "children" in node:
            raise WhysoError(_CYCLE_MESSAGE)
        visited_ids.add(id(node))
        nodes += node.get("children", ())
    return [node for node in nodes if "leaf" not in node]


def _resolve_columns(split_names: set[str], column_names: tuple[str, ...]) -> tuple[Columns, dict[str, int]]:
    """Return the model's columns, and the column index for each name in `split_names`.

    Without `column_names`, the dump reveals only the columns that it splits on, so the result is partial.
    """
    unknown_names = split_names - set(column_names)
    has_generated_names = bool(unknown_names) and all(_GENERATED_NAME.fullmatch(name) for name in split_names)
    if has_generated_names:
        name_to_column = {name: int(name.removeprefix("f")) for name in split_names}
    elif column_names and unknown_names:
        raise WhysoError(f"The dump splits on {format_items(sorted(unknown_names))}, which feature_names lacks.")
    else:
        name_to_column = {name: column for column, name in enumerate(column_names or sorted(split_names))}

    if column_names:
        return Columns(len(column_names), column_names), name_to_column
    column_count = max(name_to_column.values(), default=0) + 1
    inferred_names = None if has_generated_names else tuple(name_to_column)
    return Columns(column_count, inferred_names, is_partial=True), name_to_column


def _is_categorical(node: Mapping[str, Any]) -> bool:
    return isinstance(node["split_condition"], list)


def _convert_node(name_to_column: Mapping[str, int], node: Mapping[str, Any]) -> Split | Leaf:
    if "leaf" in node:
        return Leaf(np.asarray(node["leaf"], np.float32).tolist(), node.get("cover", np.nan))
    children = {child["nodeid"]: child for child in node["children"]}
    if node["yes"] == node["no"] or node["nodeid"] in (node["yes"], node["no"]):
        raise WhysoError(_CYCLE_MESSAGE)
    if "split_condition" not in node:
        raise UnsupportedStructureError("The dump has an indicator split, whose threshold XGBoost does not write.")
    split = Split(
        name_to_column[str(node["split"])],
        left=children[node["yes"]],
        right=children[node["no"]],
        missing="left" if node["missing"] == node["yes"] else "right",
    )
    if _is_categorical(node):
        return replace(split, categories=node["split_condition"])
    return replace(split, threshold=float(np.float32(node["split_condition"])), strict=True)
