"""The data of the plots that show many rows. If not every row is shown, the "note" states which are."""

import numpy as np

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.errors import WhysoError, require_count
from whyso.core.formatting import format_value
from whyso.plot.data.common import (
    MAX_LABEL_WIDTH,
    OutputKey,
    PlotData,
    format_omission_note,
    format_others,
    format_sampling_note,
    format_scale,
    join_notes,
    sample_by_rank,
    select_single_output,
    split_largest,
    to_json_numbers,
)
from whyso.results.attribution import Attribution
from whyso.results.indexing import resolve_indices

_BLOCK_ROWS = 4096
_MIN_NOTED_ROWS_PER_COLUMN = 1.5  # fewer would be reported as "about 1"


def build_beeswarm_data(attribution: Attribution, count: int, output: OutputKey, max_rows: int) -> PlotData:
    """Return for each of the most important `players` its values, its cells, and its typical standard error."""
    attribution = select_single_output(attribution, output)
    shown_players, omitted_players = split_largest(attribution.importance(), count)
    entries = []
    for player in shown_players.tolist():
        values = np.ascontiguousarray(attribution.values[:, player, 0])
        rows = sample_by_rank(values, max_rows)
        rms_stderr = float(np.sqrt(np.mean(attribution.stderr[rows, player] ** 2)))
        entry = {"name": attribution.players[player], "values": to_json_numbers(values[rows]), "stderr": rms_stderr}
        entries.append(entry | _build_cell_data(attribution, player, rows))

    sampling_note = format_sampling_note(max_rows, len(attribution), "value")
    note = join_notes(sampling_note, format_omission_note(len(omitted_players)))
    return {"kind": "beeswarm", "scale": format_scale(attribution), "players": entries, "note": note}


def build_heatmap_data(attribution: Attribution, count: int, output: OutputKey, max_columns: int) -> PlotData:
    """Return the `values` and `predictions` in prediction order, averaged into at most `max_columns` bins."""
    attribution = select_single_output(attribution, output)
    row_count = len(attribution)
    order = np.argsort(attribution.prediction[:, 0], kind="stable")
    names, values = _merge_minor_players(attribution, order, count)

    bin_count = min(row_count, require_count("most", max_columns))
    bin_offsets = np.linspace(0, row_count, bin_count + 1).astype(np.intp)
    predictions_and_values = np.column_stack([attribution.prediction[order], values])
    bin_means = np.add.reduceat(predictions_and_values, bin_offsets[:-1]) / np.diff(bin_offsets)[:, None]

    note = ""
    if row_count > _MIN_NOTED_ROWS_PER_COLUMN * max_columns:
        note = f"each column is the mean of about {row_count / max_columns:,.0f} rows"
    return {
        "kind": "heatmap",
        "scale": format_scale(attribution),
        "names": names,
        "values": to_json_numbers(bin_means[:, 1:].T),
        "predictions": to_json_numbers(bin_means[:, 0]),
        "rows": row_count,
        "note": note,
    }


def build_decision_data(attribution: Attribution, count: int, output: OutputKey, max_rows: int) -> PlotData:
    """Return `paths`: each row's base, followed by its cumulative values from the least important player on."""
    attribution = select_single_output(attribution, output)
    rows = sample_by_rank(attribution.prediction[:, 0], max_rows)
    names, values = _merge_minor_players(attribution, rows, count)
    if not attribution.semantics.additive:
        names.append("not attributed")
        values = np.column_stack([values, attribution[rows].compute_residuals()])
    steps = np.column_stack([attribution.base[rows], values[:, ::-1]])
    return {
        "kind": "decision",
        "scale": format_scale(attribution),
        "names": names[::-1],
        "paths": to_json_numbers(np.cumsum(steps, axis=1)),
        "note": format_sampling_note(len(rows), len(attribution), "prediction"),
    }


def build_scatter_data(
    attribution: Attribution, player: int | str | None, color: int | str | None, output: OutputKey, max_rows: int
) -> PlotData:
    """Return the values and cells of `player`, by default the most important one, and the cells of `color`."""
    attribution = select_single_output(attribution, output)
    if attribution.data is None:
        raise WhysoError("A scatter plot needs the rows of a table.")
    player_index = int(attribution.importance().argmax()) if player is None else _find_player(attribution, player)
    values = np.ascontiguousarray(attribution.values[:, player_index, 0])
    rows = sample_by_rank(values, max_rows)

    color_data = None
    if color is not None:
        color_index = _find_player(attribution, color)
        color_data = {"name": attribution.players[color_index], **_build_cell_data(attribution, color_index, rows)}
    return {
        "kind": "scatter",
        "scale": format_scale(attribution),
        "name": attribution.players[player_index],
        "values": to_json_numbers(values[rows]),
        "stderr": to_json_numbers(attribution.stderr[rows, player_index, 0]),
        **_build_cell_data(attribution, player_index, rows),
        "color": color_data,
        "note": format_sampling_note(len(rows), len(attribution), "value"),
    }


def _find_player(attribution: Attribution, key: int | str) -> int:
    player_count = len(attribution.players)
    selection = resolve_indices(key, player_count, attribution.players, "player")
    return int(np.arange(player_count)[selection][0])


def _merge_minor_players(attribution: Attribution, rows: Ints, count: int) -> tuple[list[str], Floats]:
    """Return the names of the most important players and their values in `rows`, then the sum of the others."""
    shown_players, omitted_players = split_largest(attribution.importance(), count)
    names = [attribution.players[player] for player in shown_players]
    values = np.empty((len(attribution), len(shown_players)))
    for block in split_range(len(attribution), _BLOCK_ROWS):
        values[block] = attribution.values[block, shown_players, 0]
    if len(omitted_players):
        names.append(format_others(len(omitted_players)))
        row_totals = np.einsum("rpk->r", attribution.values)
        values = np.column_stack([values, row_totals - values.sum(1)])
    return names, values[rows]


def _build_cell_data(attribution: Attribution, player: int, rows: Ints) -> PlotData:
    """Return a column's `numbers`, with None if missing; or its `labels` and `codes`, with -1 if missing."""
    if attribution.data is None:
        return {}
    column = attribution.data.select_columns(np.array([player])).select_rows(rows)
    if column.non_numeric_columns:
        codes, labels = column.factorize(0)
        # Every column of an object array counts as non-numeric, even one that holds only numbers.
        is_numeric = all(isinstance(label, int | float) and not isinstance(label, bool) for label in labels)
        if column.names or not is_numeric:
            return {"codes": codes.tolist(), "labels": [format_value(label, MAX_LABEL_WIDTH) for label in labels]}
    return {"numbers": to_json_numbers(column.to_matrix()[:, 0])}
