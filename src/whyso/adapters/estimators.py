"""Estimators with the scikit-learn interface: classifiers, regressors, outlier detectors and clusterers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whyso.adapters.base import CallingAdapter
from whyso.adapters.protocol import CallOptions
from whyso.core.arrays import Array, Bools, Floats
from whyso.core.errors import WhysoError, format_items
from whyso.data.columns import Columns
from whyso.models.decision import DecisionModel
from whyso.models.libraries import detect_library
from whyso.models.outputs import Outputs
from whyso.models.overrides import is_library_model
from whyso.models.predictor import Predictor
from whyso.models.sklearn.calling import LOG_OF_PREDICT, call_model_method, convert_model_input, to_matrix
from whyso.models.sklearn.columns import find_columns
from whyso.models.sklearn.introspection import (
    Classes,
    describe_class_outputs,
    describe_method_outputs,
    get_classes,
    is_clusterer,
    is_multilabel,
    is_svc,
    select_raw_method,
)
from whyso.models.sklearn.pipelines import unwrap_model
from whyso.models.sklearn.rules import build_estimator_rule
from whyso.models.sklearn.thresholds import find_threshold_classifier


class EstimatorAdapter(CallingAdapter):
    """`model` may be a pipeline or another wrapper around `estimator`. `overrides` are from `find_overrides`."""

    def __init__(self, model: Any, overrides: tuple[str, ...], options: CallOptions) -> None:
        super().__init__(options)
        self.model = model
        self.overrides = overrides
        self.preprocessor, self.estimator = unwrap_model(model)
        self.columns = self.preprocessor.columns if self.preprocessor else get_columns(self.estimator)
        self.classes = get_classes(self.estimator)
        self.uses_votes = is_clusterer(self.estimator) or _needs_votes(self.classes)
        self.has_probabilities = hasattr(model if overrides else self.estimator, "predict_proba")
        self.has_threshold_classifier = find_threshold_classifier(model) is not None
        self._raw_method = select_raw_method(model if overrides else self.estimator)

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the raw output, or the probabilities if they are requested, or else votes for labels."""
        if probabilities and self.has_probabilities:
            return self.get_or_create_predictor(
                "probabilities", self._compute_probabilities, self._describe_probabilities
            )
        if self._raw_method == "predict" and self.classes and (probabilities or self.uses_votes):
            return self.get_vote_predictor()
        return self.get_or_create_predictor("raw", partial(self._call_method, self._raw_method), self._describe_raw)

    def get_vote_predictor(self) -> Predictor:
        """Return one output for each class, which is 1 where `predict` returns that class and 0 elsewhere."""
        describe_outputs = partial(describe_class_outputs, self.estimator, scale="vote", activation="identity")
        return self.get_or_create_predictor("votes", self._compute_votes, describe_outputs)

    def get_decision_model(self, has_threshold: bool) -> DecisionModel:
        """Return the outputs from which the estimator's `predict` follows."""
        build_rule = partial(build_estimator_rule, self.model)
        if not hasattr(self.estimator, "predict"):
            return DecisionModel(self.get_predictor(True), build_rule)
        if not self.classes and not self.has_probabilities:
            return DecisionModel(self.get_or_create_predictor("predict", self._predict_numbers, Outputs.from_count))
        if self._raw_method == "predict":
            return DecisionModel(self.get_vote_predictor(), build_rule)
        # An SVC predicts from its margins, with which its Platt-scaled probabilities can disagree.
        predictor = self.get_predictor(not is_svc(self.estimator) or has_threshold or self.has_threshold_classifier)
        has_library_predict = not self.overrides and is_library_model(self.estimator)
        return DecisionModel(predictor, build_rule, self.limit_calls(self.predict), has_library_predict)

    def predict(self, batch: object) -> object:
        """Return the result of the outermost model's `predict`."""
        return self.model.predict(self._convert_batch(batch))

    def prepare_batch(self, batch: object) -> object:
        """Return the input of `estimator`."""
        return self.preprocessor(batch) if self.preprocessor else batch

    def _convert_batch(self, batch: object) -> object:
        first_step = self.preprocessor.steps[0] if self.preprocessor else self.estimator
        return convert_model_input(first_step, self.columns, batch)

    def _call_method(self, name: str, batch: object) -> Floats:
        if not self.overrides:  # skipping the wrappers is faster
            return call_model_method(self.estimator, name, self.prepare_batch(batch))
        if name == LOG_OF_PREDICT:
            return np.log(to_matrix(self.predict(batch)))
        return to_matrix(getattr(self.model, name)(self._convert_batch(batch)))

    def _predict_numbers(self, batch: object) -> Floats:
        return self._call_method("predict", batch)

    def _compute_probabilities(self, batch: object) -> Floats:
        """Return as many outputs as the raw output has: a binary margin stands for the second class alone."""
        probabilities = self._call_method("predict_proba", batch)
        return probabilities[:, 1:] if probabilities.shape[1] == 2 and self._has_binary_margin() else probabilities

    def _has_binary_margin(self) -> bool:
        is_binary = isinstance(self.classes, tuple) and not is_multilabel(self.estimator)
        return is_binary and self._raw_method == "decision_function"

    def _compute_votes(self, batch: object) -> Floats:
        predictions = to_matrix(self.predict(batch))
        target_classes = self.classes if isinstance(self.classes, list) else [self.classes or ()]
        if predictions.shape[1] != len(target_classes):
            raise WhysoError(f"The model's predict returns {predictions.shape[1]} labels for each row.")
        votes = [_encode_one_hot(labels, classes) for labels, classes in zip(predictions.T, target_classes)]
        return np.hstack(votes, dtype=np.float64)

    def _describe_raw(self, output_count: int) -> Outputs:
        _, outputs = describe_method_outputs(self.estimator, output_count, self._raw_method)
        # A margin's probabilities come from predict_proba.
        return outputs if outputs.scale == "probability" else replace(outputs, activation=None)

    def _describe_probabilities(self, output_count: int) -> Outputs:
        return describe_class_outputs(self.estimator, output_count, "probability", "identity")


def _encode_one_hot(labels: Array, classes: tuple[object, ...]) -> Bools:
    is_class: Bools = labels[:, None] == np.array(classes)
    unknown_labels = labels[~is_class.any(axis=1)]
    if len(unknown_labels):
        raise WhysoError(
            f"The model's predict returned {format_items(unknown_labels[:1])}, which is not among its classes, "
            f"{format_items(classes)}."
        )
    return is_class


def _needs_votes(classes: Classes) -> bool:
    """Return whether the mean of these labels has no meaning. That of two numbers is linear in the class's share."""
    target_classes = classes if isinstance(classes, list) else [classes or ()]
    return any(len(labels) > 2 or any(isinstance(label, str) for label in labels) for labels in target_classes)


def get_columns(model: Any) -> Columns | None:
    """Return the columns that `model` was fitted on, if it records them."""
    library = detect_library(model)
    if library == "lightgbm":
        names = tuple(getattr(model, "booster_", model).feature_name())
        return Columns(len(names), None if names[0] == "Column_0" else names, uses_underscores=True)
    if library == "xgboost" and hasattr(model, "num_features"):
        return Columns(model.num_features(), model.feature_names and tuple(model.feature_names))
    if library == "catboost":
        names = tuple(model.feature_names_ or ())
        return Columns(len(names), None if names[:1] == ("0",) else names) if names else None
    return find_columns(model)
