"""Random coalitions, and designs: coalitions together with the fit that converts their values to an estimate."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import comb

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.backends import BackendArray
from whyso.estimators.estimate import TINY

_ROUNDING_MARGIN = 1e-6
_MAX_POPULATION = 1e18
_CANDIDATE_COUNT = 16
_MIN_REPLACEABLE_UNSAMPLED_FRACTION = 0.9

# Maps coalition values, (coalitions, columns), to estimates and their variances, each (players, columns).
Fit = Callable[[BackendArray], tuple[BackendArray, BackendArray]]


class Design(NamedTuple):
    """`coalitions` end with the empty and the full one, which do not count towards the budget."""

    coalitions: Bools
    fit: Fit


DesignFactory = Callable[[int, int, Generator], Design]  # takes the number of players and a budget


class CoalitionPairs(NamedTuple):
    """Coalitions that each represent a pair with their complement.

    Each pair has a regression weight, and the fraction of the pairs of its size that are not in the sample.
    """

    coalitions: Bools
    weights: Floats
    unsampled_fractions: Floats


def sample_coalitions(player_count: int, sizes: Ints, rng: Generator) -> Bools:
    """Return one uniformly random coalition of each of the `sizes`."""
    keys = rng.random((len(sizes), player_count))
    thresholds = np.sort(keys, axis=1)[np.arange(len(sizes)), np.maximum(sizes - 1, 0)]
    return np.asarray(keys <= np.where(sizes > 0, thresholds, -1)[:, None])


def sample_uniform_pairs(player_count: int, pair_count: int, rng: Generator) -> CoalitionPairs:
    """Return equally weighted pairs in which each player is present with probability 1/2."""
    coalitions = rng.random((pair_count, player_count)) < 0.5
    return CoalitionPairs(coalitions, np.ones(pair_count), np.ones(pair_count))


def sample_leverage_pairs(player_count: int, pair_count: int, rng: Generator) -> CoalitionPairs:
    """Return distinct pairs, weighted by the Shapley kernel (Musco and Witter, 2025).

    Every size has the same leverage under that kernel, so each gets the same number of pairs, or all that it has.
    """
    sizes, kernel_weights, populations, expected_counts = _allocate_pairs(player_count, pair_count)
    # Systematic rounding keeps both the total and the expectation of each count.
    rounding_offset = rng.uniform(_ROUNDING_MARGIN, 1 - _ROUNDING_MARGIN)
    boundaries = np.floor(np.append(0, np.cumsum(expected_counts)) + rounding_offset)
    counts = np.diff(boundaries).astype(np.intp)
    may_collide = populations < 5 * counts**2  # by the birthday bound
    blocks = [
        _sample_distinct_pairs(player_count, size, count, population, rng)
        for size, count, population in zip(sizes[may_collide], counts[may_collide], populations[may_collide])
    ]
    blocks.append(sample_coalitions(player_count, np.repeat(sizes[~may_collide], counts[~may_collide]), rng))
    coalitions = np.vstack(blocks)
    size_indices = coalitions.sum(1) - 1
    weights = kernel_weights / np.maximum(np.where(expected_counts >= 1, counts, expected_counts), TINY)
    unsampled_fractions = 1 - counts / populations
    return CoalitionPairs(coalitions, weights[size_indices], unsampled_fractions[size_indices])


def optimize_pairs(pairs: CoalitionPairs, rng: Generator) -> CoalitionPairs:
    """Replace each coalition by the most informative of a few random ones of its size (a greedy D-optimal design).

    In a small random sample, some players are nearly collinear. Sizes with few unsampled coalitions are unchanged.
    """
    coalitions = pairs.coalitions.copy()
    player_count = coalitions.shape[1]
    sizes = coalitions.sum(1)
    covariance = np.eye(player_count)
    for pair_index in np.argsort(sizes, kind="stable"):
        size = sizes[pair_index]
        if pairs.unsampled_fractions[pair_index] > _MIN_REPLACEABLE_UNSAMPLED_FRACTION:
            candidates = sample_coalitions(player_count, np.full(_CANDIDATE_COUNT, size), rng)
        else:
            candidates = coalitions[[pair_index]]
        size_fraction = size / player_count
        directions = (candidates - size_fraction) / np.sqrt(size * (1 - size_fraction))
        projections = directions @ covariance
        gains = np.einsum("ij,ij->i", projections, directions)
        best = gains.argmax()
        coalitions[pair_index] = candidates[best]
        covariance -= np.outer(projections[best], projections[best] / (1 + gains[best]))  # Sherman-Morrison
    return pairs._replace(coalitions=coalitions)


@lru_cache(256)
def _allocate_pairs(player_count: int, pair_count: int) -> tuple[Ints, Floats, Floats, Floats]:
    """Return the sizes up to half the players, with their kernel weights, populations and expected pair counts."""
    sizes = np.arange(1, player_count // 2 + 1)
    multiplicities = np.where(2 * sizes == player_count, 0.5, 1.0)  # the middle size contains its complements
    populations = np.minimum(np.round(comb(player_count, sizes) * multiplicities), _MAX_POPULATION)
    expected_counts = np.zeros(len(sizes))
    remaining_count = float(min(pair_count, populations.sum()))
    for size_index, remaining_multiplicity in enumerate(np.cumsum(multiplicities[::-1])[::-1]):
        even_count = remaining_count * multiplicities[size_index] / remaining_multiplicity
        expected_counts[size_index] = min(populations[size_index], even_count)
        remaining_count -= expected_counts[size_index]
    kernel_weights = multiplicities / (sizes * (player_count - sizes))
    return sizes, kernel_weights, populations, expected_counts


def _sample_distinct_pairs(player_count: int, size: int, count: int, population: float, rng: Generator) -> Bools:
    """Return `count` coalitions of `size` players, no two of them equal or complementary."""
    if size == 1 and player_count > 2:
        return np.asarray(rng.permutation(player_count)[:count, None] == np.arange(player_count))
    distinct: dict[bytes, None] = {}  # an ordered set
    while len(distinct) < count:
        oversampled_count = 1.1 * count * population / (population - len(distinct) + count)
        candidate_count = int(oversampled_count + count**2 / population) + 8
        candidates = sample_coalitions(player_count, np.full(candidate_count, size), rng)
        if 2 * size == player_count:
            candidates ^= ~candidates[:, :1]  # the side of the pair that contains player 0
        distinct.update(dict.fromkeys(candidates.view(f"V{player_count}").ravel().tolist()))
    return np.frombuffer(b"".join(list(distinct)[:count]), bool).reshape(count, player_count)


def compute_size_features(coalitions: Bools, feature_count: int) -> Floats:
    """Return odd functions of each coalition's size that are zero at both ends, and so have zero Shapley values.

    In a fit they absorb effects of the size alone, such as a threshold or a saturation.
    """
    size_fractions = coalitions.mean(1, keepdims=True)
    return np.asarray(np.sin(2 * np.pi * size_fractions * np.arange(1, feature_count + 1)))


def append_ends(*blocks: Bools) -> Bools:
    """Return the coalitions of all `blocks`, followed by the empty and the full one."""
    empty_and_full = np.repeat([[False], [True]], blocks[0].shape[1], axis=1)
    return np.vstack([*blocks, empty_and_full])


def append_complements(coalitions: Bools) -> Bools:
    """Return `coalitions`, their complements, and the empty and the full coalition."""
    return append_ends(coalitions, ~coalitions)


def compute_odd_part(values: BackendArray) -> tuple[BackendArray, BackendArray]:
    """Return `(v(S) - v(not S)) / 2` and `v(full) - v(empty)`, from values in the order of `append_complements`.

    These alone determine the Shapley and Banzhaf values.
    """
    pair_count = len(values) // 2 - 1
    return (values[:pair_count] - values[pair_count:-2]) / 2, values[-1] - values[-2]
