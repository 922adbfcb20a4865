"""Estimators that compare the coalitions that contain a player with those that do not.

Among n players, with z indicating whether a coalition contains the player,

    value = (v(full) - v(empty)) / n + sum over sizes s of n / (s (n - s)) * Cov(v, z | size s).

With the sample covariance of each size, that is unbiased and additive for any number of samples.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats, Ints, compute_offsets
from whyso.core.backends import BackendArray, to_host
from whyso.estimators.coalitions import Design, append_complements, append_ends, compute_odd_part, sample_coalitions

_MIN_SAMPLES_PER_SIZE = 3
_MIN_MEAN_DIFFERENCE_BUDGET = 32
_MIN_PRIORITY = 1e-150  # makes the allocation even if all variances are zero
_ROUNDING_MARGIN = 1e-9


def compute_min_stratified_budget(player_counts: Ints) -> Ints:
    """Return the smallest number of coalitions of a stratified design, for each number of players."""
    return _MIN_SAMPLES_PER_SIZE * player_counts


def compute_min_mean_difference_budget(player_counts: Ints) -> Ints:
    """Return the smallest number of coalitions of a mean-difference design, for each number of players."""
    return np.full_like(player_counts, _MIN_MEAN_DIFFERENCE_BUDGET)


@dataclass(frozen=True)
class StratifiedDesigner:
    """Creates designs with the same number of coalitions of each size. With `paired`, each has its complement.

    `size_variances[player_count]` accumulates each size's variance over the fits so far. With a `pilot`, sizes get
    samples in proportion to the square root of the pilot's variances, which is Neyman's allocation.
    """

    paired: bool
    pilot: "StratifiedDesigner | None" = None
    size_variances: dict[int, Floats] = field(default_factory=dict)

    def create_design(self, player_count: int, budget: int, rng: Generator) -> Design:
        """Return a design of at most `budget` coalitions."""
        sizes = np.arange(1, player_count // 2 + 1 if self.paired else player_count)
        multiplicities = np.where(self.paired & (2 * sizes < player_count), 2, 1)
        size_weights = player_count / (sizes * (player_count - sizes)) * multiplicities
        counts = self._allocate_samples(player_count, len(sizes), budget // 2 if self.paired else budget)
        coalitions = sample_coalitions(player_count, np.repeat(sizes, counts), rng)

        def fit(values: BackendArray) -> tuple[Floats, Floats]:
            values = to_host(values)
            scores = compute_odd_part(values)[0] if self.paired else values[:-2]
            covariance_sum, variance, size_variances = _sum_covariances(coalitions, scores, counts, size_weights)
            self.size_variances[player_count] = self.size_variances.get(player_count, 0) + size_variances
            return covariance_sum + (values[-1] - values[-2]) / player_count, variance

        return Design(append_complements(coalitions) if self.paired else append_ends(coalitions), fit)

    def _allocate_samples(self, player_count: int, size_count: int, sample_count: int) -> Ints:
        variances = np.zeros(size_count)
        if self.pilot:
            variances = self.pilot.size_variances.get(player_count, variances)
        priorities = np.sqrt(variances) + _MIN_PRIORITY
        spare_count = sample_count - _MIN_SAMPLES_PER_SIZE * size_count
        cumulative_counts = spare_count * np.cumsum(priorities) / priorities.sum()
        boundaries = np.append(0, cumulative_counts + _ROUNDING_MARGIN).astype(np.intp)
        return _MIN_SAMPLES_PER_SIZE + boundaries[1:] - boundaries[:-1]


def _sum_covariances(
    coalitions: Bools, scores: Floats, counts: Ints, size_weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the weighted sum of the strata's sample covariances, its variance, and the variance in each stratum."""
    offsets = compute_offsets(counts)[:-1]

    def center_strata(samples: Floats) -> Floats:
        means = np.add.reduceat(samples, offsets) / counts[:, None]
        return samples - np.repeat(means, counts, axis=0)

    presence = center_strata(coalitions.astype(np.float64))
    terms = center_strata(scores) * np.repeat(size_weights / (counts - 1), counts)[:, None]
    # Products of centered numbers underestimate the variance of the covariance.
    squares = terms**2 * np.repeat(counts / (counts - 1), counts)[:, None]
    size_variances: Floats = np.add.reduceat((presence**2).sum(1) * squares.sum(1), offsets) * counts
    return presence.T @ terms, (presence**2).T @ squares, size_variances


def create_mean_difference_design(player_count: int, budget: int, rng: Generator) -> Design:
    """Return a design for Banzhaf values: the mean with a player minus the mean without, over uniform coalitions."""
    pair_count = budget // 2
    coalitions = rng.random((pair_count, player_count)) < 0.5

    def fit(values: BackendArray) -> tuple[Floats, Floats]:
        differences = 2 * compute_odd_part(to_host(values))[0]
        signs = 2.0 * coalitions - 1
        mean = signs.T @ differences / pair_count
        variance = np.maximum((differences**2).mean(0) - mean**2, 0) / (pair_count - 1)
        return mean, variance

    return Design(append_complements(coalitions), fit)
