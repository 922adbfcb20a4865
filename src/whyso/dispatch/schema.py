"""Infers what a model knows about its columns, which gives the text cells of a file their types."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING

from whyso.adapters.categories import Categories, find_member_categories
from whyso.data.columns import Columns
from whyso.data.encoding import CategoricalEncoding, TableEncoding
from whyso.data.tables import Table
from whyso.dispatch.context import Context
from whyso.io.expected_schema import ExpectedSchema
from whyso.maskers.conditional.base import ConditionalMasker
from whyso.models.libraries import detect_library

if TYPE_CHECKING:
    from whyso.trees.ensemble import Ensemble


def infer_context_schema(context: Context, keep: Sequence[str] = ()) -> ExpectedSchema:
    """Return the columns and the categories that an explainer expects. `keep` names pass-through columns."""
    model = context.model
    if model.surrogate:
        return infer_encoding_schema(model.surrogate.encoding, keep)
    if isinstance(context.masker, ConditionalMasker):
        return infer_encoding_schema(context.masker.encoding, keep)
    background = context.background.table if context.background else None
    columns = model.columns
    if columns is None and background is not None and background.names:
        columns = Columns.from_table(background)
    return infer_model_schema(model.source, model.ensemble, columns, keep, background)


def infer_encoding_schema(encoding: TableEncoding, keep: Sequence[str]) -> ExpectedSchema:
    """Return the schema of the training rows of a surrogate or a conditional masker."""
    categories = {}
    for column, column_encoding in enumerate(encoding.column_encodings):
        if isinstance(column_encoding, CategoricalEncoding) and len(column_encoding.categories):
            categories[column] = [label for label in column_encoding.categories if label is not None]
    return _build_schema(encoding.columns, categories, keep)


def infer_model_schema(
    model: object,
    ensemble: Ensemble | None,
    columns: Columns | None,
    keep: Sequence[str],
    background: Table | None = None,
) -> ExpectedSchema:
    """Return the schema of `model`. Its `ensemble`, if it has one, takes precedence over `columns`."""
    categories: dict[int, Sequence[object]] = {}
    if ensemble:
        columns = ensemble.encoder.columns
    schema = _build_schema(columns, categories, keep)
    if columns is None:
        return schema

    # Each source is more reliable than the previous one.
    if background is not None:
        categories |= _find_text_columns(background, schema)
    estimator = model.__self__ if inspect.ismethod(model) else model
    is_bare_booster = ensemble is not None and detect_library(estimator) != "sklearn"
    if not is_bare_booster:
        categories |= find_member_categories(estimator, schema, columns.width)
    if ensemble:
        categories |= ensemble.encoder.labels
    return _build_schema(columns, categories, keep)


def _build_schema(columns: Columns | None, categories: Categories, keep: Sequence[str]) -> ExpectedSchema:
    schema = ExpectedSchema(passthrough_columns=(keep,) if isinstance(keep, str) else tuple(keep))
    if columns is None:
        return schema
    text_categories = {column: labels for column, labels in categories.items() if _are_strings(labels)}
    return ExpectedSchema(columns.names, text_categories, schema.passthrough_columns, columns.uses_underscores)


def _find_text_columns(background: Table, schema: ExpectedSchema) -> Categories:
    """Return the columns that hold text, each with no categories, because a background does not show them all."""
    text_columns = {}
    for column in background.non_numeric_columns:
        _, labels = background.factorize(column)
        index = schema.find_index(background.names[column]) if background.names and schema.names else column
        if index is not None and labels and _are_strings(labels):
            text_columns[index] = ()
    return text_columns


def _are_strings(labels: Sequence[object]) -> bool:
    return all(isinstance(label, str) for label in labels)
