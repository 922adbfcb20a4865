"""The summary sentence and the printed tables of an attribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.formatting import format_aligned_lines, format_count, format_value
from whyso.results.description import Description, format_omitted_count, format_table

if TYPE_CHECKING:
    from whyso.results.attribution import Attribution

_MAX_PRINTED_PLAYERS = 10
_MAX_CELL_WIDTH = 24
_IMPORTANCE_CAPTION = "Mean absolute value:"


def format_summary(attribution: Attribution) -> str:
    """Return the semantics as text, with a warning if the estimate has not converged."""
    summary = f"{'Exact' if attribution.exact else 'Estimated'} {attribution.semantics}"
    if attribution.converged:
        return summary
    relative_error = _compute_max_relative_error(attribution)
    detail = f": up to {relative_error:.1%} of the largest value" if relative_error else ""
    return f"{summary} Some standard errors are above the precision aimed for{detail}."


def format_shape(attribution: Attribution) -> str:
    """Return the shape as text, such as "1 row, 4 players, 2 outputs"."""
    return ", ".join(map(format_count, attribution.shape, ("row", "player", "output")))


def describe_attribution(attribution: Attribution) -> Description:
    """Return the description, whose table has the values of a single row, or the importance over several."""
    headline = f"Attribution: {format_shape(attribution)}"
    if not len(attribution) or not attribution.outputs:
        return Description(headline, introduction=[attribution.summary])
    if len(attribution) == 1:
        selected = attribution.select_output()
        caption = f"For {format_value(selected.outputs[0])}:"
        table = _build_value_table(selected)
    else:
        caption = _IMPORTANCE_CAPTION
        table = _build_importance_table(attribution.players, attribution.importance())
    return Description(headline, format_table(table), introduction=[attribution.summary, caption])


def format_importance_lines(players: Sequence[str], importance: Floats) -> list[str]:
    """Return the caption and the indented table of the most important players."""
    return [_IMPORTANCE_CAPTION, *format_aligned_lines(_build_importance_table(players, importance))]


def _compute_max_relative_error(attribution: Attribution) -> float:
    """Return the maximum over rows of the largest standard error divided by the largest absolute value."""
    max_values = np.abs(attribution.values).max((1, 2), initial=0)
    max_errors = attribution.stderr.max((1, 2), initial=0)
    relative_errors = max_errors / np.where(max_values > 0, max_values, np.inf)
    return float(relative_errors.max(initial=0))


def _build_importance_table(players: Sequence[str], importance: Floats) -> list[tuple[str, ...]]:
    top_players = np.argsort(-importance, kind="stable")[:_MAX_PRINTED_PLAYERS]
    table: list[tuple[str, ...]] = [
        (format_value(players[player]), f"{importance[player]:.4g}") for player in top_players
    ]
    if len(players) > _MAX_PRINTED_PLAYERS:
        table.append((format_omitted_count(len(players) - _MAX_PRINTED_PLAYERS), ""))
    return table


def _build_value_table(attribution: Attribution) -> list[tuple[str, ...]]:
    """Return (label, value, standard error) lines for an attribution of one row and one output."""
    values = attribution.values[0, :, 0]
    parts = attribution.parts
    has_errors = attribution.stderr.any()
    order = np.argsort(-np.abs(values), kind="stable")

    table: list[tuple[str, ...]] = [("base", f"{attribution.base[0, 0]:.4g}", "")]
    for player in order[:_MAX_PRINTED_PLAYERS]:
        label = format_value(parts.format_label(player) if parts and parts.roles else attribution.players[player])
        if attribution.data is not None:
            cell = attribution.data.get_column(player).tolist()[0]
            label += f" = {format_value(cell, _MAX_CELL_WIDTH)}"
        error = f"± {attribution.stderr[0, player, 0]:.2g}" if has_errors else ""
        table.append((label, f"{values[player]:+.4g}", error))

    omitted_players = order[_MAX_PRINTED_PLAYERS:]
    if len(omitted_players):
        table.append((format_omitted_count(len(omitted_players)), f"{values[omitted_players].sum():+.4g}", ""))
    table.append(("prediction", f"{attribution.prediction[0, 0]:.4g}", ""))
    return table
