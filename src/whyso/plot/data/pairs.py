"""The data of the interaction matrix plot."""

import numpy as np

from whyso.core.arrays import Floats, split_range
from whyso.plot.data.common import (
    OutputKey,
    PlotData,
    format_error_note,
    format_omission_note,
    format_scale,
    join_notes,
    select_single_output,
    split_largest,
    to_json_numbers,
)
from whyso.results.interactions import Interactions

_BLOCK_SIZE = 1 << 20  # values per block of rows


def build_matrix_data(interactions: Interactions, count: int, output: OutputKey) -> PlotData:
    """Return the symmetric `values` among the players with the strongest interactions, with None on the diagonal."""
    attribution = select_single_output(interactions.attribution, output)
    output_index = interactions.outputs.index(attribution.outputs[0])
    pair_scores = _compute_pair_scores(interactions, output_index)

    player_scores = np.zeros(len(interactions.players))
    np.maximum.at(player_scores, interactions.pairs, np.abs(pair_scores)[:, None])
    shown_players, omitted_players = split_largest(player_scores, count)

    # Omitted players map to an additional last row and column, which are then dropped.
    size = len(shown_players)
    player_to_position = np.full(len(player_scores), size)
    player_to_position[shown_players] = np.arange(size)
    first, second = player_to_position[interactions.pairs.T]
    matrix = np.zeros((size + 1, size + 1))
    matrix[first, second] = matrix[second, first] = pair_scores
    np.fill_diagonal(matrix, np.nan)

    quantity = "interaction" if len(interactions) == 1 else "mean absolute interaction"
    error_note = "" if interactions.exact else format_error_note(2 * interactions.stderr.max(initial=0))
    return {
        "kind": "matrix",
        "label": f"{quantity} in {format_scale(attribution)}",
        "names": [interactions.players[player] for player in shown_players],
        "values": to_json_numbers(matrix[:size, :size]),
        "note": join_notes(format_omission_note(len(omitted_players)), error_note),
    }


def _compute_pair_scores(interactions: Interactions, output_index: int) -> Floats:
    """Return each pair's full interaction, twice its `values`: signed for one row, mean absolute for several."""
    row_count = len(interactions)
    scores = np.zeros(len(interactions.pairs))
    for rows in split_range(row_count, 1 + _BLOCK_SIZE // (1 + len(scores))):
        values = interactions.values[rows, :, output_index]
        if row_count > 1:
            values = np.abs(values)
        scores += 2 * values.sum(0) / row_count
    return scores
