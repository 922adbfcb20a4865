"""Reads scikit-learn's decision trees, forests, gradient boostings and isolation forest."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import get_tags

from whyso.core.arrays import Array, Floats, Ints
from whyso.data.tables import Table
from whyso.models.libraries import detect_library
from whyso.models.sklearn import private
from whyso.models.sklearn.calling import call_model_method
from whyso.models.sklearn.columns import require_columns
from whyso.models.sklearn.introspection import require_fitted
from whyso.models.sklearn.lineage import is_nan
from whyso.models.sklearn.pipelines import unwrap_model
from whyso.models.sklearn.thresholds import apply_model_threshold, find_threshold_classifier
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers import read
from whyso.trees.readers.boosters import build_booster_input
from whyso.trees.readers.composites import build_ensemble, read_composite, read_pipeline
from whyso.trees.readers.sklearn_nodes import read_decision_trees, read_histogram_trees
from whyso.trees.schema import Schema

_DECISION_TREES = (DecisionTreeClassifier, DecisionTreeRegressor)
_FORESTS = (RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor)


def read_model(model: BaseEstimator) -> Ensemble:
    """Read a fitted estimator, which may be inside pipelines, searches and threshold classifiers."""
    preprocessor, estimator = unwrap_model(model)
    ensemble = read_pipeline(preprocessor, estimator) if preprocessor else _read_estimator(estimator)
    if find_threshold_classifier(model) is None:
        return ensemble
    rule = apply_model_threshold(ensemble.decision_rule, model)
    if detect_library(estimator) == "xgboost" and isinstance(ensemble.encoder, Schema):
        predict = partial(_predict_with_training_categories, model, ensemble.encoder)
    else:
        predict = partial(call_model_method, model, "predict")
    return replace(
        ensemble, outputs=rule.outputs, rule=rule, original_predict=predict, has_slow_predict=False, exact_unit=None
    )


def _predict_with_training_categories(model: BaseEstimator, schema: Schema, table: Table) -> Array:
    """Call `predict` with the categories of training, because XGBoost rejects a categorical column that has none."""
    if schema.get_table_labels(table):
        frame = build_booster_input(table, schema)
        if hasattr(frame, "set_axis"):  # it is an array if pandas is not installed
            named_frame = frame.set_axis(schema.columns.names or frame.columns, axis=1)
            return np.asarray(model.predict(named_frame))
    return call_model_method(model, "predict", table)


def _read_estimator(model: BaseEstimator) -> Ensemble:
    if detect_library(model) != "sklearn":
        return read(model)
    require_fitted(model)
    if isinstance(model, _DECISION_TREES + _FORESTS):
        return _read_forest(model)
    if isinstance(model, GradientBoostingClassifier | GradientBoostingRegressor) and _has_constant_init(model):
        return _read_gradient_boosting(model)
    if isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return _read_histogram_boosting(model)
    if isinstance(model, IsolationForest):
        return _read_isolation_forest(model)
    return read_composite(model)


def _build_schema(model: BaseEstimator, uses_float32: bool = True) -> Schema:
    categories = {
        column: [value for value in values.tolist() if not is_nan(value)]
        for column, values in private.get_categories(model).items()
    }
    return Schema(
        require_columns(model),
        float32=uses_float32,
        labels=categories,
        arrays_hold_codes=False,
        refuses_missing=not get_tags(model).input_tags.allow_nan,
        refuses_infinity=uses_float32,
    )


def _read_forest(model: BaseEstimator) -> Ensemble:
    """Read a forest, or a decision tree as a forest of one tree."""
    trees = [model] if isinstance(model, _DECISION_TREES) else model.estimators_
    # These have shape (nodes, targets, classes), padded to the largest number of classes.
    padded_values = np.concatenate([tree.tree_.value for tree in trees])
    output_counts = np.atleast_1d(model.n_classes_) if is_classifier(model) else [1] * model.n_outputs_
    values = np.hstack([padded_values[:, target, :count] for target, count in enumerate(output_counts)])
    nodes = read_decision_trees(trees, values / len(trees))
    ensemble = build_ensemble(model, nodes, np.zeros(1), _build_schema(model))
    return replace(ensemble, exact_unit=1 / len(trees))


def _has_constant_init(model: BaseEstimator) -> bool:
    """Return whether a gradient boosting starts from the same raw output for every row."""
    is_random = getattr(model.init_, "strategy", None) == "stratified"
    return isinstance(model.init_, str | DummyClassifier | DummyRegressor) and not is_random


def _read_gradient_boosting(model: BaseEstimator) -> Ensemble:
    trees = model.estimators_.ravel()
    values = np.concatenate([tree.tree_.value[:, 0, 0] for tree in trees]) * model.learning_rate
    base = np.zeros(model.estimators_.shape[1])
    if model.init_ != "zero":
        any_row = np.zeros((1, model.n_features_in_), np.float32)
        base[:] = private.compute_initial_margins(model, any_row)[0]
    return build_ensemble(model, read_decision_trees(trees, values), base, _build_schema(model))


def _read_histogram_boosting(model: BaseEstimator) -> Ensemble:
    schema = _build_schema(model, uses_float32=False)
    # Its trees number the categorical columns first.
    is_numeric = [column not in schema.labels for column in range(schema.columns.width)]
    feature_to_column = np.argsort(is_numeric, kind="stable")
    nodes = read_histogram_trees(private.get_histogram_trees(model), feature_to_column)
    return build_ensemble(model, nodes, private.get_histogram_baseline(model), schema)


def _read_isolation_forest(model: IsolationForest) -> Ensemble:
    """Read an isolation forest as its mean path length, which is a sum of trees, unlike its score."""
    trees = model.estimators_
    path_lengths = []
    for tree in trees:
        edge_counts = tree.tree_.compute_node_depths() - 1
        path_lengths.append(edge_counts + _compute_expected_depth(tree.tree_.n_node_samples))
    # If each tree gets all columns, it gets them in their original order.
    samples_columns = len(model.estimators_features_[-1]) != model.n_features_in_
    column_subsets = model.estimators_features_ if samples_columns else None
    nodes = read_decision_trees(trees, np.concatenate(path_lengths) / len(trees), column_subsets)

    schema = replace(_build_schema(model), refuses_infinity=False)
    ensemble = build_ensemble(model, nodes, np.zeros(1), schema)
    boundary = float(_convert_to_path_length(model, model.offset_))
    outputs = replace(ensemble.outputs, scale="path length", boundary=boundary)
    return replace(
        ensemble,
        outputs=outputs,
        rule=replace(ensemble.decision_rule, outputs=outputs),
        original_output=partial(_compute_path_lengths, model),
    )


def _compute_expected_depth(sample_counts: Ints | int) -> Floats:
    """Return the mean depth of a failed search in a binary tree of n samples (Liu, Ting and Zhou, 2008).

    It is 2 H(n - 1) - 2 (n - 1) / n, where H is the harmonic number, and n - 1 for n <= 2.
    """
    n = np.maximum(sample_counts, 2.0)
    harmonic_number = np.log(n - 1) + np.euler_gamma
    return np.where(sample_counts <= 2, sample_counts - 1.0, 2 * harmonic_number - 2 * (n - 1) / n)


def _convert_to_path_length(model: IsolationForest, scores: Floats) -> Floats:
    """Invert `score = -2 ** (-path_length / expected_depth)`."""
    return -_compute_expected_depth(model.max_samples_) * np.log2(-scores)


def _compute_path_lengths(model: IsolationForest, table: Table) -> Floats:
    return _convert_to_path_length(model, call_model_method(model, "score_samples", table))
