"""Conversion of an attribution to named columns and to a `shap.Explanation`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from whyso.core.arrays import Array, Floats, transpose_matrix
from whyso.core.errors import WhysoError
from whyso.data.tables import Table
from whyso.games.players import Players

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution


def build_value_columns(attribution: Attribution, contiguous: bool) -> dict[str, Array]:
    """Return one column per player, `base` and `prediction` for each output. A repeated name gets a "_" suffix."""
    names = [*attribution.players, "base", "prediction"]
    columns: dict[str, Array] = {}
    for output_index, output_name in enumerate(attribution.outputs):
        values = attribution.values[:, :, output_index]
        player_columns = transpose_matrix(values) if contiguous else values.T
        arrays = [*player_columns, attribution.base[:, output_index], attribution.prediction[:, output_index]]
        suffix = f" [{output_name}]" if len(attribution.outputs) > 1 else ""
        for name, array in zip(names, arrays):
            column_name = name + suffix
            while column_name in columns:
                column_name += "_"
            columns[column_name] = array
    return columns


def build_shap_explanation(attribution: Attribution) -> Any:
    """Return a `shap.Explanation`, which has no output axis if there is a single output."""
    if not find_spec("shap"):
        raise WhysoError("to_shap needs the shap package.")
    import shap

    data: Array | None = None
    display_data = None
    if attribution.data is not None:
        data, display_data = _encode_table(attribution.data)
    if attribution.parts and attribution.parts.segments:
        data = np.array([_list_player_texts(attribution.parts)], object)

    output_key = 0 if len(attribution.outputs) == 1 else slice(None)
    return shap.Explanation(
        attribution.values[:, :, output_key],
        base_values=np.array(attribution.base[:, output_key]),
        data=data,
        display_data=display_data,
        feature_names=list(attribution.players),
        output_names=list(attribution.outputs) if len(attribution.outputs) > 1 else None,
    )


def _encode_table(table: Table) -> tuple[Floats, Array | None]:
    """Return the table as numbers, with categories as codes; and its original cells, or None if all are numbers."""
    if not table.non_numeric_columns:
        return table.to_matrix(), None
    shape = (len(table), table.width)
    numbers = np.empty(shape)
    cells = np.empty(shape, object)
    for column in range(table.width):
        cells[:, column] = table.get_column(column)
        if column in table.non_numeric_columns:
            codes, _ = table.factorize(column)
            numbers[:, column] = np.where(codes < 0, np.nan, codes)
        else:
            numbers[:, column] = table.get_column(column)
    return numbers, cells


def _list_player_texts(players: Players) -> list[str]:
    """Return one text per player, whose concatenation is the input. Fixed text is joined to the preceding player.

    A group of non-adjacent spans has no single position, so in that case the texts are the players' names.
    """
    texts = [""]
    player_order = [0]
    for text, player in players.segments or ():
        if player is not None and player != player_order[-1]:
            texts.append("")
            player_order.append(player)
        texts[-1] += text
    if player_order != list(range(len(players))):
        return [f"{name} " for name in players.names]
    return texts
