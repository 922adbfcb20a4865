"""The data of the plots that show one row's values."""

import numpy as np

from whyso.core.formatting import format_value
from whyso.plot.data.common import (
    MAX_LABEL_WIDTH,
    OutputKey,
    PlotData,
    format_others,
    format_scale,
    select_single_output,
    split_largest,
)
from whyso.results.attribution import Attribution


def build_waterfall_data(attribution: Attribution, row: int, count: int, output: OutputKey = None) -> PlotData:
    """Return the `steps` from the `base` to the `prediction`: the largest values first, then any remainders."""
    selected = select_single_output(attribution[row], output)
    values = selected.values[0, :, 0]
    stderr = selected.stderr[0, :, 0]
    shown_players, omitted_players = split_largest(values, count)

    steps = [_build_player_step(selected, player) for player in shown_players.tolist()]
    if len(omitted_players):
        omitted_sum = float(values[omitted_players].sum())
        omitted_stderr = float(np.linalg.norm(stderr[omitted_players]))
        steps.append(_build_remainder_step(format_others(len(omitted_players)), omitted_sum, omitted_stderr))
    if not selected.semantics.additive:
        residual = float(selected.compute_residuals()[0, 0])
        steps.append(_build_remainder_step("not attributed", residual, 0.0))
    return {
        "kind": "waterfall",
        "scale": format_scale(selected),
        "base": float(selected.base[0, 0]),
        "prediction": float(selected.prediction[0, 0]),
        "steps": steps,
        "note": f"row {row}" if len(attribution) > 1 else "",
    }


def build_force_data(attribution: Attribution, row: int, count: int, output: OutputKey) -> PlotData:
    """Return the waterfall's data, to be drawn as a force plot."""
    return build_waterfall_data(attribution, row, count, output) | {"kind": "force"}


def _build_player_step(attribution: Attribution, player: int) -> PlotData:
    cell = None
    if attribution.data is not None:
        cell = format_value(attribution.data.get_column(player).tolist()[0], MAX_LABEL_WIDTH)
    return {
        "name": attribution.players[player],
        "cell": cell,
        "value": float(attribution.values[0, player, 0]),
        "stderr": float(attribution.stderr[0, player, 0]),
    }


def _build_remainder_step(name: str, value: float, stderr: float) -> PlotData:
    return {"name": name, "cell": None, "value": value, "stderr": stderr, "rest": True}
