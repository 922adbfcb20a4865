"""One adapter for each model family."""

import inspect
import os
from pathlib import Path
from typing import Any

from whyso.adapters.boosters import BoosterAdapter, load_booster
from whyso.adapters.estimators import EstimatorAdapter
from whyso.adapters.functions import BoundMethodAdapter, FunctionAdapter, is_document_model
from whyso.adapters.protocol import CallOptions, ModelAdapter
from whyso.adapters.statsmodels import StatsmodelsAdapter
from whyso.core.errors import WhysoError
from whyso.frameworks.detection import wrap_framework_model
from whyso.models.libraries import BOOSTER_LIBRARIES, detect_library, is_instance_of
from whyso.models.overrides import find_overrides
from whyso.models.sklearn.introspection import require_fitted
from whyso.models.sklearn.pipelines import unwrap_model

_PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")
_DEFAULT_OPTIONS = CallOptions()


def select_adapter(model: Any, options: CallOptions = _DEFAULT_OPTIONS) -> ModelAdapter:
    """Return the adapter that evaluates `model` by calling it. Trees that were read have `TreeAdapter`."""
    model = wrap_framework_model(model)
    if isinstance(model, str | os.PathLike):
        model = load_booster(Path(model))
    if inspect.ismethod(model) and model.__name__ in _PREDICTION_METHODS:
        owner = model.__self__
        if is_document_model(owner):
            return FunctionAdapter(owner if model.__name__ == "predict_proba" else model, options)
        if _is_estimator(owner):
            return BoundMethodAdapter(model, select_adapter(owner, options), options)
    if _is_statsmodels_result(model):
        return StatsmodelsAdapter(model, options)
    if is_document_model(model) or (detect_library(model) is None and callable(model)):
        return FunctionAdapter(model, options)
    return _select_estimator_adapter(model, options)


def _select_estimator_adapter(model: object, options: CallOptions) -> EstimatorAdapter:
    if detect_library(model) is None and not hasattr(model, "predict"):
        raise WhysoError(f"A {type(model).__name__} is not a model: pass a fitted one, a saved booster or a function.")
    _, estimator = unwrap_model(model)
    require_fitted(estimator)
    if not any(hasattr(estimator, name) for name in _PREDICTION_METHODS):
        raise WhysoError(
            f"A {type(estimator).__name__} makes no predictions for new rows. Pass a model, or a function of the rows."
        )
    adapter_class = BoosterAdapter if detect_library(estimator) in BOOSTER_LIBRARIES else EstimatorAdapter
    return adapter_class(model, find_overrides(model), options)


def _is_estimator(model: object) -> bool:
    if detect_library(model) or _is_statsmodels_result(model):
        return True
    return hasattr(model, "classes_") and not callable(model)


def _is_statsmodels_result(model: object) -> bool:
    is_wrapper = is_instance_of(model, "statsmodels.base.wrapper", "ResultsWrapper")
    return is_wrapper or is_instance_of(model, "statsmodels.base.model", "Results")
