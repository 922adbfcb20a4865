"""Unbiased Shapley values from fewer coalitions than there are players.

With n players and a total gain G, player i's value is G / n plus the sum over sizes s of
n / (s (n - s)) * E[v(S) * (1[i in S] - s / n)], for a uniform coalition S of size s. That is Kernel SHAP with its
normal matrix known (Covert and Lee, 2021), so nothing is fitted. The error hardly depends on n, but it is larger than
a fit's, so it serves only where a fit is too costly.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats, Ints
from whyso.estimators.averaging import Sampler
from whyso.estimators.estimate import Routes
from whyso.games.evaluator import Evaluator

_MIN_BUDGET = 48


def add_projection_fallback(routes: Routes, game: Evaluator) -> Routes:
    """Return `routes` to Shapley values, with this estimator as their fallback if it applies and is cheaper."""
    is_applicable = len(game.weights) == 1 and game.live.all() and game.players.hierarchy is None
    if not is_applicable or routes.min_cost <= _MIN_BUDGET:
        return routes
    sampler = Sampler(partial(_sample_pairs, game), costs=np.array([2]), term_count=game.player_count)
    fallback = replace(sampler.create_routes(game, "projection"), min_budget=_MIN_BUDGET)
    return replace(routes, fallback=fallback)


def _sample_pairs(game: Evaluator, draws: Ints, rng: Generator) -> Floats:
    """Return one estimate per random pair of a coalition and its complement, as (pairs, players, outputs)."""
    player_count = game.player_count
    pair_count = len(draws)
    sizes = np.arange(1, player_count)
    kernel = 1 / (sizes * (player_count - sizes))
    probabilities = np.sqrt(kernel) / np.sqrt(kernel).sum()  # minimizes the variance for bounded values
    size_indices = rng.choice(len(sizes), pair_count, p=probabilities)
    ranks = rng.permuted(np.tile(np.arange(player_count), (pair_count, 1)), axis=1)
    coalitions = ranks < sizes[size_indices, None]
    paired_coalitions = np.vstack([coalitions, ~coalitions])
    paired_draws = np.tile(draws, 2)
    values = game.evaluate_lazily(2 * pair_count, lambda batch: (paired_coalitions[batch], paired_draws[batch]))
    gain = game.full_value - game.base_value
    fractions = sizes[size_indices, None] / player_count
    # A term that depends only on the size has no mean, so subtracting one only lowers the variance.
    residuals = (values[:pair_count] - values[pair_count:]) / 2 - (fractions - 0.5) * gain
    weights = player_count * (kernel / probabilities)[size_indices, None] * (coalitions - fractions)
    return np.asarray(gain / player_count + weights[:, :, None] * residuals[:, None, :])
