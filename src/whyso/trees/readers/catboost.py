"""Reads CatBoost's fitted models and saved files, by way of the document that its JSON format holds."""

import json
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.core.isolation import probe_in_subprocess
from whyso.data.columns import Columns
from whyso.data.tables import PandasTable, SparseTable, Table
from whyso.models.boosters import (
    BoosterFunction,
    compute_catboost_margin,
    get_predict_function,
    parse_catboost_metadata,
)
from whyso.models.objectives import build_catboost_rule
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers import cbm
from whyso.trees.readers.catboost_categories import CategoricalSplits, factorize_categories, import_catboost
from whyso.trees.readers.catboost_nodes import list_categorical_splits, read_nodes
from whyso.trees.readers.tree_outputs import assign_tree_outputs
from whyso.trees.schema import Encoder, Schema

_COLUMN_KEY = "flat_feature_index"  # a feature's index among all features; "feature_index" is that within its type
_UNSUPPORTED_FEATURES_MESSAGE = "The CatBoost model has text or embedding features."


def read_model(model: Any) -> Ensemble:
    """Read a fitted model."""
    if not hasattr(model, "is_fitted"):
        raise UnsupportedStructureError(f"A {type(model).__name__} is not a tree model.")
    if not model.is_fitted():
        raise WhysoError(f"The {type(model).__name__} is not fitted.")
    if _has_unsupported_features(model):
        raise UnsupportedStructureError(_UNSUPPORTED_FEATURES_MESSAGE)
    cbm_content = _export_model(model, "cbm")
    document = cbm.parse_document(cbm_content) or json.loads(_export_model(model, "json"))
    ensemble = read_document(document, cbm_content, model)

    columns = ensemble.encoder.columns
    compute_margin = partial(compute_catboost_margin, model, thread_count=1)
    predict = get_predict_function(model, ensemble.decision_rule)
    return replace(
        ensemble,
        original_output=partial(_call_model, compute_margin, model, columns),
        original_predict=None if predict is None else partial(_call_model, predict, model, columns),
    )


def read_binary(cbm_content: bytes) -> Ensemble:
    """Read a saved model in the CBM format. Only one with categorical features needs the catboost package."""
    document = cbm.parse_document(cbm_content)
    if document is not None:
        return read_document(document)
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(1) as executor:
        cbm_path = Path(directory, "model.cbm")
        json_path = Path(directory, "model.json")
        cbm_path.write_bytes(cbm_content)
        # CatBoost crashes on some damaged files, so it converts the file in a subprocess.
        conversion = executor.submit(probe_in_subprocess, _convert_to_json, cbm_path, json_path)
        import_catboost()  # concurrently, because the import takes as long as the conversion
        if failure := conversion.result():
            raise ValueError(f"CatBoost cannot read it: {failure}")
        if not json_path.exists():
            raise UnsupportedStructureError(_UNSUPPORTED_FEATURES_MESSAGE)
        return read_document(json.loads(json_path.read_bytes()), cbm_content)


def read_document(document: Mapping[str, Any], cbm_content: bytes | None = None, model: object = None) -> Ensemble:
    """Read a parsed JSON model.

    `cbm_content` is the same model in the CBM format, which alone stores the statistics of categories exactly.
    `model` is the fitted model, whose class determines what `predict` returns.
    """
    features_info = document["features_info"]
    if features_info.get("text_features") or features_info.get("embedding_features"):
        raise UnsupportedStructureError(_UNSUPPORTED_FEATURES_MESSAGE)
    columns, features_info = _read_columns(features_info)
    document = {**document, "features_info": features_info}

    encoder: Encoder
    if features_info["categorical_features"]:
        categorical_splits = CategoricalSplits(document, list_categorical_splits(document), columns, cbm_content)
        nodes = read_nodes(document, categorical_splits.conditions)
        encoder = categorical_splits.build_encoder()
    else:
        nodes = read_nodes(document, {})
        encoder = Schema(columns, float32=True)

    scale, bias = document.get("scale_and_bias", (1.0, 0.0))
    base = np.asarray(bias or 0.0, np.float64)
    metadata = parse_catboost_metadata(document.get("model_info", {}))
    rule = build_catboost_rule(metadata, nodes.value.shape[1], model)
    return Ensemble(nodes.scale_trees(scale), assign_tree_outputs(nodes), base, rule.outputs, encoder, rule=rule)


def _export_model(model: Any, format_name: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        model.save_model(str(path), format=format_name)
        return path.read_bytes()


def _convert_to_json(cbm_path: str, json_path: str) -> None:
    """Write the model at `cbm_path` to `json_path`, unless it has text or embedding features."""
    model = import_catboost().CatBoost().load_model(cbm_path)
    if not _has_unsupported_features(model):
        model.save_model(json_path, format="json")


def _has_unsupported_features(model: Any) -> bool:
    return bool(model.get_text_feature_indices() or model.get_embedding_feature_indices())


def _read_columns(features_info: Mapping[str, Any]) -> tuple[Columns, dict[str, Any]]:
    """Return the model's columns, and a copy of `features_info` whose column indices refer to them.

    After `drop_unused_features` the column indices have gaps. If all features have names, they are renumbered.
    """
    numeric_features = [dict(feature) for feature in features_info.get("float_features", ())]
    categorical_features = [dict(feature) for feature in features_info.get("categorical_features", ())]
    features = sorted(numeric_features + categorical_features, key=itemgetter(_COLUMN_KEY))
    has_duplicates = len({feature[_COLUMN_KEY] for feature in features}) < len(features)
    if has_duplicates or not all(0 <= feature["feature_index"] <= feature[_COLUMN_KEY] for feature in features):
        raise ValueError("its features are misnumbered")

    column_count = features[-1][_COLUMN_KEY] + 1
    has_gaps = column_count > len(features)
    if has_gaps and categorical_features:
        raise WhysoError(
            "The CatBoost model has categorical features, and lacks some of its training features. "
            "Do not call drop_unused_features on it."
        )
    names = tuple(feature.get("feature_id", "") for feature in features)
    if all(names):
        columns = Columns(len(names), names, is_partial=has_gaps)
        for column, feature in enumerate(features):
            feature[_COLUMN_KEY] = column
    else:
        columns = Columns(column_count, is_partial=has_gaps)
    return columns, {**features_info, "float_features": numeric_features, "categorical_features": categorical_features}


def _call_model(function: BoosterFunction, model: object, columns: Columns, table: Table) -> Array:
    data = _build_model_input(model, table)
    if columns.is_partial and columns.names:  # CatBoost can find the remaining features only by name
        import pandas

        data = pandas.DataFrame(data, columns=columns.names)
    return function(data)


def _build_model_input(model: Any, table: Table) -> object:
    categorical_columns = model.get_cat_feature_indices()
    if not categorical_columns:
        return table.native if isinstance(table, SparseTable) else table.to_matrix().astype(np.float32)
    if isinstance(table, PandasTable) and table.names == tuple(model.feature_names_):
        return table.native
    matrix = np.empty((len(table), table.width), object)
    for column in range(table.width):
        if column in categorical_columns:
            codes, categories = factorize_categories(table, column)
            matrix[:, column] = categories[codes]
        else:
            matrix[:, column] = table.get_numeric_column(column)
    return matrix
