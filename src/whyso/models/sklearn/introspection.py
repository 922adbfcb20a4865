"""The classes of a fitted estimator, the method that gives its raw outputs, and the meaning of those outputs."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError
from whyso.models.libraries import get_class_name, is_defined_in, is_instance_of
from whyso.models.outputs import Activation, Outputs
from whyso.models.sklearn.calling import LOG_OF_PREDICT
from whyso.models.sklearn.private import get_label_binarizer, has_log_link

_OTHER_LINEAR_MODELS = ("LinearSVC", "LinearSVR", "LinearDiscriminantAnalysis")  # outside sklearn.linear_model
_LOGISTIC_MODELS = ("LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis")
_GRADIENT_BOOSTING_CLASSIFIERS = ("GradientBoostingClassifier", "HistGradientBoostingClassifier")
_OUTLIER_CLASSES = (-1, 1)  # outlier, inlier

# The classes of one target, or a list with those of each target.
Classes = tuple[Hashable, ...] | list[tuple[Hashable, ...]] | None


def require_fitted(model: object) -> None:
    """Raise if `model` is an unfitted scikit-learn estimator. A user's own estimator may have nothing to fit."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if not is_defined_in(model, "sklearn"):
        return
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise WhysoError(f"The {type(model).__name__} is not fitted.") from None


def is_clusterer(model: object) -> bool:
    """Return whether the model predicts a cluster or a mixture component."""
    return any(is_instance_of(model, "sklearn.base", name) for name in ("ClusterMixin", "DensityMixin"))


def is_outlier_detector(model: object) -> bool:
    """Return whether the model predicts -1 for an outlier and 1 for an inlier."""
    return is_instance_of(model, "sklearn.base", "OutlierMixin")


def is_multilabel(model: object) -> bool:
    """Return whether the model's `classes_` are independent labels, each of which it predicts as 0 or 1."""
    return getattr(get_label_binarizer(model), "y_type_", None) == "multilabel-indicator"


def is_svc(model: object) -> bool:
    """Return whether the model is a kernel support vector classifier."""
    return is_instance_of(model, "sklearn.svm", "SVC") or is_instance_of(model, "sklearn.svm", "NuSVC")


def get_classes(model: object) -> Classes:
    """Return the values that the model's `predict` chooses among, or None for a regression."""
    if is_outlier_detector(model):
        return _OUTLIER_CLASSES
    if is_clusterer(model):
        return _get_cluster_labels(model)
    classes = getattr(model, "classes_", None)
    if classes is None or not len(classes) or is_instance_of(model, "sklearn.base", "RegressorMixin"):
        return None
    if isinstance(classes, list) and np.ndim(classes[0]):
        return [tuple(np.asarray(target_classes).tolist()) for target_classes in classes]
    return tuple(np.asarray(classes).tolist())


def select_raw_method(model: object) -> str:
    """Return the name of the method for the raw outputs: the margin, else the probabilities, else the prediction."""
    for method_name in ("decision_function", "predict_proba"):
        if hasattr(model, method_name):
            return method_name
    return LOG_OF_PREDICT if has_log_link(model) else "predict"


def get_linear_parameters(model: Any) -> tuple[Floats, Floats] | None:
    """Return the weights, of shape (features, outputs), and the intercepts, or None if the raw output is not linear."""
    if not is_defined_in(model, "sklearn.linear_model") and get_class_name(model) not in _OTHER_LINEAR_MODELS:
        return None
    if not hasattr(model, "coef_") or select_raw_method(model) == "predict_proba":
        return None
    coefficients = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    weights = np.atleast_2d(coefficients).T.astype(np.float64)
    intercept = model.intercept_ if hasattr(model, "intercept_") else -model.offset_
    return weights, np.full(weights.shape[1], intercept, np.float64)


def describe_method_outputs(model: object, output_count: int, method_name: str | None = None) -> tuple[str, Outputs]:
    """Return a method's name and the description of its outputs. The default is the method for the raw outputs."""
    method_name = method_name or select_raw_method(model)
    if method_name == "predict_proba":
        outputs = describe_class_outputs(model, output_count, "probability", "identity")
    elif method_name == "decision_function" and get_classes(model) is not None:
        outputs = _describe_margins(model, output_count)
    else:
        outputs = Outputs.from_count(output_count, "log" if method_name == LOG_OF_PREDICT else "prediction")
    return method_name, outputs


def describe_class_outputs(model: object, output_count: int, scale: str, activation: Activation | None) -> Outputs:
    """Describe outputs that score the model's classes. The result has `classes` only for a model with one target."""
    classes = get_classes(model)
    if not isinstance(classes, list):
        outputs = Outputs.from_classes(classes, output_count, scale, activation)
        return replace(outputs, classes=None) if is_multilabel(model) else outputs
    names = tuple(f"output {index}: {label}" for index, labels in enumerate(classes) for label in labels)
    if len(names) != output_count:
        return Outputs.from_count(output_count, scale, activation)
    return Outputs(names, scale, None, activation)


def _describe_margins(model: Any, output_count: int) -> Outputs:
    """Describe the result of the `decision_function` of a model with classes."""
    if is_outlier_detector(model):
        return replace(Outputs.from_count(output_count, "margin"), classes=_OUTLIER_CLASSES)
    if _has_pairwise_margins(model):
        class_pairs = combinations(model.classes_.tolist(), 2)
        return Outputs(tuple(f"{first} vs {second}" for first, second in class_pairs), "margin")

    activation: Activation = "sigmoid" if output_count == 1 else "softmax"
    is_boosting = any(is_instance_of(model, "sklearn.ensemble", name) for name in _GRADIENT_BOOSTING_CLASSIFIERS)
    if is_boosting and model.loss == "exponential":
        # The exponential loss is minimized by half the log-odds.
        return replace(describe_class_outputs(model, output_count, "margin", activation), multiplier=2.0)
    if is_boosting or get_class_name(model) in _LOGISTIC_MODELS:
        scale = "log-odds" if output_count == 1 else "margin"
        return describe_class_outputs(model, output_count, scale, activation)
    return describe_class_outputs(model, output_count, "margin", None)


def _has_pairwise_margins(model: Any) -> bool:
    """Return whether `decision_function` is that of a one-versus-one SVC, which a meta-estimator may pass on."""
    if len(model.classes_) <= 2 or is_instance_of(model, "sklearn.ensemble", "AdaBoostClassifier"):
        return False
    if is_svc(model):
        return bool(model.decision_function_shape == "ovo")
    member = getattr(model, "final_estimator_", getattr(model, "estimator_", None))
    return getattr(member, "decision_function_shape", None) == "ovo"


def _get_cluster_labels(model: object) -> tuple[int, ...]:
    # A cluster may have no training rows, so `labels_` alone can omit one.
    centers = getattr(model, "cluster_centers_", getattr(model, "means_", ()))
    if len(centers):
        return tuple(range(len(centers)))
    labels = getattr(model, "subcluster_labels_", getattr(model, "labels_", ()))
    return tuple(np.unique(labels).tolist())
