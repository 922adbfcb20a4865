"""Exact values, by enumerating every coalition of the players that are live in each draw."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import comb

from whyso.core.arrays import Bools, Floats, Ints, split_range
from whyso.core.backends import BackendArray, get_backend, to_host
from whyso.core.masks import enumerate_coalitions
from whyso.estimators.relabeling import RelabeledCoalitions, evaluate_relabeled, get_end_values
from whyso.games.evaluator import Evaluator

_MAX_EXPONENT = 1000  # keeps a power of two finite


def compute_enumeration_cost(game: Evaluator) -> float:
    """Return the number of coalitions in all draws, excluding the empty and the full one."""
    coalition_counts = 2.0 ** np.minimum(game.live_counts, _MAX_EXPONENT)
    return float(np.maximum(coalition_counts - 2, 0).sum())


def compute_exact_values(game: Evaluator, index: str) -> Floats:
    """Return the Shapley or Banzhaf values, as (players, outputs)."""
    totals = np.zeros((game.player_count, game.output_count))
    for players, weights, value_table in _iterate_value_tables(game):
        np.add.at(totals, players, _weight_by_draw(compute_player_values(value_table, index), weights))
    return totals


def compute_exact_interactions(game: Evaluator, index: str) -> Floats:
    """Return (players, players, outputs), with the values on the diagonal, and half of each pair's index above it."""
    totals = np.zeros((game.player_count, game.player_count, game.output_count))
    for players, weights, value_table in _iterate_value_tables(game):
        live_count = players.shape[1]
        np.add.at(totals, (players, players), _weight_by_draw(compute_player_values(value_table, index), weights))
        pair_weights = game.backend.upload(compute_coalition_weights(max(live_count - 2, 0), index) / 2)
        for second in range(1, live_count):
            contributions = _compute_contributions(value_table, second)
            pair_values = [pair_weights @ _compute_contributions(contributions, first) for first in range(second)]
            weighted_values = _weight_by_draw(game.backend.xp.stack(pair_values), weights)
            np.add.at(totals, (players[:, :second], players[:, [second]]), weighted_values)
    return totals


def compute_omission_losses(game: Evaluator) -> Floats:
    """Return the value of the full coalition minus its value without each player, as (players, outputs)."""
    draws, omitted_players = np.nonzero(game.live)

    def build_batch(batch: slice) -> tuple[Bools, Ints]:
        return omitted_players[batch, None] != np.arange(game.player_count), draws[batch]

    losses = game.full_value - game.evaluate_lazily(len(draws), build_batch)
    totals = np.zeros((game.player_count, game.output_count))
    np.add.at(totals, omitted_players, game.weights[draws, None] * losses)
    return totals


def compute_coalition_weights(other_count: int, index: str = "shapley") -> Floats:
    """Return the weight, in one player's value, of each coalition of `other_count` other players, by bitmask."""
    if index == "banzhaf":
        weight_by_size = np.full(other_count + 1, 0.5**other_count)
    else:
        weight_by_size = 1 / ((other_count + 1) * comb(other_count, np.arange(other_count + 1)))
    sizes = np.bitwise_count(np.arange(1 << other_count, dtype=np.uint32))
    return np.asarray(weight_by_size[sizes])


def compute_player_values(value_table: BackendArray, index: str) -> BackendArray:
    """Return (players, columns) from a table of shape (coalitions, columns) in bitmask order."""
    backend = get_backend(value_table)
    player_count = len(value_table).bit_length() - 1
    weights = backend.upload(compute_coalition_weights(player_count - 1, index))
    return backend.xp.stack([weights @ _compute_contributions(value_table, player) for player in range(player_count)])


def compute_values_by_draw(value_tables: Floats, index: str) -> Floats:
    """Return (draws, players, outputs) from tables of shape (draws, coalitions, outputs) in bitmask order."""
    return np.stack([compute_player_values(value_table, index) for value_table in value_tables])


def _iterate_value_tables(game: Evaluator) -> Iterator[tuple[Ints, Floats, BackendArray]]:
    """Yield, for each block of draws, their live players, weights, and values as (coalitions, draws * outputs)."""
    backend = game.backend
    for live_count in np.unique(game.live_counts[game.live_counts > 0]).tolist():
        matching_draws = np.flatnonzero(game.live_counts == live_count)
        coalition_count = 1 << live_count
        get_template = partial(_get_proper_subsets, live_count)
        for block in split_range(len(matching_draws), game.get_block_size(coalition_count, coalition_count, backend)):
            draws = matching_draws[block]
            players = np.nonzero(game.live[draws])[1].reshape(-1, live_count)
            column_to_player = None if live_count == game.player_count else players
            coalitions = RelabeledCoalitions(get_template, coalition_count - 2, column_to_player, draws)
            value_table = backend.zeros((coalition_count, len(draws) * game.output_count))
            value_table[0], value_table[-1] = get_end_values(game, draws, backend)
            evaluate_relabeled(game, [coalitions], backend, value_table[1:-1].reshape(-1, game.output_count))
            yield players, game.weights[draws], value_table


def _get_proper_subsets(player_count: int, rows: slice) -> Bools:
    """Return a slice of the nonempty coalitions, in bitmask order."""
    return enumerate_coalitions(player_count, np.arange(rows.start + 1, rows.stop + 1))


def _compute_contributions(value_table: BackendArray, player: int) -> BackendArray:
    """Return the marginal contribution of `player` to each coalition of the others, as (coalitions / 2, columns)."""
    column_count = value_table.shape[1]
    by_presence = value_table.reshape(-1, 2, 1 << player, column_count)
    return (by_presence[:, 1] - by_presence[:, 0]).reshape(-1, column_count)


def _weight_by_draw(columns: BackendArray, weights: Floats) -> Floats:
    """Convert (items, draws * outputs) to weighted host values of shape (draws, items, outputs)."""
    by_draw = to_host(columns).reshape(len(columns), len(weights), -1).swapaxes(0, 1)
    return weights[:, None, None] * by_draw
