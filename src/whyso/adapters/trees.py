"""Models that were read as a sum of trees."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from whyso.adapters.base import call_under_semaphore
from whyso.adapters.protocol import ModelAdapter
from whyso.core.forks import PerProcess
from whyso.data.tables import Table
from whyso.models.decision import DecisionModel
from whyso.models.overrides import describe_overrides
from whyso.models.predictor import Predictor

if TYPE_CHECKING:
    from whyso.trees.explain import TreeExplainer

_NO_BOUNDARY = "A threshold on the model's probability is not a threshold on the sum of its trees."


class TreeAdapter:
    """Evaluates the trees with whyso's kernels. `get_calling_adapter` serves what only `model` itself can compute."""

    def __init__(self, trees: TreeExplainer, model: object, get_calling_adapter: Callable[[], ModelAdapter]) -> None:
        self._trees = trees
        self._ensemble = trees.ensemble
        self._model = model
        self._get_calling_adapter = get_calling_adapter
        self.columns = trees.ensemble.encoder.columns

    def has_own_probabilities(self) -> bool:
        """Return whether the model has probabilities that are not a known function of its trees."""
        return not self._ensemble.outputs.activation and hasattr(self._model, "predict_proba")

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the sum of the trees, or the model's probabilities if only it can compute them."""
        if probabilities and self.has_own_probabilities():
            return self._get_calling_adapter().get_predictor(True)
        outputs = self._ensemble.outputs
        return Predictor(
            self._trees.predict, lambda output_count: outputs, max_concurrency=self._trees.workers.thread_count
        )

    def get_decision_model(self, has_threshold: bool, table: Table | None = None) -> DecisionModel:
        """Return the trees with their rule. The rows in `table` decide whether the model's `predict` is consulted."""
        ensemble = self._ensemble
        if ensemble.overrides or self.has_own_probabilities() or (has_threshold and self._lacks_threshold_boundary()):
            return self._get_calling_adapter().get_decision_model(has_threshold)
        # The trees are evaluated on many threads, but the model itself is called on one at a time.
        semaphore = PerProcess(threading.Semaphore)
        predict = ensemble.original_predict and partial(call_under_semaphore, semaphore, ensemble.original_predict)
        return DecisionModel(
            self.get_predictor(False),
            lambda outputs: ensemble.decision_rule,
            predict,
            tolerance=ensemble.tolerance,
            is_check_due=table is None or len(table) > 1 or self._trees.is_check_due(table, "predict"),
        )

    def find_proof_incompatibility(self, has_threshold: bool) -> str | None:
        """Return why the trees alone do not determine the prediction, or None if they do."""
        ensemble = self._ensemble
        if ensemble.has_overridden_outputs or (ensemble.overrides and not has_threshold):
            return describe_overrides(ensemble.overrides)
        if has_threshold:
            return _NO_BOUNDARY if self._lacks_threshold_boundary() else None
        rule = ensemble.decision_rule
        limitations = [rule.limitation, *(target.rule.limitation for target in rule.targets)]
        return next(filter(None, limitations), None)

    def _lacks_threshold_boundary(self) -> bool:
        return not self._ensemble.decision_rule.supports_threshold and hasattr(self._model, "predict_proba")
