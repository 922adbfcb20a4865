"""Models wrapped in plain functions, with their true Shapley values."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import workloads

import whyso

# Each workload is a model type and a number of players.
WORKLOADS = (
    ("trees", 14),
    ("trees", 50),
    ("trees", 200),
    ("mlp", 14),
    ("mlp", 30),
    ("mlp", 100),
    ("voting", 20),
    ("voting", 60),
)
# No constant of the estimators was tuned on these.
HELD_OUT_WORKLOADS = (("trees", 25), ("trees", 90), ("mlp", 20), ("mlp", 45), ("voting", 33))
MAX_ENUMERATED_PLAYERS = 14
REFERENCE_SEED = 99


class Game(NamedTuple):
    """A prediction function, a row of shape (1, players), a background, and the row's true Shapley values."""

    predict: Callable
    row: np.ndarray
    background: np.ndarray
    true_values: np.ndarray


def generate_training_data(player_count):
    """Return a normal matrix, and a target with decaying linear terms and 12 three-way interactions."""
    generator = np.random.default_rng(player_count)
    matrix = generator.normal(size=(4000, player_count))
    first, second, third = generator.integers(min(player_count, 40), size=(3, 12))
    weights = generator.normal(size=player_count) / np.arange(1, player_count + 1) ** 0.5
    interaction_terms = matrix[:, first] * np.tanh(matrix[:, second]) * (matrix[:, third] > 0)
    return matrix, matrix @ weights + interaction_terms.sum(1)


def fit_model(model_type, player_count):
    """Return a fitted model and its training matrix."""
    from sklearn.neural_network import MLPRegressor
    from xgboost import XGBRegressor

    matrix, target = generate_training_data(player_count)
    if model_type == "trees":
        model = XGBRegressor(max_depth=5, learning_rate=0.1)
    else:
        model = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=60, random_state=0)
    return model.fit(matrix, target), matrix


@cache
def load_model(model_type, player_count):
    """Return the cached result of `fit_model`."""
    return workloads.load_or_compute(f"{model_type}-{player_count}", partial(fit_model, model_type, player_count))


def compute_voting_values(votes, quota):
    """Return the exact Shapley values of a weighted voting game, whose integer `votes` may be negative.

    For each player, it counts the coalitions of the other players by size and by vote total.
    """
    from scipy.special import comb

    voters = np.flatnonzero(votes)
    zero_index = -votes[votes < 0].sum()
    totals = np.arange(np.abs(votes).sum() + 1) - zero_index
    coalitions_per_size = comb(len(voters) - 1, np.arange(len(voters)))
    values = np.zeros(len(votes))
    for player in voters:
        coalition_counts = np.zeros((len(voters), len(totals)))
        coalition_counts[0, zero_index] = 1
        for other_player in voters[voters != player]:
            coalition_counts[1:] += np.roll(coalition_counts[:-1], votes[other_player], axis=1)
        marginal_contributions = (totals + votes[player] >= quota).astype(float) - (totals >= quota)
        values[player] = (coalition_counts @ marginal_contributions / coalitions_per_size).mean()
    return values


def create_voting_game(player_count, background_size, seed):
    """Return a weighted voting game in which every player of the row votes in favour."""
    votes = np.random.default_rng(player_count).integers(1, 20, player_count)
    quota = votes.sum() * (0.5 + 0.05 * (seed % 4))
    vote_probability = 0.3 if background_size > 1 else 0.0
    uniform_samples = np.random.default_rng(seed).random((background_size, player_count))
    background = (uniform_samples < vote_probability).astype(float)

    values_per_background_row = []
    for background_row in background:
        remaining_votes = (votes * (1 - background_row)).astype(int)
        remaining_quota = quota - votes @ background_row
        values_per_background_row.append(compute_voting_values(remaining_votes, remaining_quota))

    def predict(rows):
        return (rows @ votes >= quota) * 1.0

    return Game(predict, np.ones((1, player_count)), background, np.mean(values_per_background_row, axis=0))


def compute_reference_values(predict, row, background):
    """Return exact values if the players can be enumerated, and otherwise an estimate with a very large budget.

    The error of that estimate is under 1% of any error that it is used to measure.
    """
    explainer = whyso.Explainer(predict, background, seed=REFERENCE_SEED)
    player_count = row.size
    if player_count <= MAX_ENUMERATED_PLAYERS:
        return explainer.attribute(row, "exact").values[0, :, 0]
    budget = player_count * max(20_000, 1_500 * len(background))
    return explainer.attribute(row, "kernel", budget=budget).values[0, :, 0]


def create_game(model_type, player_count, background_size, seed):
    """Return the `Game` of a workload. `seed` selects the row and the background."""
    if model_type == "voting":
        return create_voting_game(player_count, background_size, seed)
    model, matrix = load_model(model_type, player_count)
    row_indices = np.random.default_rng(seed).choice(len(matrix), background_size + 1, replace=False)
    row = matrix[row_indices[:1]]
    background = matrix[row_indices[1:]]
    if model_type == "trees":
        true_values = whyso.Explainer(model, background).attribute(row).values[0, :, 0]
        return Game(model.get_booster().inplace_predict, row, background, true_values)
    path = workloads.CACHE_DIRECTORY / f"truth-{model_type}-{player_count}-{background_size}-{seed}.npy"
    if not path.exists():
        np.save(path, compute_reference_values(model.predict, row, background))
    return Game(model.predict, row, background, np.load(path))
