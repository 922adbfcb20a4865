"""Reads LightGBM's wrappers, boosters, saved text and dumped JSON."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from whyso.core.errors import UnsupportedStructureError, WhysoError, require_names
from whyso.data.columns import Columns
from whyso.models.boosters import get_margin_function, parse_lightgbm_fields
from whyso.models.objectives import WrapperRole, build_lightgbm_rule, get_wrapper_role
from whyso.models.outputs import ClassLabels
from whyso.trees.ensemble import Ensemble
from whyso.trees.nodes import ZERO_TOLERANCE, Nodes
from whyso.trees.readers.boosters import attach_booster
from whyso.trees.readers.lightgbm_categories import FeatureInfo, build_schema
from whyso.trees.readers.lightgbm_nodes import read_json_trees, read_text_trees
from whyso.trees.readers.tree_outputs import assign_tree_outputs

_MAX_OUTPUTS_WITHOUT_TREES = 1 << 16


def read_model(model: Any) -> Ensemble:
    """Read a fitted booster or scikit-learn wrapper."""
    is_wrapper = hasattr(model, "get_params")
    if is_wrapper and not model.__sklearn_is_fitted__():
        raise WhysoError(f"The {type(model).__name__} is not fitted.")
    booster = model.booster_ if is_wrapper else model
    if not hasattr(booster, "dump_model"):
        raise UnsupportedStructureError(f"A {type(model).__name__} is not a tree model.")
    ensemble = read_text(booster.model_to_string(), get_wrapper_role(model), getattr(model, "classes_", None))
    notes = []
    if booster.best_iteration > 0:
        notes.append(f"Uses the trees up to the best iteration, {booster.best_iteration}.")
    ensemble = replace(ensemble, notes=tuple(notes), has_slow_predict=is_wrapper)
    return attach_booster(ensemble, model, get_margin_function(model))


def read_text(text: str, role: WrapperRole = None, classes: ClassLabels | None = None) -> Ensemble:
    """Read a model in the text format. `role` and `classes` are those of the wrapper that it comes from."""
    body, footer = _split_at_end_of_trees(text.replace("\r\n", "\n"))
    header_section, *tree_sections = body.split("\nTree=")
    header: dict[str, Any] = parse_lightgbm_fields(header_section)
    if "tree_sizes" in header and len(header["tree_sizes"].split()) != len(tree_sections):
        raise ValueError("the number of trees is not the one that it declares")
    if "parameters:" in footer and "end of parameters" not in footer:
        raise ValueError("it stops before the line 'end of parameters'")

    # These entries get the types that they have in a JSON dump.
    header["feature_names"] = header["feature_names"].split(" ")
    header["average_output"] = "average_output" in header
    categories_line = re.search(r"^pandas_categorical:(.*)", footer, re.MULTILINE)
    header["pandas_categorical"] = json.loads(categories_line[1]) if categories_line else None

    declared_columns = _parse_categorical_parameter(footer)
    feature_infos = [
        FeatureInfo.from_text(entry, is_declared_categorical=column in declared_columns)
        for column, entry in enumerate(header["feature_infos"].split(" "))
    ]
    nodes = read_text_trees([parse_lightgbm_fields(section) for section in tree_sections])
    return _build_ensemble(header, nodes, feature_infos, role, classes)


def read_dump(dump: Mapping[str, Any]) -> Ensemble:
    """Read the parsed JSON that `Booster.dump_model` returns."""
    nodes = read_json_trees(tree["tree_structure"] for tree in dump["tree_info"])
    entries = dump.get("feature_infos", {})
    feature_infos = [FeatureInfo.from_json(entries.get(name)) for name in dump["feature_names"]]
    return _build_ensemble(dump, nodes, feature_infos, role=None, classes=None)


def _split_at_end_of_trees(text: str) -> tuple[str, str]:
    """Return the header with the trees, and the footer. Early files of version 2 have no line between them."""
    body, marker, footer = text.partition("\nend of trees")
    if marker:
        return body, footer
    body, marker, importances = text.partition("\nfeature importances:")
    if marker:
        return body, marker + importances
    sizes_line = re.search(r"^tree_sizes=(.*)", text, re.MULTILINE)
    if sizes_line and "\nversion=v2\n" in text:
        body_length = text.index("\nTree=") + sum(map(int, sizes_line[1].split()))
        if len(text) >= body_length:
            return text[:body_length], text[body_length:]
    raise ValueError("it stops before the line 'end of trees'")


def _parse_categorical_parameter(footer: str) -> set[int]:
    """Return the columns that the training parameter `categorical_feature` lists."""
    line = re.search(r"^\[categorical_feature: ([\d,]+)\]", footer, re.MULTILINE)
    return set(map(int, line[1].split(","))) if line else set()


def _build_ensemble(
    header: Mapping[str, Any],
    nodes: Nodes,
    feature_infos: list[FeatureInfo],
    role: WrapperRole,
    classes: ClassLabels | None,
) -> Ensemble:
    output_count = int(header["num_tree_per_iteration"])
    if not 0 < output_count <= max(nodes.tree_count, _MAX_OUTPUTS_WITHOUT_TREES) or nodes.tree_count % output_count:
        raise ValueError(f"its {nodes.tree_count} trees are not a multiple of num_tree_per_iteration={output_count}")
    if header.get("average_output") and nodes.tree_count:
        nodes = nodes.scale_trees(output_count / nodes.tree_count)

    # LightGBM reads any value within `ZERO_TOLERANCE` of 0 as 0, so its negation goes right of an equal threshold.
    thresholds = nodes.splits["threshold"]
    thresholds[thresholds == -ZERO_TOLERANCE] = np.nextafter(-ZERO_TOLERANCE, -np.inf)
    nodes.splits["truncates"] = True

    schema = build_schema(_read_columns(header), feature_infos, header.get("pandas_categorical") or ())
    rule = build_lightgbm_rule(header, role, classes)
    tree_outputs = assign_tree_outputs(nodes, output_count)
    return Ensemble(nodes, tree_outputs, np.zeros(output_count), rule.outputs, schema, rule=rule)


def _read_columns(header: Mapping[str, Any]) -> Columns:
    column_count = int(header["max_feature_idx"]) + 1
    names = require_names("The model's list of features", header["feature_names"], column_count)
    generated_names = tuple(f"Column_{column}" for column in range(column_count))
    return Columns(column_count, None if names == generated_names else names, uses_underscores=True)
