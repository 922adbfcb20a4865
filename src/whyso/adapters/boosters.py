"""Boosters that are not sums of trees, such as those with linear leaves, through their own library."""

from contextlib import suppress
from pathlib import Path

from whyso.adapters.base import BatchFunction
from whyso.adapters.estimators import EstimatorAdapter, get_columns
from whyso.adapters.protocol import CallOptions
from whyso.core.errors import UnsupportedStructureError, WhysoError
from whyso.core.isolation import probe_in_subprocess
from whyso.models.boosters import build_booster_rule, get_margin_function, get_predict_function
from whyso.models.decision import DecisionModel, DecisionRule
from whyso.models.outputs import Outputs
from whyso.models.overrides import changes_outputs
from whyso.models.predictor import Predictor
from whyso.models.sklearn.calling import convert_model_input
from whyso.models.sklearn.thresholds import apply_model_threshold


class BoosterAdapter(EstimatorAdapter):
    """Evaluates the margin with the booster's library, and takes the decision rule from its objective."""

    def __init__(self, model: object, overrides: tuple[str, ...], options: CallOptions) -> None:
        super().__init__(model, overrides, options)
        self._booster_columns = get_columns(self.estimator)
        self._compute_library_margin = get_margin_function(self.estimator)
        self._has_library_outputs = not changes_outputs(overrides, bool(self.classes))
        self._rule: DecisionRule | None = None
        with suppress(UnsupportedStructureError):  # an unknown objective is explained as any other estimator is
            self._rule = apply_model_threshold(build_booster_rule(self.estimator), model)

    def get_predictor(self, probabilities: bool) -> Predictor:
        """Return the margin, or the model's probabilities if they are requested."""
        if not self._has_library_outputs or (probabilities and self.has_probabilities):
            return super().get_predictor(probabilities)
        return self.get_or_create_predictor("margin", self._compute_margin, self._describe_margin)

    def get_decision_model(self, has_threshold: bool) -> DecisionModel:
        """Return the margin with the objective's rule, unless only the estimator's methods can be trusted."""
        rule = self._rule
        if rule is None and not hasattr(self.estimator, "get_params"):
            return DecisionModel(self.get_predictor(False))
        if rule is None or not self._has_library_outputs or (has_threshold and not rule.supports_threshold):
            return super().get_decision_model(has_threshold)
        predict: BatchFunction | None = None
        if self.overrides or self.has_threshold_classifier:
            predict = self.limit_calls(self.predict)
        elif library_predict := get_predict_function(self.estimator, rule):
            predict = self.limit_calls(lambda batch: library_predict(self._convert_for_booster(batch)))
        return DecisionModel(self.get_predictor(False), lambda outputs: rule, predict, not self.overrides)

    def _describe_margin(self, output_count: int) -> Outputs:
        return self._rule.outputs if self._rule else Outputs.from_count(output_count, "margin")

    def _describe_probabilities(self, output_count: int) -> Outputs:
        if self._rule and self._rule.targets:
            return Outputs.from_count(output_count, "probability", "identity")
        return super()._describe_probabilities(output_count)

    def _has_binary_margin(self) -> bool:
        return not (self._rule and self._rule.targets)

    def _convert_for_booster(self, batch: object) -> object:
        return convert_model_input(self.estimator, self._booster_columns, self.prepare_batch(batch))

    def _compute_margin(self, batch: object) -> object:
        return self._compute_library_margin(self._convert_for_booster(batch))


def load_booster(path: Path) -> object:
    """Load a saved booster that is not a sum of trees with its own library."""
    if cause := probe_in_subprocess(_load_with_library, path):
        raise WhysoError(f"{str(path)!r} is not a sum of trees, so its library must run it, but cannot: {cause}")
    return _load_with_library(str(path))


def _load_with_library(path: str) -> object:
    from whyso.trees.readers.files import detect_file_format

    content = Path(path).read_bytes()
    format_name = detect_file_format(content)
    if format_name == "text":
        import lightgbm

        return lightgbm.Booster(model_file=path)
    if b'"tree_info"' in content:
        raise ValueError("LightGBM does not load its own JSON dumps. Use save_model.")
    if format_name == "cbm" or b'"features_info"' in content:
        import catboost

        return catboost.CatBoost().load_model(path, format=format_name)
    import xgboost

    return xgboost.Booster(model_file=bytearray(content))
