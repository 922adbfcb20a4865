"""Calls a fitted XGBoost, LightGBM or CatBoost model through its own library."""

import json
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from whyso.core.arrays import Array
from whyso.models.decision import DecisionRule
from whyso.models.libraries import detect_library, is_instance_of
from whyso.models.objectives import build_catboost_rule, build_lightgbm_rule, build_xgboost_rule, get_wrapper_role
from whyso.models.overrides import get_library_method

# Takes a batch in a type that the booster's library accepts.
BoosterFunction = Callable[[object], Array]

_CATBOOST_JSON_KEYS = ("params", "class_params", "multiclass_params", "loss_function")
_CATBOOST_ALL_THREADS = -1


def build_booster_rule(model: Any) -> DecisionRule:
    """Return the rule of a fitted booster. Raises `UnsupportedStructureError` for an unknown objective."""
    library = detect_library(model)
    role = get_wrapper_role(model)
    if library == "xgboost":
        booster = model.get_booster() if role else model
        return build_xgboost_rule(json.loads(booster.save_config()), role)
    if library == "lightgbm":
        return build_lightgbm_rule(_read_lightgbm_header(model), role, getattr(model, "classes_", None))
    leaf_count = int(model.get_tree_leaf_counts().sum())
    output_count = len(model.get_leaf_values()) // leaf_count
    metadata = parse_catboost_metadata(dict(model.get_metadata()))
    return build_catboost_rule(metadata, output_count, model)


def get_margin_function(model: Any) -> BoosterFunction:
    """Return the function from the library's own input types to the booster's raw outputs."""
    library = detect_library(model)
    if library == "catboost":
        return partial(compute_catboost_margin, model)
    if library != "lightgbm":
        return partial(compute_xgboost_margin, model)
    booster = getattr(model, "booster_", model)
    # The raw score of a random forest omits the division that its prediction makes.
    is_averaged = "average_output" in _read_lightgbm_header(model)
    iteration_count = max(booster.best_iteration, 0) or booster.current_iteration()
    return partial(_compute_lightgbm_margin, booster, iteration_count if is_averaged else 1)


def get_predict_function(model: object, rule: DecisionRule) -> BoosterFunction | None:
    """Return the booster's `predict`, or None if that returns scores where `rule` has classes."""
    library = detect_library(model)
    if rule.is_classification and not _predicts_classes(model):
        return None
    if library == "catboost":
        return partial(_predict_catboost, model)
    if library == "xgboost":
        return partial(_predict_xgboost, model, rule)
    return partial(_predict_lightgbm, model)


def parse_catboost_metadata(metadata: Mapping[str, object]) -> dict[str, Any]:
    """Return the non-empty entries, with those that describe the task parsed. A JSON export has parsed some already."""
    parsed_metadata = {key: value for key, value in metadata.items() if value}
    for key in _CATBOOST_JSON_KEYS:
        value = parsed_metadata.get(key)
        if isinstance(value, str):
            parsed_metadata[key] = json.loads(value)
    return parsed_metadata


def parse_lightgbm_fields(text: str) -> dict[str, str]:
    """Return the "key=value" lines of a section of LightGBM's text format. A line without "=" maps to ""."""
    partitions = (line.partition("=") for line in text.split("\n"))
    return {key: value for key, _, value in partitions}


def compute_xgboost_margin(model: object, data: object) -> Array:
    """Return the raw outputs of an XGBoost booster or wrapper."""
    predict = get_library_method(model, "predict")
    margins: Array = predict(_convert_xgboost_input(model, data), output_margin=True, validate_features=False)
    return margins


def compute_catboost_margin(model: object, data: object, thread_count: int = _CATBOOST_ALL_THREADS) -> Array:
    """Return the raw outputs of a CatBoost model."""
    predict = get_library_method(model, "predict")
    if is_instance_of(model, "catboost", "CatBoostRanker"):  # it returns only raw values, and has no prediction_type
        margins = predict(data, thread_count=thread_count)
    else:
        margins = predict(data, prediction_type="RawFormulaVal", thread_count=thread_count)
    if margins.ndim == 2:
        # A class without training rows has no trees, and CatBoost fills its column with -inf.
        margins = margins[:, ~np.isneginf(margins[0])]
    return np.asarray(margins)


def _compute_lightgbm_margin(booster: object, divisor: int, data: object) -> Array:
    raw_scores: Array = get_library_method(booster, "predict")(data, raw_score=True)
    return raw_scores / divisor


def _predicts_classes(model: object) -> bool:
    """Return whether the `predict` of a booster with a classification objective returns classes, and not scores."""
    library = detect_library(model)
    if library == "catboost":
        return hasattr(model, "predict_proba")
    if get_wrapper_role(model) is None:
        return False
    has_custom_objective = library == "lightgbm" and callable(getattr(model, "objective_", None))
    return not has_custom_objective


def _read_lightgbm_header(model: Any) -> dict[str, str]:
    booster = getattr(model, "booster_", model)
    header, _, _ = booster.model_to_string(num_iteration=1).partition("\nfeature_names=")
    return parse_lightgbm_fields(header)


def _convert_xgboost_input(model: object, data: object) -> object:
    """Return `data` unchanged for a wrapper, and as a `DMatrix` for a bare booster."""
    from xgboost import DMatrix

    return data if hasattr(model, "get_booster") else DMatrix(data, enable_categorical=True)


def _predict_xgboost(model: Any, rule: DecisionRule, data: object) -> Array:
    predictions: Array = model.predict(_convert_xgboost_input(model, data), validate_features=False)
    # With multi:softprob and two classes, XGBClassifier returns an indicator for each class.
    if rule.classes and predictions.ndim == 2:
        predictions = predictions.argmax(axis=1)
    return predictions


def _predict_lightgbm(model: Any, data: object) -> Array:
    with warnings.catch_warnings():
        # The columns are already in the model's order.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        predictions: Array = model.predict(data)
    return predictions


def _predict_catboost(model: Any, data: object) -> Array:
    predictions: Array = model.predict(data, thread_count=1)
    return predictions
