"""Expresses the raw output of a scikit-learn meta-estimator as a linear combination of tree ensembles."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    GradientBoostingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from whyso.core.arrays import Floats, Ints, compute_offsets
from whyso.core.errors import UnsupportedStructureError
from whyso.models.libraries import get_class_name
from whyso.models.overrides import describe_overrides
from whyso.models.sklearn.calling import LOG_OF_PREDICT
from whyso.models.sklearn.introspection import get_linear_parameters, select_raw_method
from whyso.trees.ensemble import Ensemble
from whyso.trees.readers import read

_AFFINE_TRANSFORMERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")


class Term(NamedTuple):
    """The outputs of `member` times `weights`, of shape (member's outputs, meta-estimator's outputs).

    The member receives the columns at `column_indices`, or all columns if that is None.
    """

    member: Ensemble
    weights: Floats
    column_indices: Ints | None = None


class LinearCombination(NamedTuple):
    """The sum of `terms` and `intercept`, which is a scalar or has shape (outputs,)."""

    terms: list[Term]
    intercept: Floats | float = 0.0


def decompose_estimator(model: BaseEstimator) -> LinearCombination:
    """Return the model's raw output in terms of its members, or raise `UnsupportedStructureError`."""
    match model:
        case BaggingClassifier() | BaggingRegressor():
            return _decompose_bagging(model)
        case VotingClassifier() | VotingRegressor():
            return _decompose_voting(model)
        case StackingClassifier() | StackingRegressor():
            return _decompose_stacking(model)
        case AdaBoostClassifier():
            return _decompose_adaboost(model)
        case GradientBoostingRegressor():
            return _decompose_boosting_with_init(model)
        case MultiOutputClassifier() | MultiOutputRegressor() | OneVsRestClassifier():
            return _decompose_concatenation(model)
        case TransformedTargetRegressor():
            return _decompose_transformed_target(model)
    raise UnsupportedStructureError(f"A {type(model).__name__} is not a sum of trees.")


def _read_member(estimator: BaseEstimator, method_name: str) -> Ensemble:
    """Return the trees whose sum is the result of the estimator's method `method_name`."""
    member = read(estimator)
    if member.overrides:
        raise UnsupportedStructureError(f"A member is not a sum of trees: {describe_overrides(member.overrides)}")
    if method_name != _get_summed_method(member):
        class_name = type(estimator).__name__
        raise UnsupportedStructureError(f"The {method_name} of a member, {class_name}, is not a sum of trees.")
    return member


def _get_summed_method(member: Ensemble) -> str | None:
    """Return the name of the method whose result is the sum of the member's trees, if it has one."""
    rule = member.decision_rule
    if rule.is_classification:
        return "predict_proba" if member.outputs.scale == "probability" else "decision_function"
    has_link = any(target_rule.link != "identity" for target_rule in rule.target_rules)
    return None if has_link or rule.limitation else "predict"


def _decompose_bagging(model: BaseEstimator) -> LinearCombination:
    method_name = select_raw_method(model)
    terms = []
    for estimator, column_indices in zip(model.estimators_, model.estimators_features_):
        member = _read_member(estimator, method_name)
        if method_name == "predict_proba":
            # A member's sample may lack some classes.
            weights = np.eye(model.n_classes_)[estimator.classes_]
        else:
            weights = np.eye(len(member.base))
        terms.append(Term(member, weights / len(model.estimators_), column_indices))
    return LinearCombination(terms)


def _decompose_voting(model: BaseEstimator) -> LinearCombination:
    if getattr(model, "voting", None) == "hard":
        raise UnsupportedStructureError("A hard vote is not a sum of trees.")
    if model.weights is None:
        weights = np.ones(len(model.estimators_))
    else:
        is_fitted = [estimator != "drop" for _, estimator in model.estimators]
        weights = np.array(model.weights)[is_fitted]
    terms = []
    for estimator, weight in zip(model.estimators_, weights / weights.sum()):
        member = _read_member(estimator, select_raw_method(model))
        terms.append(Term(member, weight * np.eye(len(member.base))))
    return LinearCombination(terms)


