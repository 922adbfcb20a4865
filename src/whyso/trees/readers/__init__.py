"""Selects the reader for a fitted model, a saved file or a parsed dump."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.errors import UnsupportedStructureError
from whyso.data.tables import Table
from whyso.models.decision import DecisionRule
from whyso.models.libraries import detect_library
from whyso.models.overrides import find_overrides
from whyso.models.sklearn.calling import call_model_method
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers import catboost, lightgbm, xgboost, xgboost_dump
from whyso.trees.readers.files import (
    read_document,
    read_file,
    read_model_bytes,
    translate_parsing_errors,
)


def read(model: object) -> Ensemble:
    """Read a tree model into an `Ensemble`.

    Parameters
    ----------
    model : estimator, path, dict, list or Ensemble
        A fitted scikit-learn, XGBoost, LightGBM or CatBoost tree model, which may be inside a pipeline; the path of a
        saved model (XGBoost's JSON or UBJ, LightGBM's text or JSON, CatBoost's CBM or JSON); or a parsed JSON model or
        dump. An `Ensemble` is returned unchanged.

    Returns
    -------
    Ensemble
        The trees, whose `predict` returns the model's raw output.

    Raises
    ------
    WhysoError
        If the model is not fitted or is not a sum of trees, or if its file is unreadable, truncated or damaged.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from whyso.trees import read
    >>> model = DecisionTreeRegressor().fit([[0.0], [1.0]], [10.0, 20.0])
    >>> read(model).predict([[0.2], [0.9]]).tolist()
    [[10.0], [20.0]]
    """
    if isinstance(model, Ensemble):
        return model
    if isinstance(model, str | os.PathLike):
        return read_file(Path(model))
    if isinstance(model, dict | list):
        with translate_parsing_errors("The model"):
            return read_document(model)
    ensemble = _read_fitted_model(model)
    overrides = find_overrides(model)
    return _apply_overrides(ensemble, model, overrides) if overrides else ensemble


def read_xgboost_dump(
    dump: str | os.PathLike[str] | Sequence[str | dict[str, Any]],
    base: float | Sequence[float] | None = None,
    tree_weights: Sequence[float] | None = None,
    feature_names: Sequence[str] | None = None,
) -> Ensemble:
    """Read XGBoost's recursive JSON dump into an `Ensemble`.

    A dump contains only the trees, so the other parameters supply the rest of the model.

    Parameters
    ----------
    dump : path, or list of str or dict
        The path of the dump, or its trees, as `Booster.get_dump(dump_format="json")` returns them or parsed.
    base : float or sequence of shape (n_outputs,), optional
        The base margin of each output. The trees are assigned to the outputs in rotation. By default the trees are
        summed from zero.
    tree_weights : sequence of shape (n_trees,), optional
        The weights of a DART model's trees. By default each is 1.
    feature_names : sequence of str, optional
        The names of all columns of the training data, in order. By default the columns are inferred from the splits.

    Returns
    -------
    Ensemble
        The trees, whose `predict` returns the margin.

    Raises
    ------
    WhysoError
        If the dump is unreadable or damaged, or does not agree with `base`, `tree_weights` or `feature_names`.

    Examples
    --------
    >>> from whyso.trees import read_xgboost_dump
    >>> leaves = [{"nodeid": 1, "leaf": -1.0}, {"nodeid": 2, "leaf": 1.0}]
    >>> tree = {"nodeid": 0, "split": "f0", "split_condition": 3, "yes": 1, "no": 2, "missing": 1, "children": leaves}
    >>> read_xgboost_dump([tree], base=0.5).predict([[2.0], [3.0]]).tolist()
    [[-0.5], [1.5]]
    """
    with translate_parsing_errors("The dump"):
        trees = json.loads(read_model_bytes(Path(dump))) if isinstance(dump, str | os.PathLike) else dump
        return xgboost_dump.read_dump(trees, base, tree_weights, feature_names)


def _read_fitted_model(model: object) -> Ensemble:
    match detect_library(model):
        case "xgboost":
            return xgboost.read_model(model)
        case "lightgbm":
            return lightgbm.read_model(model)
        case "catboost":
            return catboost.read_model(model)
        case "sklearn":
            from whyso.trees.readers import sklearn  # it imports scikit-learn, which is slow

            return sklearn.read_model(model)
    raise UnsupportedStructureError(f"A {type(model).__name__} is not a tree model.")


def _apply_overrides(ensemble: Ensemble, model: object, overrides: tuple[str, ...]) -> Ensemble:
    """Return the ensemble with the user's methods as the ones that it is checked against."""
    predict = partial(call_model_method, model, "predict")
    ensemble = replace(ensemble, overrides=overrides, original_predict=predict, last_step=None)
    rule = ensemble.decision_rule
    if rule.is_classification or rule.limitation:
        return ensemble
    return replace(ensemble, original_output=partial(_invert_predictions, rule, predict))


def _invert_predictions(rule: DecisionRule, predict: Callable[[Table], Floats], table: Table) -> Floats:
    """Return the raw outputs that a regression's predictions imply, with shape (rows, targets)."""
    predictions = predict(table).astype(np.float64)
    raw_outputs = [target_rule.invert_link(column) for target_rule, column in zip(rule.target_rules, predictions.T)]
    return np.column_stack(raw_outputs)
