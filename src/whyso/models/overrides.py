"""Finds the prediction methods that a user has replaced in a library's model."""

import re
from collections.abc import Callable
from typing import Any

from whyso.models.libraries import LIBRARIES
from whyso.models.sklearn.pipelines import list_layers

# The methods through which the libraries compute a prediction.
_PREDICTION_METHOD = re.compile(
    r"(?!fit_|set_|_?staged_)\w*(predict|decision_function|score_samples|preprocess_X|iteration_range)(?!_log)\w*"
)
# imbalanced-learn's pipeline only adds steps that act during training.
_TRUSTED_MODULES = (*(f"{library}." for library in LIBRARIES), "imblearn.pipeline.")


def find_overrides(model: object) -> tuple[str, ...]:
    """Return "Class.method" for each prediction method of the model or its wrappers that no library defines."""
    *wrappers, estimator = list_layers(model)
    # Any prediction method of a user's wrapper may differ from that of the model inside it.
    overrides = [(wrapper, name) for wrapper in wrappers for name in _list_user_methods(wrapper)]
    library_classes = [cls for cls in type(estimator).__mro__ if _is_trusted(cls)]
    for name in _list_user_methods(estimator):
        if any(name in vars(cls) for cls in library_classes):
            overrides.append((estimator, name))
    return tuple(f"{type(layer).__name__}.{name}" for layer, name in overrides)


def is_library_model(model: object) -> bool:
    """Return whether a library, and not the user, defines the model's `predict`."""
    return "predict" not in _list_user_methods(model)


def changes_outputs(overrides: tuple[str, ...], is_classification: bool) -> bool:
    """Return whether `overrides` can change the model's scores. A classifier's `predict` only chooses the class."""
    if is_classification:
        return any(not name.endswith(".predict") for name in overrides)
    return bool(overrides)


def describe_overrides(overrides: tuple[str, ...]) -> str:
    """Return a sentence for an error message that names the first of `overrides`, or "" if there are none."""
    return f"{overrides[0]} overrides the library's method." if overrides else ""


def get_library_method(model: object, name: str) -> Callable[..., Any]:
    """Return the bound method as the model's library defines it, without a user's override."""
    library_class = next(cls for cls in type(model).__mro__ if _is_trusted(cls) and name in vars(cls))
    method: Callable[..., Any] = getattr(library_class, name).__get__(model)
    return method


def _is_trusted(cls: type) -> bool:
    return f"{cls.__module__}.".startswith(_TRUSTED_MODULES)


def _list_user_methods(model: object) -> list[str]:
    """Return the prediction methods that are set on the instance or defined by a class outside the libraries."""
    instance_attributes = getattr(model, "__dict__", {})
    names = [name for name, value in instance_attributes.items() if callable(value)]
    for cls in type(model).__mro__:
        if cls is not object and not _is_trusted(cls):
            names.extend(vars(cls))
    return [name for name in dict.fromkeys(names) if _PREDICTION_METHOD.fullmatch(name)]