def _decompose_stacking(model: BaseEstimator) -> LinearCombination:
    final_parameters = get_linear_parameters(model.final_estimator_)
    if final_parameters is None or model.passthrough or select_raw_method(model.final_estimator_) == LOG_OF_PREDICT:
        raise UnsupportedStructureError("The stack's last step, final_estimator, is not linear in its members alone.")
    final_weights, intercept = final_parameters
    method_names = [name for name in model.stack_method_ if name != "drop"]
    terms = []
    start = 0
    for estimator, method_name in zip(model.estimators_, method_names):
        member = _read_member(estimator, method_name)
        if member.decision_rule.task == "multilabel":
            raise UnsupportedStructureError("The stack's members predict several labels.")
        output_to_feature = np.eye(len(member.base))
        if method_name == "predict_proba" and len(member.base) == 2:  # the stack drops the first of two probabilities
            output_to_feature = output_to_feature[:, 1:]
        stop = start + output_to_feature.shape[1]
        terms.append(Term(member, output_to_feature @ final_weights[start:stop]))
        start = stop
    return LinearCombination(terms, intercept)


def _decompose_adaboost(model: AdaBoostClassifier) -> LinearCombination:
    """Decompose SAMME, in which each tree adds 1 to its predicted class and -1 / (classes - 1) to each other class."""
    class_count = model.n_classes_
    if class_count < 2:
        raise UnsupportedStructureError("The AdaBoostClassifier has one class.")
    votes = (class_count * np.eye(class_count) - 1) / (class_count - 1)
    if class_count == 2:  # the single output is the second class's score minus the first's
        votes = votes[:, 1:] - votes[:, :1]
    weights = model.estimator_weights_ / model.estimator_weights_.sum()
    terms = []
    for estimator, weight in zip(model.estimators_, weights):
        member = _read_member(estimator, "predict_proba")
        nodes = member.nodes
        if nodes.tree_count != 1 or member.outputs.boundary:
            raise UnsupportedStructureError(f"The vote of a {type(estimator).__name__} is not a sum of trees.")
        one_hot_classes = np.eye(class_count)[nodes.value.argmax(axis=1)]
        one_hot_classes[nodes.is_split] = 0.0
        voter = replace(member, nodes=replace(nodes, value=one_hot_classes))
        terms.append(Term(voter, weight * votes))
    return LinearCombination(terms)


def _decompose_boosting_with_init(model: GradientBoostingRegressor) -> LinearCombination:
    """Decompose a gradient boosting into its own trees and the model that it starts from."""
    model_without_init = copy(model)
    model_without_init.init_ = "zero"
    members = [read(model_without_init), _read_member(model.init_, "predict")]
    return LinearCombination([Term(member, np.eye(1)) for member in members])


def _decompose_concatenation(model: BaseEstimator) -> LinearCombination:
    """Decompose a model whose outputs are the concatenated outputs of its members."""
    method_name = select_raw_method(model)
    members = [_read_member(estimator, method_name) for estimator in model.estimators_]
    if isinstance(model, OneVsRestClassifier) and method_name != "decision_function":
        raise UnsupportedStructureError("One-vs-rest probabilities are not a sum of trees.")
    offsets = compute_offsets([len(member.base) for member in members])
    identity = np.eye(offsets[-1])
    terms = [Term(member, identity[start:stop]) for member, start, stop in zip(members, offsets, offsets[1:])]
    return LinearCombination(terms)


def _decompose_transformed_target(model: TransformedTargetRegressor) -> LinearCombination:
    if get_class_name(model.transformer_) not in _AFFINE_TRANSFORMERS:
        raise UnsupportedStructureError("The model transforms its target, so its prediction is not a sum of trees.")
    member = _read_member(model.regressor_, "predict")
    # The images of the origin and of the unit vectors determine an affine map.
    output_count = len(member.base)
    points = np.vstack([np.zeros(output_count), np.eye(output_count)])
    images = model.transformer_.inverse_transform(points)
    intercept = images[0]
    return LinearCombination([Term(member, images[1:] - intercept)], intercept)
