"""Games whose values are listed in a table of shape (2 ** n_players, n_outputs), indexed by coalition bit mask."""

import numpy as np
from oracles import count_players

from whyso import Explainer, Game


def generate_table(player_count, output_count=1, seed=0):
    return np.random.default_rng(seed).normal(size=(1 << player_count, output_count))


def look_up_values(table, coalitions):
    """Return the row of `table` for each row of the Boolean matrix `coalitions`."""
    player_bits = 1 << np.arange(count_players(table))
    return table[coalitions @ player_bits]


def build_game(table):
    return Game(lambda coalitions: look_up_values(table, coalitions), count_players(table))


def attribute_game(game, method="auto", **options):
    return Explainer(game, seed=0).attribute(method=method, **options)
