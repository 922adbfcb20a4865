"""Separates a pipeline or another scikit-learn wrapper into its preprocessing steps and its final estimator."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from whyso.core.arrays import Ints
from whyso.core.errors import UnsupportedStructureError
from whyso.data.columns import Columns
from whyso.data.tables import Table, as_table
from whyso.models.libraries import get_class_name
from whyso.models.sklearn.calling import convert_model_input
from whyso.models.sklearn.columns import find_columns
from whyso.models.sklearn.introspection import require_fitted
from whyso.models.sklearn.lineage import Lineage, LineageTracer, list_transformers

# These select columns before they call their estimator.
_FEATURE_ELIMINATORS = ("RFE", "RFECV")

# The attributes that may hold the estimator whose outputs a wrapper passes on, in order of preference.
_INNER_ESTIMATOR_ATTRIBUTES = {
    "FrozenEstimator": ("estimator",),
    "FixedThresholdClassifier": ("estimator_", "estimator"),  # around a fitted model it needs no fitting
    "TunedThresholdClassifierCV": ("estimator_",),
    **dict.fromkeys(_FEATURE_ELIMINATORS, ("estimator_",)),
}
_SEARCH_ATTRIBUTES = ("best_estimator_",)  # of a hyperparameter search of any class


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """The fitted transformers that precede a pipeline's final estimator."""

    steps: list[Any]

    @cached_property
    def columns(self) -> Columns | None:
        """The columns that the first step reads, if it declares them."""
        return find_columns(self.steps[0])

    def __call__(self, batch: object) -> Any:
        """Return the final estimator's input, for a table in the order of `columns` or for any other batch."""
        batch = convert_model_input(self.steps[0], self.columns, batch)
        for step in self.steps:
            batch = step.transform(batch)
        return batch

    def transform_table(self, table: Table) -> Table:
        """Return the final estimator's input as a table."""
        return as_table(self(table), "The pipeline's output")

    @property
    def source_columns(self) -> Ints:
        """The input column of each output. Raises `UnsupportedStructureError` if an output may depend on several."""
        return self._lineage.columns

    @property
    def dependences(self) -> Ints:
        """How each output depends on its input column, as a `Dependence`. Raises like `source_columns`."""
        return self._lineage.dependences

    @cached_property
    def categories(self) -> dict[int, list[Hashable]]:
        """The categories of each column that reaches an encoder unchanged, before any step that mixes columns."""
        tracer = LineageTracer()
        if self.columns:
            with suppress(UnsupportedStructureError):
                tracer.trace_steps(self.steps, Lineage.from_column_count(self.columns.width))
        return tracer.categories

    @cached_property
    def _lineage(self) -> Lineage:
        if self.columns is None:
            class_name = type(self.steps[0]).__name__
            raise UnsupportedStructureError(f"The pipeline's {class_name} does not declare which columns it reads.")
        return LineageTracer().trace_steps(self.steps, Lineage.from_column_count(self.columns.width))


def list_layers(model: Any) -> list[Any]:
    """Return the model and, from the outside in, each model that it wraps and whose outputs it passes on."""
    from sklearn.pipeline import Pipeline

    if isinstance(model, Pipeline):
        _, final_step = model.steps[-1]
        return [model, *list_layers(final_step)]
    for attribute in _INNER_ESTIMATOR_ATTRIBUTES.get(get_class_name(model), _SEARCH_ATTRIBUTES):
        if hasattr(model, attribute):
            return [model, *list_layers(getattr(model, attribute))]
    return [model]


def unwrap_model(model: object) -> tuple[Preprocessor | None, Any]:
    """Return the steps that precede the estimator inside any pipelines and other wrappers, and that estimator."""
    from sklearn.pipeline import Pipeline

    *wrappers, estimator = list_layers(model)
    steps = []
    for wrapper in wrappers:
        if isinstance(wrapper, Pipeline):
            steps += list_transformers(wrapper.steps[:-1])
        elif get_class_name(wrapper) in _FEATURE_ELIMINATORS:
            steps.append(wrapper)
    for step in steps:
        require_fitted(step)
    preprocessor = Preprocessor(steps) if steps else None
    return preprocessor, estimator
