"""Fitted statsmodels results, whose `predict` returns probabilities for a discrete outcome."""

from typing import Any

import numpy as np

from whyso.adapters.base import CallingAdapter
from whyso.adapters.protocol import CallOptions
from whyso.data.columns import Columns
from whyso.models.decision import DecisionModel
from whyso.models.libraries import is_instance_of
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor
from whyso.models.sklearn.calling import convert_model_input

_DISCRETE_MODULE = "statsmodels.discrete.discrete_model"


class StatsmodelsAdapter(CallingAdapter):
    """Evaluates the `predict` of a fitted result."""

    def __init__(self, result: Any, options: CallOptions) -> None:
        super().__init__(options)
        self._result = result
        self._classes = _get_classes(result.model)
        self.columns = _get_columns(result.model)

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the result of `predict`, which is already a probability for a discrete outcome."""
        return self.get_or_create_predictor("predict", self._predict, self._describe_outputs)

    def get_decision_model(self, has_threshold: bool) -> DecisionModel:
        """Return the result of `predict`, whose most probable class is the prediction."""
        return DecisionModel(self.get_predictor(True))

    def _predict(self, batch: object) -> object:
        return self._result.predict(convert_model_input(self._result, self.columns, batch))

    def _describe_outputs(self, output_count: int) -> Outputs:
        if self._classes is None:
            return Outputs.from_count(output_count)
        outputs = Outputs.from_classes(self._classes, output_count, "probability", "identity")
        return outputs if output_count > 1 else Outputs(("output",), outputs.scale, outputs.classes, outputs.activation)


def _get_classes(model: Any) -> list[object] | None:
    if is_instance_of(model, _DISCRETE_MODULE, "MultinomialModel"):
        labels = np.asarray(model.data.orig_endog)
        has_labels = labels.ndim == 1 or labels.shape[1:] == (1,)  # and not indicator columns, or no data
        return list(np.unique(labels).tolist() if has_labels else model._ynames_map.values())
    if is_instance_of(model, "statsmodels.miscmodels.ordinal_model", "OrderedModel"):
        return list(np.asarray(model.labels).tolist())
    if is_instance_of(model, _DISCRETE_MODULE, "BinaryModel"):
        return [0, 1]
    is_binomial = is_instance_of(getattr(model, "family", None), "statsmodels.genmod.families.family", "Binomial")
    # With fractions or counts of successes as its outcome, a binomial model is a regression.
    if not is_binomial or (model.endog is not None and not np.isin(model.endog, (0, 1)).all()):
        return None
    # A formula turns labels into two indicator columns, and the model predicts the probability of the first.
    return [0, 1] if isinstance(model.endog_names, str) else list(model.endog_names[::-1])


def _get_columns(model: Any) -> Columns | None:
    """Return the columns of a model that reads them by position. A formula selects its own, by name."""
    exog = model.data.orig_exog
    if getattr(model, "formula", None) is not None or np.ndim(exog) != 2:
        return None
    names = getattr(exog, "columns", None)
    return Columns(np.shape(exog)[1], None if names is None else tuple(map(str, names)))
