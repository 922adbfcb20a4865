"""Builds the masked inputs of a call, one game for each row or item."""

from dataclasses import replace
from typing import Any

import numpy as np

from whyso.core.arrays import Ints
from whyso.core.backends import HOST, select_backend
from whyso.core.errors import WhysoError, format_items
from whyso.data.columns import Columns
from whyso.data.mixing import Mixture, MixtureRenderer, mix_rows
from whyso.data.tables import Table
from whyso.data.tables.stack import Stack
from whyso.games.game import GameSet, Masked, Masker
from whyso.games.layout import Layout, LayoutResolver
from whyso.games.players import Players
from whyso.maskers import Background
from whyso.maskers.base import TableMasker
from whyso.models.predictor import Predictor


def build_table_inputs(
    model: Predictor, masker: Any, table: Table, layout: Layout, include_all_players: bool
) -> GameSet:
    """Return the inputs for the rows of `table`, which has exactly the model's columns.

    Unless `include_all_players` is true, the game of a sparse row omits the players that have no stored value.
    """
    mixer = Mixture if _enable_device_mixing(model, table) or model.accepts_mixtures else mix_rows
    mask_row = None
    if isinstance(masker, TableMasker):
        mask_row = masker.bind_columns(Columns.from_table(table), mixer)

    def split_row(row_index: int) -> tuple[Masked, Ints | None]:
        row = table.select_rows(slice(row_index, row_index + 1))
        if mask_row is None:
            return _apply_custom_masker(masker, row).regroup_players(layout.players, layout.column_to_player), None
        masked, stored_columns = mask_row(row)
        column_players = layout.column_to_player if stored_columns is None else layout.column_to_player[stored_columns]
        if stored_columns is None or include_all_players:
            return masked.regroup_players(layout.players, column_players), None
        stored_players = np.unique(column_players[column_players >= 0])
        renumbered = np.where(column_players < 0, column_players, np.searchsorted(stored_players, column_players))
        return masked.regroup_players(Players.from_names_or_count(len(stored_players)), renumbered), stored_players

    if not len(table) and isinstance(masker, Background):  # one model call determines the outputs
        background_row = masker.rows.table.select_rows(slice(0, 1))
        model(Columns.from_table(table).select_from_table(background_row, "The background", "the data"), 1)
    return GameSet(model, layout.players, len(table), split_row)


def build_item_inputs(model: Predictor, masked: Masked, layouts: LayoutResolver) -> GameSet:
    """Return the inputs for one item that is not a table, with the caller's names and groups applied to its parts."""
    if isinstance(masked.render, MixtureRenderer):
        _enable_device_mixing(model, masked.render.row)
    parts = masked.players
    if layouts.feature_names:
        if len(layouts.feature_names) != len(parts):
            raise WhysoError(f"feature_names has {len(layouts.feature_names)} names for {format_items(parts.names)}.")
        parts = replace(parts, names=layouts.feature_names)
    players, part_players = layouts.group_players(parts)
    if parts.picture:
        players = replace(players, picture=parts.picture._replace(labels=part_players[parts.picture.labels]))
    grouped = masked.regroup_players(players, part_players)
    return GameSet(model, grouped.players, 1, lambda row_index: (grouped, None))


def _apply_custom_masker(masker: Masker, row: Table) -> Masked:
    """Split `row` with a masker that receives the caller's type, and must return one player per column."""
    masked = masker.split(row.native)
    if len(masked.players) != row.width:
        raise WhysoError(f"The masker split a row of {row.width} columns into {len(masked.players)} players.")
    return replace(masked, key=masked.key or row.compute_row_keys()[0])


def _enable_device_mixing(model: Predictor, rows: Table) -> bool:
    """Give `model` a `device_model` if `rows` are tensors on an accelerator, and return whether they are."""
    device = rows.structure.device if isinstance(rows, Stack) else None
    if device is None or select_backend(device) is HOST:
        return False
    from whyso.neural.tensor_model import TensorFunction

    model.device_model = model.device_model or TensorFunction(model.function)
    return True
