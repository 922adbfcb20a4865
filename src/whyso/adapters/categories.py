"""Collects the categories that the encoders and boosters inside a fitted model know."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from whyso.core.errors import WhysoError
from whyso.data.columns import Columns
from whyso.io.expected_schema import ExpectedSchema
from whyso.models.libraries import detect_library, is_instance_of
from whyso.models.sklearn.columns import get_declared_columns
from whyso.models.sklearn.pipelines import Preprocessor, unwrap_model

# The categories of each column. An empty sequence means that the column holds text, and that no more is known.
Categories = Mapping[int, Sequence[Any]]


def find_member_categories(model: object, schema: ExpectedSchema, column_count: int) -> Categories:
    """Return the text categories of every estimator inside `model`, by the index of the model's column."""
    categories: dict[int, dict[str, None]] = {}  # each dict is an ordered set
    for member, reads_raw_input in _iterate_members(model, reads_raw_input=True, visited=set()):
        member_categories = _get_estimator_categories(member)
        member_columns = _get_columns(member) if member_categories else None
        if member_columns is None:
            continue
        for member_column, labels in member_categories.items():
            if member_columns.names and schema.names:
                column = schema.find_index(member_columns.names[member_column])
            else:
                column = member_column if reads_raw_input and member_columns.width == column_count else None
            present_labels = [label for label in labels if label is not None and label == label]
            if column is None or not all(isinstance(label, str) for label in present_labels):
                continue
            column_categories = categories.setdefault(column, {})
            if reads_raw_input:  # otherwise an earlier step may have changed their spelling
                column_categories.update(dict.fromkeys(present_labels))
    return {column: list(labels) for column, labels in categories.items()}


def _iterate_members(value: Any, reads_raw_input: bool, visited: set[int]) -> Iterator[tuple[Any, bool]]:
    """Yield each estimator at any depth, and whether it receives the model's input unchanged."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_members(item, reads_raw_input, visited)
        return
    is_estimator = detect_library(value) or type(value).__module__ == "sklearn.calibration"
    if not is_estimator or id(value) in visited:
        return
    visited.add(id(value))
    yield value, reads_raw_input
    if is_instance_of(value, "sklearn.pipeline", "Pipeline"):
        for index, (_, step) in enumerate(value.steps):
            yield from _iterate_members(step, reads_raw_input and index == 0, visited)
    elif detect_library(value) in ("sklearn", None):
        # A bagging ensemble gives its members the columns in another order.
        forwards_input = reads_raw_input and not hasattr(value, "estimators_features_")
        attributes = list(getattr(value, "__dict__", {}).values())
        yield from _iterate_members(attributes, forwards_input, visited)


def _get_columns(estimator: Any) -> Columns | None:
    if detect_library(estimator) == "catboost":
        return Columns(len(estimator.feature_names_), tuple(estimator.feature_names_))
    return get_declared_columns(estimator)


def _get_estimator_categories(estimator: Any) -> Categories:
    """Return the categories that one estimator knows, by its own columns. An unfitted one knows none."""
    library = detect_library(estimator)
    with suppress(WhysoError):
        if library == "catboost":
            return dict.fromkeys(estimator.get_cat_feature_indices() if estimator.is_fitted() else (), ())
        if library in ("xgboost", "lightgbm") or hasattr(estimator, "is_categorical_"):
            from whyso.trees import read

            return read(estimator).encoder.labels
        if is_instance_of(estimator, "sklearn.pipeline", "Pipeline"):
            preprocessor, _ = unwrap_model(estimator)
            return preprocessor.categories if preprocessor else {}
        if hasattr(estimator, "transformers_"):
            return {**_find_vectorized_columns(estimator), **Preprocessor([estimator]).categories}
    if is_instance_of(estimator, "sklearn.impute", "SimpleImputer"):
        statistics = enumerate(getattr(estimator, "statistics_", ()))
        return {column: () for column, statistic in statistics if isinstance(statistic, str)}
    if is_instance_of(estimator, "category_encoders", "OrdinalEncoder") and hasattr(estimator, "feature_names_in_"):
        names = list(estimator.feature_names_in_)
        return {names.index(entry["col"]): list(dict(entry["mapping"])) for entry in estimator.mapping}
    return {column: list(labels) for column, labels in enumerate(getattr(estimator, "categories_", ()))}


def _find_vectorized_columns(transformer: Any) -> Categories:
    """Return the columns that a `ColumnTransformer` gives to a text vectorizer, each selected by one name."""
    columns = {}
    for _, step, selection in transformer.transformers_:
        first_step = step.steps[0][1] if hasattr(step, "steps") else step
        if isinstance(selection, str) and hasattr(first_step, "build_analyzer"):
            columns[list(transformer.feature_names_in_).index(selection)] = ()
    return columns
