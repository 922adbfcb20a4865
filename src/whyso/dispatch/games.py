"""Builds the cooperative games of an input, for the engines that evaluate the model on masked inputs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from whyso import maskers
from whyso.data.columns import Columns
from whyso.data.mixing import build_constant_row
from whyso.data.tables import SparseTable, Table
from whyso.dispatch.context import Context
from whyso.dispatch.inputs import ItemInput, TableInput, split_prompt
from whyso.games.game import GameSet
from whyso.models.predictor import Predictor


def build_item_games(
    context: Context,
    data: ItemInput,
    *,
    probabilities: bool,
    leaves_only: bool = False,
    predictor: Predictor | None = None,
) -> GameSet:
    """Return the game of one item.

    With `leaves_only`, only the leaves of a nested input are players. `predictor` replaces the model's raw output or
    its `probabilities`.
    """
    from whyso.agnostic.inputs import build_item_inputs

    model = context.model
    prompt, answer = split_prompt(context, data.item)
    masked = data.masker.split(prompt)
    if predictor is None and model.scorer:
        predictor = replace(
            model.scorer.create_predictor(masked.render_full_input(), answer), cache_size=model.call_options.cache
        )
    predictor = predictor or model.calling_adapter.get_predictor(probabilities)
    return build_item_inputs(predictor, masked.select_leaves() if leaves_only else masked, context.resolver)


def build_table_games(context: Context, data: TableInput, predictor: Predictor, include_all_players: bool) -> GameSet:
    """Return the game of each row. With `include_all_players`, a sparse row's empty cells are players too."""
    from whyso.agnostic.inputs import build_table_inputs

    return build_table_inputs(predictor, context.masker, data.model_table, data.layout, include_all_players)


def select_table_predictor(context: Context, probabilities: bool) -> Predictor:
    """Return the predictor of a table's masked rows: whyso's tree kernels where they apply, or else the model."""
    adapter = context.tree_adapter or context.model.calling_adapter
    return adapter.get_predictor(probabilities)


def find_tree_games(context: Context, data: TableInput, probabilities: bool) -> GameSet | None:
    """Return games that mix encoded rows, which is faster than mixing tables, or None if the model is not trees."""
    trees = context.trees
    adapter = context.tree_adapter
    if trees is None or adapter is None or (probabilities and adapter.has_own_probabilities()):
        return None
    if not trees.background or not trees.background.cached_parts:
        return None
    from whyso.trees.games import TreeGames

    trees.verify_outputs_if_due(data.model_table)
    create_games = partial(TreeGames, trees.ensemble, trees.background.cached_parts[0], data.layout)
    return context.cache.get_or_create(("tree games", data.layout), create_games).build_inputs(data.model_table)


def find_reference_row(context: Context, data: TableInput) -> Table | None:
    """Return the single row that all absent values come from, if there is one and the rows are dense."""
    table = data.model_table
    if len(table) == 0 or isinstance(table, SparseTable):
        return None
    if isinstance(context.masker, maskers.Constant):
        return build_constant_row(table, context.masker.value)
    if context.background and len(context.background) == 1:
        return Columns.from_table(table).select_from_table(context.background.table, "The background", "the data")
    return None
