"""The decision threshold of scikit-learn's threshold classifiers."""

import math
from typing import Any

from whyso.models.decision import TIE_TOLERANCE, DecisionRule, compute_boundary
from whyso.models.libraries import get_class_name
from whyso.models.sklearn.introspection import describe_method_outputs
from whyso.models.sklearn.pipelines import list_layers
from whyso.models.sklearn.private import get_tuned_positive_class

_THRESHOLD_CLASSIFIERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def find_threshold_classifier(model: object) -> object | None:
    """Return the outermost threshold classifier among the model's wrappers, or None."""
    return next((layer for layer in list_layers(model) if get_class_name(layer) in _THRESHOLD_CLASSIFIERS), None)


def apply_model_threshold(rule: DecisionRule, model: object) -> DecisionRule:
    """Return `rule` with the boundary of the model's threshold classifier, if it has one."""
    wrapper = find_threshold_classifier(model)
    if wrapper is None or rule.classes is None or len(rule.classes) != 2:
        return rule
    threshold, is_probability = _read_threshold(wrapper, rule.classes[0])
    if is_probability:
        boundary = compute_boundary(rule.outputs, threshold)
    elif rule.outputs.activation == "identity":
        boundary = _convert_margin_threshold(list_layers(model)[-1], threshold)
    else:
        boundary = threshold
    if math.isnan(boundary):
        return rule.add_limitation(f"The threshold of the {type(wrapper).__name__} is not on the scale of its outputs.")
    return rule.set_boundary(boundary)


def _read_threshold(wrapper: Any, first_class: object) -> tuple[float, bool]:
    """Return the score above which the second class wins, and whether that score is a probability.

    The wrapper tests the score of its positive class, which may be the first class and which wins a tie.
    """
    if hasattr(wrapper, "best_threshold_"):
        threshold = wrapper.best_threshold_
        positive_class = get_tuned_positive_class(wrapper)
    else:
        threshold = wrapper.threshold
        positive_class = wrapper.pos_label
    is_probability = wrapper.response_method != "decision_function" and hasattr(wrapper, "predict_proba")
    if isinstance(threshold, str):  # "auto"
        threshold = 0.5 if is_probability else 0.0
    threshold = float(threshold) - TIE_TOLERANCE
    if positive_class == first_class:
        threshold = 1 - threshold if is_probability else -threshold
    return threshold, is_probability


def _convert_margin_threshold(estimator: object, threshold: float) -> float:
    """Return the boundary on probabilities that equals a `threshold` on the estimator's margin, or NaN."""
    _, margin_outputs = describe_method_outputs(estimator, 1)
    if margin_outputs.activation is None:
        return math.nan
    # The boundary is p - (1 - p), and 2 * sigmoid(x) - 1 = tanh(x / 2).
    return math.tanh(margin_outputs.multiplier * threshold / 2)
