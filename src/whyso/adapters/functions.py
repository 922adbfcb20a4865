"""Plain functions, networks and bound prediction methods."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

from whyso.adapters.base import CallingAdapter
from whyso.adapters.estimators import EstimatorAdapter, get_columns
from whyso.adapters.protocol import CallOptions, ModelAdapter
from whyso.core.arrays import Floats
from whyso.core.imports import is_imported
from whyso.data.columns import Columns
from whyso.frameworks.base import Model as FrameworkModel
from whyso.models.decision import DecisionModel
from whyso.models.libraries import detect_library, is_instance_of
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor, call_with_native_batch
from whyso.models.sklearn.calling import convert_model_input, to_matrix
from whyso.models.sklearn.introspection import describe_class_outputs
from whyso.models.sklearn.pipelines import unwrap_model

if TYPE_CHECKING:
    from whyso import hmil

_describe_unspecified = partial(Outputs.from_count, scale="output")


class FunctionAdapter:
    """A function, a network or one of whyso's models. Its outputs define its prediction."""

    def __init__(self, function: object, options: CallOptions) -> None:
        self._predictor = replace(_build_predictor(function), cache_size=options.cache, max_concurrency=options.threads)
        self.columns = self._predictor.columns

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the function's outputs, whatever they are."""
        return self._predictor

    def get_decision_model(self, has_threshold: bool) -> DecisionModel:
        """Return the function's outputs, which define its prediction."""
        return DecisionModel(self._predictor)


class BoundMethodAdapter(CallingAdapter):
    """Values explain the method's result. Reasons and contrasts explain the prediction of the model that owns it."""

    def __init__(self, method: Any, owner_adapter: ModelAdapter, options: CallOptions) -> None:
        super().__init__(options)
        self._method = method
        self._owner_adapter = owner_adapter
        self._estimator = unwrap_model(method.__self__)[1]
        self.columns = owner_adapter.columns

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the method's result, or votes if it returns labels whose mean has no meaning."""
        owner_adapter = self._owner_adapter
        name = self._method.__name__
        if name == "predict" and isinstance(owner_adapter, EstimatorAdapter) and owner_adapter.uses_votes:
            return owner_adapter.get_vote_predictor()
        return self.get_or_create_predictor(name, self._call_method, self._describe_outputs)

    def get_decision_model(self, has_threshold: bool) -> DecisionModel:
        """Return the decision model of the method's owner."""
        return self._owner_adapter.get_decision_model(has_threshold)

    def _call_method(self, batch: object) -> Floats:
        return to_matrix(_call_on_columns(self._method, self.columns, batch))

    def _describe_outputs(self, count: int) -> Outputs:
        if self._method.__name__ == "predict_proba":
            return describe_class_outputs(self._estimator, count, "probability", "identity")
        return _describe_unspecified(count)


def is_document_model(model: object) -> TypeGuard["hmil.Model"]:
    """Return whether `model` is a `whyso.hmil` model, without importing PyTorch for the test."""
    if not is_imported("whyso.hmil.model"):
        return False
    from whyso.hmil.model import Model

    return isinstance(model, Model)


def _build_predictor(function: Any) -> Predictor:
    if is_instance_of(function, "transformers.pipelines", "Pipeline"):
        from whyso.neural.pipelines import PipelineClassifier

        return PipelineClassifier(function).to_predictor()
    if is_document_model(function) or isinstance(function, FrameworkModel):
        return function.to_predictor()
    if is_instance_of(function, "torch.nn", "Module"):
        from whyso.neural.network import Network

        return Network(function).to_predictor()
    owner = getattr(function, "__self__", None)
    if detect_library(owner) is None:
        return Predictor(partial(call_with_native_batch, function), _describe_unspecified)
    columns = get_columns(owner)
    return Predictor(partial(_call_on_columns, function, columns), _describe_unspecified, columns)


def _call_on_columns(method: Any, columns: Columns | None, batch: object) -> object:
    return method(convert_model_input(method.__self__, columns, batch))
