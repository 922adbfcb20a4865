"""Marginal contributions in random permutations. A permutation is represented by each player's rank."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats, Ints
from whyso.core.backends import Backend, BackendArray
from whyso.estimators.averaging import Sampler
from whyso.games.evaluator import Evaluator

# Takes a number of permutations, and returns keys of shape (permutations, players) that sort the players.
SortKeySampler = Callable[[int, Generator], Floats]


def create_permutation_sampler(
    game: Evaluator, sample_sort_keys: SortKeySampler | None = None, antithetic: bool = True
) -> Sampler:
    """Return a sampler whose sample is one permutation, uniform by default, with its reverse if `antithetic`."""
    backend = game.backend
    xp = backend.xp

    def sample_contributions(draws: Ints, rng: Generator) -> BackendArray:
        sort_keys = (
            sample_sort_keys(len(draws), rng) if sample_sort_keys else rng.random((len(draws), game.player_count))
        )
        is_live = backend.upload(game.live[draws])
        ranks = backend.compute_ranks(xp.where(is_live, backend.upload(sort_keys), np.inf))
        if not antithetic:
            return _compute_contributions(game, draws, ranks)
        last_live_ranks = backend.upload(game.live_counts[draws, None] - 1)
        reversed_ranks = xp.where(is_live, last_live_ranks - ranks, ranks)
        contributions = _compute_contributions(game, np.tile(draws, 2), xp.vstack([ranks, reversed_ranks]))
        return (contributions[: len(draws)] + contributions[len(draws) :]) / 2

    permutations_per_sample = 2 if antithetic else 1
    costs = permutations_per_sample * np.maximum(game.live_counts - 1, 0)
    return Sampler(sample_contributions, costs, game.player_count, additive=True, backend=backend)


def _compute_contributions(game: Evaluator, draws: Ints, ranks: BackendArray) -> BackendArray:
    """Return the marginal contributions, as (permutations, players, outputs). Live players must rank first."""
    backend = game.backend
    live_counts = game.live_counts[draws, None]
    lengths = backend.arange(0, game.player_count + 1)
    is_proper_prefix = (lengths > 0) & (lengths < backend.upload(live_counts))
    prefix_to_permutation, prefix_lengths = backend.xp.where(is_proper_prefix)
    rank_dtype = _select_rank_dtype(game.player_count, backend)
    narrow_ranks = backend.cast(ranks, rank_dtype)
    permutation_to_draw = backend.upload(draws)

    def build_prefixes(batch: slice) -> tuple[BackendArray, BackendArray]:
        permutations = prefix_to_permutation[batch]
        coalitions = backend.take(narrow_ranks, permutations) < backend.cast(prefix_lengths[batch, None], rank_dtype)
        return coalitions, backend.take(permutation_to_draw, permutations)

    values = backend.zeros((len(draws), game.player_count + 1, game.output_count))  # by prefix length
    values[:] = backend.upload(game.full_value)
    values[:, 0] = backend.upload(np.where(live_counts > 0, game.empty_values[draws], game.full_value))
    prefix_values = backend.zeros((len(prefix_lengths), game.output_count))
    values[prefix_to_permutation, prefix_lengths] = game.evaluate_lazily(
        len(prefix_lengths), build_prefixes, prefix_values
    )
    return backend.take_along_axis(values[:, 1:] - values[:, :-1], ranks[:, :, None], axis=1)


def _select_rank_dtype(player_count: int, backend: Backend) -> object:
    if player_count < 1 << 8:
        return backend.xp.uint8
    return backend.xp.int16 if player_count < 1 << 15 else backend.xp.int32
