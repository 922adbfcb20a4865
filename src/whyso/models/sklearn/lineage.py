"""Traces each output of fitted transformers back to one input column, from their structure alone."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Ints
from whyso.core.errors import UnsupportedStructureError
from whyso.models.libraries import get_class_name
from whyso.models.sklearn.elementwise import is_elementwise
from whyso.models.sklearn.private import get_branch_columns, get_one_hot_widths

_MONOTONIC_TRANSFORMERS = (
    "Binarizer",
    "MaxAbsScaler",
    "MinMaxScaler",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
)
# The classes of the category_encoders package that encode each column separately, without the suffix "Encoder".
_COLUMNWISE_ENCODERS = (
    "BackwardDifference BaseN Binary CatBoost Count GLMM Gray Helmert JamesStein LeaveOneOut MEstimate OneHot Ordinal "
    "Polynomial Quantile RankHot Sum Target WOE"
)


class Dependence(IntEnum):
    """How a feature depends on its input column, where the value in that column is not missing."""

    IDENTITY = 0  # the feature equals the column
    NON_DECREASING = 1  # the feature is a non-decreasing function of the column
    CATEGORICAL = 2  # the feature depends only on which known category the column holds, if any
    INDICATOR = 3  # the feature is constant
    OTHER = 4


def compose_dependences(first: Ints, second: Ints | Dependence) -> Ints:
    """Return the dependence of each feature after a transform with dependence `first` and then one with `second`."""
    # Any function of a categorical, constant or arbitrary feature is again one.
    is_unchanged = (first == second) | (second == Dependence.IDENTITY) | (first >= Dependence.CATEGORICAL)
    composed = np.where(is_unchanged, first, Dependence.OTHER)
    return np.where(first == Dependence.IDENTITY, second, composed)


@dataclass(frozen=True, eq=False)
class Lineage:
    """For each feature, the index of the input column that it is computed from, and its `Dependence`."""

    columns: Ints
    dependences: Ints

    @classmethod
    def from_column_count(cls, column_count: int) -> "Lineage":
        """Return the lineage of the input columns themselves."""
        return cls(np.arange(column_count), np.full(column_count, Dependence.IDENTITY))

    @classmethod
    def from_parts(cls, parts: Sequence["Lineage"]) -> "Lineage":
        """Return the concatenation of the features of `parts`."""
        columns = np.concatenate([part.columns for part in parts])
        dependences = np.concatenate([part.dependences for part in parts])
        return cls(columns, dependences)

    def select_features(self, indices: Array | list[int] | list[bool] | slice) -> "Lineage":
        """Return the features at `indices`, which may also be a mask."""
        return Lineage(self.columns[indices], self.dependences[indices])

    def transform_features(self, dependence: Dependence, output_counts: int | Sequence[int] = 1) -> "Lineage":
        """Return the lineage after a transform that computes `output_counts` features from each one."""
        dependences = compose_dependences(self.dependences, dependence)
        return Lineage(np.repeat(self.columns, output_counts), np.repeat(dependences, output_counts))


class LineageTracer:
    """Follows features through transformers. Raises `UnsupportedStructureError` at one that may mix columns.

    `categories` collects the categories of each column that reaches an encoder unchanged.
    """

    def __init__(self) -> None:
        self.categories: dict[int, list[Hashable]] = {}

    def trace_steps(self, steps: Iterable[object], lineage: Lineage) -> Lineage:
        """Return the lineage of the outputs of consecutive `steps`, given that of their inputs."""
        for step in steps:
            lineage = self._trace_step(step, lineage)
        return lineage

    def _trace_step(self, step: Any, inputs: Lineage) -> Lineage:
        self._record_categories(step, inputs)
        match get_class_name(step, "sklearn"):
            case "Pipeline":
                return self.trace_steps(list_transformers(step.steps), inputs)
            case "FrozenEstimator":
                return self._trace_step(step.estimator, inputs)
            case "FeatureUnion":
                transformers = [transformer for _, transformer in step.transformer_list if transformer != "drop"]
                return Lineage.from_parts([self._trace_step(transformer, inputs) for transformer in transformers])
            case "ColumnTransformer":
                branches = [self._trace_branch(step, name, branch, inputs) for name, branch, _ in step.transformers_]
                return Lineage.from_parts(branches)
        outputs = _trace_transformer(step, inputs)
        if outputs is None:
            raise UnsupportedStructureError(f"The pipeline's {type(step).__name__} may mix columns.")
        return outputs

    def _trace_branch(self, column_transformer: Any, name: str, branch: object, inputs: Lineage) -> Lineage:
        output_slice = column_transformer.output_indices_[name]
        output_count = output_slice.stop - output_slice.start
        if output_count == 0:
            return inputs.select_features(slice(0))
        branch_inputs = inputs.select_features(get_branch_columns(column_transformer, name))
        try:
            return self._trace_step(branch, branch_inputs)
        except UnsupportedStructureError:
            if len(set(branch_inputs.columns)) > 1:
                raise
        # Any transformer that reads a single column computes all of its outputs from that column.
        return Lineage(np.full(output_count, branch_inputs.columns[0]), np.full(output_count, Dependence.OTHER))

    def _record_categories(self, step: object, inputs: Lineage) -> None:
        step_categories = getattr(step, "categories_", ())
        for column, dependence, categories in zip(inputs.columns.tolist(), inputs.dependences, step_categories):
            if dependence != Dependence.IDENTITY:
                continue
            non_missing = [value for value in categories.tolist() if value is not None and not is_nan(value)]
            recorded = self.categories.get(column, [])
            self.categories[column] = list(dict.fromkeys(recorded + non_missing))


def list_transformers(named_steps: Iterable[tuple[str, object]]) -> list[object]:
    """Return the steps that have `transform`. This omits "passthrough", and samplers, which act only in training."""
    return [step for _, step in named_steps if hasattr(step, "transform")]


def is_nan(value: object) -> bool:
    """Return whether a value of any type is NaN or NaT, which are the values that differ from themselves."""
    return bool(value != value)


def _trace_transformer(step: Any, inputs: Lineage) -> Lineage | None:
    """Return the lineage of the outputs of a step that contains no other steps, or None if it may mix columns."""
    from sklearn.feature_selection import SelectorMixin

    if step == "passthrough":
        return inputs
    if isinstance(step, SelectorMixin):
        return inputs.select_features(np.flatnonzero(step.get_support()))
    match get_class_name(step, "sklearn"):
        case class_name if class_name in _MONOTONIC_TRANSFORMERS:
            return inputs.transform_features(Dependence.NON_DECREASING)
        case "FunctionTransformer" if step.func is None:
            return inputs
        case "FunctionTransformer" if is_elementwise(step.func, step.kw_args or {}):
            return inputs.transform_features(Dependence.OTHER)
        case "PowerTransformer":
            return inputs.transform_features(
                Dependence.NON_DECREASING if step.method == "yeo-johnson" else Dependence.OTHER
            )
        case "OrdinalEncoder":
            return inputs.transform_features(Dependence.CATEGORICAL)
        case "OneHotEncoder":
            return inputs.transform_features(Dependence.CATEGORICAL, get_one_hot_widths(step))
        case "TargetEncoder":
            return inputs.transform_features(Dependence.CATEGORICAL, _count_outputs_per_input(step, inputs))
        case "SplineTransformer":
            return inputs.transform_features(Dependence.OTHER, _count_outputs_per_input(step, inputs))
        case "KBinsDiscretizer" if step.encode == "ordinal":
            return inputs.transform_features(Dependence.NON_DECREASING)
        case "KBinsDiscretizer":
            return inputs.transform_features(Dependence.OTHER, step.n_bins_)
        case "MissingIndicator":
            return _trace_missing_indicator(step, inputs)
        case "SimpleImputer":
            return _trace_imputer(step, inputs)
        case "PolynomialFeatures" if (np.count_nonzero(step.powers_, axis=1) <= 1).all():
            return inputs.select_features(step.powers_.argmax(axis=1)).transform_features(Dependence.OTHER)
    if get_class_name(step, "category_encoders").removesuffix("Encoder") in _COLUMNWISE_ENCODERS.split():
        return _trace_category_encoder(step, inputs)
    return None


def _count_outputs_per_input(step: Any, inputs: Lineage) -> int:
    return len(step.get_feature_names_out()) // len(inputs.columns)


def _trace_missing_indicator(indicator: Any, inputs: Lineage) -> Lineage:
    dependence = Dependence.INDICATOR if _detects_only_nulls(indicator) else Dependence.OTHER
    return inputs.select_features(indicator.features_).transform_features(dependence)


def _trace_imputer(imputer: Any, inputs: Lineage) -> Lineage:
    # The statistic of a column without training values is NaN, and the imputer drops that column.
    is_kept = [imputer.keep_empty_features or not is_nan(statistic) for statistic in imputer.statistics_]
    dependence = Dependence.IDENTITY if _detects_only_nulls(imputer) else Dependence.OTHER
    imputed = inputs.select_features(is_kept).transform_features(dependence)
    if not imputer.add_indicator:
        return imputed
    return Lineage.from_parts([imputed, _trace_missing_indicator(imputer.indicator_, inputs)])


def _detects_only_nulls(step: Any) -> bool:
    """Return whether the step's `missing_values` is NaN, None or NA, and not a sentinel such as -1 or ""."""
    return not isinstance(step.missing_values, str | int | float) or is_nan(step.missing_values)


def _trace_category_encoder(encoder: Any, inputs: Lineage) -> Lineage | None:
    """Match outputs to inputs by name, or return None if the names are ambiguous.

    An output of the category_encoders package has the name of its input, with or without a suffix.
    """
    if getattr(encoder, "composite_cols", None):
        return None
    input_indices = {str(name): index for index, name in enumerate(encoder.feature_names_in_)}
    output_names = [str(name) for name in encoder.feature_names_out_]
    encoded_names = [str(name) for name in encoder.cols]
    if len(set(output_names)) < len(output_names):
        return None

    keeps_names = set(output_names) <= input_indices.keys()
    parts = []
    for output_name in output_names:
        if output_name in input_indices and (keeps_names or output_name not in encoded_names):
            candidates = [output_name]
        else:
            candidates = [name for name in encoded_names if f"{output_name}_".startswith(f"{name}_")]
        if len(candidates) != 1:
            return None
        (input_name,) = candidates
        dependence = Dependence.OTHER if input_name in encoded_names else Dependence.IDENTITY
        parts.append(inputs.select_features([input_indices[input_name]]).transform_features(dependence))
    return Lineage.from_parts(parts)
