"""Converts the `X` of a request to a table or to one item with its masker."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from whyso import maskers
from whyso.adapters.functions import is_document_model
from whyso.core.arrays import Ints, split_range
from whyso.core.errors import WhysoError, format_items
from whyso.core.workers import Workers
from whyso.data.columns import Columns
from whyso.data.images import is_pil
from whyso.data.messages import Message, is_conversation, split_answer
from whyso.data.tables import Table
from whyso.data.tables.alignment import cast_missing_columns
from whyso.data.tables.stack import Stack
from whyso.dispatch.context import Context
from whyso.games.game import Masker
from whyso.games.layout import Layout
from whyso.maskers.base import ItemMasker, TableMasker

T = TypeVar("T")


class TableInput(NamedTuple):
    """The user's `table`, its `layout`, and the same rows with only the model's columns in `model_table`."""

    table: Table
    layout: Layout
    model_table: Table


class ItemInput(NamedTuple):
    """One text, conversation, document or image, with the masker that splits it."""

    item: Any
    masker: Masker


Input = TableInput | ItemInput


def prepare_input(context: Context, X: object) -> tuple[Context, Input]:
    """Return `X` as an `Input`, and a context whose background has the same column order."""
    if not is_table(context, X):
        masker = select_masker(context, X)
        assert masker is not None and not isinstance(masker, TableMasker)
        return context, ItemInput(X, masker)
    data = _convert_table(context, X)
    column_order = _find_background_order(context, data)
    if column_order is None:
        return context, data
    key = ("reordered background", data.layout, context.workers)
    reordered_context = context.cache.get_or_create(key, partial(_reorder_background, context, column_order))
    return reordered_context, _convert_table(reordered_context, X)


def select_masker(context: Context, x: object) -> Masker | TableMasker | None:
    """Return the user's masker, or else the default for an input like `x`."""
    model = context.model
    if context.masker is not None or model.columns:
        return context.masker
    if isinstance(x, dict) and model.is_text_pipeline:
        return maskers.Text()
    if isinstance(x, dict) or is_document_model(model.source):
        return maskers.Json()
    if is_pil(x):
        return maskers.Image()
    if isinstance(x, str):
        return maskers.Text()
    return maskers.Chat() if is_conversation(x) else None


def is_table(context: Context, X: object) -> bool:
    """Return whether the argument of `attribute`, `reason` or `contrast` is a table instead of one item."""
    if context.trees and context.masker is None:
        return True
    masker = select_masker(context, X)
    if masker is None:
        _require_table_model(context, X)
        return True
    if isinstance(masker, TableMasker):
        return True
    if isinstance(masker, maskers.Image):
        return False
    if isinstance(masker, maskers.Callback):
        return masker.players is None
    is_matrix = len(getattr(X, "shape", ())) == 2
    return is_matrix and not getattr(masker, "players", None)  # a user's masker may name its players


def is_single_table(context: Context, inputs: object) -> bool:
    """Return whether several inputs are the rows of one table instead of the items of a list."""
    background_table = context.background.table if context.background else None
    if isinstance(background_table, Stack) and not background_table.structure.is_matrix:
        return True
    if isinstance(inputs, dict | str):
        raise WhysoError(f"Pass a table, or a list of inputs, even for one; got a {type(inputs).__name__}.")
    if hasattr(inputs, "shape"):
        return len(inputs.shape) == 2 and is_table(context, inputs)
    return context.model.columns is not None or isinstance(context.masker, TableMasker)


def split_prompt(context: Context, item: object) -> tuple[Any, Message | None]:
    """Return the part of `item` that is masked, and the trailing assistant message that a language model scores."""
    return split_answer(item) if context.model.scorer else (item, None)


def select_workers(context: Context, masker: object) -> Workers:
    """Return the workers on which several inputs may be explained at once with `masker`."""
    model = context.model
    if model.scorer:  # it bounds its own concurrency, for one input at a time
        return replace(context.workers, threads=1)
    if model.call_options.threads > 1:
        return context.workers
    # A pipeline sets its tokenizer's truncation in each call. A user's masker gets the same guarantee as their model.
    if model.is_text_pipeline or not isinstance(masker, TableMasker | ItemMasker):
        return replace(context.workers, threads=1)
    return context.workers


def map_items(context: Context, items: Sequence[object], explain_item: Callable[[int], T]) -> list[T]:
    """Return `explain_item(index)` for each index of `items`, on as many threads as the model and masker allow."""
    masker = select_masker(context, items[0] if items else None)
    workers = select_workers(context, masker)
    return workers.map(lambda indices: explain_item(indices.start), split_range(len(items), 1), "item")


def _require_table_model(context: Context, X: object) -> None:
    """Raise unless the model can explain a table with no masker."""
    if context.model.neighbours:
        return
    is_item_list = isinstance(X, list) and len(X) > 0 and isinstance(X[0], str | dict)
    if is_item_list and not context.model.columns:
        raise WhysoError("For several texts or documents, use attribute_each, reason_each or contrast_each.")
    context.require_masker(context.model.ensemble_failure)


def _convert_table(context: Context, X: object) -> TableInput:
    model = context.model
    background_table = context.background.table if context.background else None
    table = context.resolver.convert_table(X, model.columns, background=background_table)
    if model.columns is None:
        layout = _resolve_function_layout(context, table, background_table)
    else:
        layout = context.resolver.resolve_layout(table, model.columns)
        if model.text_columns and background_table is None:
            table = _cast_missing_categories(table, layout, model.text_columns)
    model_table = table.select_columns(layout.column_indices)
    if model.proxy:
        model_table = model.proxy.encode_table(model_table)
    return TableInput(table, layout, model_table)


def _resolve_function_layout(context: Context, table: Table, background_table: Table | None) -> Layout:
    """Return the layout for a plain function, which receives the background's columns in the background's order."""
    columns = Columns.from_table(table if background_table is None else background_table)
    if columns.names and columns.names != table.names:
        extra_names = set(table.names or ()) - set(columns.names)
        if extra_names:
            raise WhysoError(f"The background lacks columns that the data has: {format_items(sorted(extra_names))}.")
    return context.resolver.resolve_layout(table, columns, "the background")


def _cast_missing_categories(table: Table, layout: Layout, text_columns: list[int]) -> Table:
    """Return `table` with objects in each text column that is numeric only because all its values are NaN."""
    if layout.column_indices is not None:
        text_columns = layout.column_indices[text_columns].tolist()
    numeric_columns = set(text_columns).difference(table.non_numeric_columns)
    return cast_missing_columns(table, numeric_columns, lambda column: True)


def _find_background_order(context: Context, data: TableInput) -> Ints | None:
    """Return the indices that put the background's columns in the order of `data`, or None if no change is needed.

    Only a model without column names needs that, because it reads both tables by position.
    """
    model = context.model
    if context.background is None or not model.columns or model.columns.names or model.proxy:
        return None
    names = data.model_table.names
    background_names = context.background.table.names
    if not (names or background_names) or names == background_names:
        return None
    if names and background_names and set(names).isdisjoint(background_names):
        return None
    return Columns.from_table(data.model_table).find_indices(context.background.table, "The background", "the data")


def _reorder_background(context: Context, column_order: Ints) -> Context:
    masker = copy(context.masker)
    assert isinstance(masker, maskers.Background)
    masker.rows = masker.rows.select_columns(column_order)
    return replace(context, masker=masker).reload_model()
