"""A Gaussian process whose design and solve are shared by every row and draw with the same number of players.

Its kernel treats all players alike, so the estimate is a fixed linear map of the coalitions' values. That makes it as
cheap for each row as a regression, and leaves time to optimize the design. Each draw permutes the players, so that
the draws' errors still average out.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Ints
from whyso.core.backends import HOST, BackendArray, get_backend
from whyso.core.caches import SizeBoundedCache
from whyso.estimators.coalitions import (
    CoalitionPairs,
    Design,
    append_complements,
    compute_odd_part,
    optimize_pairs,
    sample_leverage_pairs,
)
from whyso.estimators.process import Posterior, calibrate_variance, create_initial_kernel, is_linear
from whyso.estimators.regression import prepare_constrained_fit, sample_full_rank_pairs

_MAX_PAIRS = 700
_MAX_GAME_BYTES = 1 << 24  # of one game's designs, so that those of many similar games fit in the cache
_SIGNIFICANT_BITS = 5  # of a design's size; similar budgets then share it, and at most 6% goes unused
_DESIGN_GAIN = 0.8  # the jackknife assumes a random design; calibrated on the benchmark's games
_designs = SizeBoundedCache[Design](1 << 27)


def can_share_designs(player_counts: Ints, budget: int) -> bool:
    """Return whether the designs are small enough for a game whose draws have these numbers of live players."""
    distinct_counts = np.unique(player_counts)
    pair_counts = distinct_counts * (budget / 2 / player_counts.sum())
    byte_count = sum(map(_estimate_bytes, distinct_counts, pair_counts))
    return bool(pair_counts.max() <= _MAX_PAIRS and byte_count <= _MAX_GAME_BYTES)


def get_shared_design(player_count: int, budget: int, rng: Generator) -> Design:
    """Return a cached design. It does not depend on `rng`, so a row's values do not depend on what is cached."""
    dropped_bits = max((budget // 2).bit_length() - _SIGNIFICANT_BITS, 0)
    pair_count = ((budget // 2) >> dropped_bits) << dropped_bits
    create = partial(_create_design, player_count, pair_count)
    return _designs.get_or_create((player_count, pair_count), create, _estimate_bytes(player_count, pair_count))


def _estimate_bytes(player_count: float, pair_count: float) -> int:
    return int(8 * pair_count * (pair_count + 3 * player_count))


def _create_design(player_count: int, pair_count: int) -> Design:
    rng = np.random.default_rng([player_count, pair_count])

    def sample_pairs() -> CoalitionPairs:
        return optimize_pairs(sample_leverage_pairs(player_count, pair_count, rng), rng)

    pairs, linear_fit = sample_full_rank_pairs(sample_pairs, partial(prepare_constrained_fit, "normal"))
    kernel = create_initial_kernel(np.full(player_count, 1 / player_count))
    signs = np.vstack([np.ones(player_count), 2.0 * pairs.coalitions - 1])
    posterior = Posterior(kernel, signs, pairs.unsampled_fractions, HOST)

    def fit(values: BackendArray) -> tuple[BackendArray, BackendArray]:
        xp = get_backend(values).xp
        odd_values, total = compute_odd_part(values)
        linear_values, linear_variance = linear_fit(values)
        estimates, jackknife_variance = posterior.compute_values(xp.vstack([total / 2, odd_values]), total)
        variance = _DESIGN_GAIN * calibrate_variance(jackknife_variance, linear_variance)
        is_exact = is_linear(linear_values, linear_variance)
        return xp.where(is_exact, linear_values, estimates), xp.where(is_exact, linear_variance, variance)

    return Design(append_complements(pairs.coalitions), fit)
