"""Pairwise interactions of any game.

A pair's index is the mean of its second difference over coalitions that contain each other player with probability t,
for t uniform in (0, 1); Banzhaf's has t = 1/2. Each player of the pair gets half. A sample measures every pair around
one coalition and its complement, so a pair that never interacts is exactly zero.
"""

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats, Ints
from whyso.estimators.averaging import Sampler
from whyso.estimators.estimate import Estimate, Routes
from whyso.estimators.exact import compute_enumeration_cost, compute_exact_interactions
from whyso.estimators.methods import Auto
from whyso.games.evaluator import Evaluator

_PLAYER_BUDGET_DIVISOR = 4  # the values of single players get a quarter of the budget


def create_pair_routes(game: Evaluator, index: str, method: str) -> Routes:
    """Return routes to each player's value, followed by half of each pair's index in `np.triu_indices` order."""

    def compute_exact() -> Estimate:
        matrix = compute_exact_interactions(game, index)
        return Estimate.from_exact_values(
            np.vstack([matrix.diagonal().T, matrix[np.triu_indices(game.player_count, 1)]])
        )

    if method == "exact":
        return Routes(compute_exact, compute_enumeration_cost(game))
    player_routes = Auto(uses_process=False).create_routes(game, index)
    pair_sampler = _create_pair_sampler(game, index)

    def sample(budget: int, rng: Generator) -> Estimate:
        assert player_routes.sample
        preferred_budget = max(player_routes.min_budget, budget // _PLAYER_BUDGET_DIVISOR)
        player_budget = int(min(preferred_budget, budget - pair_sampler.min_budget))
        player_estimate = player_routes.sample(player_budget, rng)
        pair_values, pair_variance = pair_sampler.estimate_mean(game, budget - player_budget, rng)
        values = np.vstack([player_estimate.values, pair_values])
        variance = np.vstack([player_estimate.variance, pair_variance])
        return Estimate(values, variance, "sampling")

    exact_cost = compute_enumeration_cost(game) if method == "auto" else np.inf
    return Routes(compute_exact, exact_cost, sample, player_routes.min_budget + pair_sampler.min_budget)


def _create_pair_sampler(game: Evaluator, index: str) -> Sampler:
    first_players, second_players = np.triu_indices(game.player_count, 1)
    # Each row has the two players to toggle: each single player, then none, then each pair. A dummy player pads it.
    dummy_player = game.player_count
    first_toggles = np.append(np.arange(game.player_count + 1), first_players)
    second_toggles = np.append(np.full(game.player_count + 1, dummy_player), second_players)
    toggles = np.column_stack([first_toggles, second_toggles])

    def compute_second_differences(centers: Bools, draws: Ints) -> Floats:
        def build_batch(batch: slice) -> tuple[Bools, Ints]:
            center_indices, toggle_indices = np.divmod(np.arange(batch.start, batch.stop), len(toggles))
            coalitions = np.pad(centers, ((0, 0), (0, 1)))[center_indices]
            coalitions[np.arange(len(center_indices))[:, None], toggles[toggle_indices]] ^= True
            return coalitions[:, :-1], draws[center_indices]

        values = game.evaluate_lazily(len(draws) * len(toggles), build_batch).reshape(len(draws), len(toggles), -1)
        center_values = values[:, game.player_count, None]
        pair_values = values[:, game.player_count + 1 :]
        differences = (pair_values - values[:, first_players]) - (values[:, second_players] - center_values)
        signed_halves = np.where(centers[:, first_players] == centers[:, second_players], 0.5, -0.5)
        return np.asarray(signed_halves[:, :, None] * differences)

    def sample_interactions(draws: Ints, rng: Generator) -> Floats:
        probabilities = 0.5 if index == "banzhaf" else rng.random((len(draws), 1))
        centers = rng.random((len(draws), game.player_count)) < probabilities
        return (compute_second_differences(centers, draws) + compute_second_differences(~centers, draws)) / 2

    costs = np.full(len(game.weights), 2 * len(toggles))
    return Sampler(sample_interactions, costs, len(first_players))
