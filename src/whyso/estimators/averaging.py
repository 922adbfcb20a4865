"""Averages random samples of a game's values over its draws, with their standard errors.

Values are linear in the draws, so each draw gets independent samples, and their errors average out. Giving every draw
the same coalitions, as is usual, leaves the common part of the error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.backends import HOST, Backend, BackendArray
from whyso.estimators.estimate import TINY, Estimate, Routes
from whyso.games.evaluator import Evaluator

_MIN_SINGLE_DRAW_SAMPLES = 4
_MIN_REPEATED_DRAWS = 12  # among many draws, this many get a second sample, from which the variance is estimated


@dataclass(frozen=True)
class Sampler:
    """`sample_draws(draws, rng)` returns one unbiased sample per draw, at a cost of `costs[draw]` coalition values.

    The samples are an array of `backend`, of shape (draws, term_count, outputs). If `additive`, the terms of a sample
    sum to the full value minus the draw's empty value.
    """

    sample_draws: Callable[[Ints, Generator], BackendArray]
    costs: Ints
    term_count: int
    additive: bool = False
    backend: Backend = HOST

    @property
    def min_budget(self) -> int:
        """The smallest budget that gives a mean and a variance."""
        min_sample_count = _MIN_SINGLE_DRAW_SAMPLES if len(self.costs) == 1 else 2 * _MIN_REPEATED_DRAWS
        return int(min(self._covering_budget, self.costs.max() * min_sample_count))

    @property
    def _covering_budget(self) -> int:
        """The smallest budget that samples every draw."""
        repeat_count = min(_MIN_REPEATED_DRAWS, max(_MIN_SINGLE_DRAW_SAMPLES - 1, len(self.costs)))
        return int(self.costs.sum() + self.costs.max() * repeat_count)

    def create_routes(self, game: Evaluator, method_name: str) -> Routes:
        """Return this as the sampler for `game`."""

        def sample(budget: int, rng: Generator) -> Estimate:
            return Estimate(*self.estimate_mean(game, budget, rng), method_name)

        return Routes(sample=sample, min_budget=self.min_budget)

    def estimate_mean(self, game: Evaluator, budget: int, rng: Generator) -> tuple[Floats, Floats]:
        """Return the weighted mean over the draws and its variance, each as (terms, outputs)."""
        if budget >= self._covering_budget:
            return self._average_all_draws(game, budget, rng)
        return self._average_sampled_draws(game, budget // int(self.costs.max()), rng)

    def _get_chunk_size(self, game: Evaluator) -> int:
        return game.get_block_size(int(self.costs.max()), self.term_count, self.backend)

    def _average_all_draws(self, game: Evaluator, budget: int, rng: Generator) -> tuple[Floats, Floats]:
        sample_counts = _allocate_samples(game.weights, self.costs, budget, rng)
        mean, variance, draw_variance_sum = np.zeros((3, self.term_count, game.output_count))
        draws_per_block = max(1, self._get_chunk_size(game) // int(sample_counts.max()))
        for block in split_range(len(sample_counts), draws_per_block):
            counts = sample_counts[block]
            sums, squares, first_samples = self._sum_samples(game, np.arange(block.start, block.stop), counts, rng)
            shifted_means = sums / counts[:, None, None]
            draw_variances = np.maximum(squares - sums * shifted_means, 0) / np.maximum(counts - 1, 1)[:, None, None]
            mean += np.tensordot(game.weights[block], first_samples + shifted_means, 1)
            variance += np.tensordot(game.weights[block] ** 2 / counts, draw_variances, 1)
            draw_variance_sum += draw_variances.sum(0)
        # A draw with one sample is assumed to have the mean variance of the others.
        is_sampled_once = (sample_counts == 1) & (self.costs > 0)
        repeated_draw_count = max(1, np.count_nonzero(sample_counts > 1))
        variance += (game.weights[is_sampled_once] ** 2).sum() * draw_variance_sum / repeated_draw_count
        return mean, variance * compute_small_sample_factor(int((sample_counts - 1).sum()))

    def _sum_samples(self, game: Evaluator, draws: Ints, sample_counts: Ints, rng: Generator) -> Floats:
        """Return, for each draw, the sums of its samples and of their squares, and its first sample.

        The sums are of differences from the first sample, so that equal samples have a variance of exactly zero.
        """
        backend = self.backend
        moments = backend.zeros((3, len(draws), self.term_count, game.output_count))
        sums, squares, first_samples = moments
        sample_to_draw = np.repeat(np.arange(len(draws)), sample_counts)
        for chunk in split_range(len(sample_to_draw), self._get_chunk_size(game)):
            indices = sample_to_draw[chunk]
            samples = self.sample_draws(draws[indices], rng)
            offsets = np.unique(indices, return_index=True)[1]
            chunk_draws = slice(indices[0], indices[-1] + 1)
            if chunk.start == 0:
                first_samples[chunk_draws] = backend.take(samples, backend.upload(offsets))
            samples -= backend.take(first_samples, backend.upload(indices))
            sums[chunk_draws] += backend.sum_segments(samples, offsets)
            squares[chunk_draws] += backend.sum_segments(samples**2, offsets)
        return backend.download(moments)

    def _average_sampled_draws(self, game: Evaluator, sample_count: int, rng: Generator) -> tuple[Floats, Floats]:
        """Sample the draws too. The empty value of each is known, so it serves as a control variate."""
        draws = np.sort(rng.choice(len(game.weights), sample_count, p=game.weights))
        control_mean = game.empty_values[draws].mean(0)
        controls = game.empty_values[draws] - control_mean
        sums, squares, products = np.zeros((3, self.term_count, game.output_count))
        for chunk in split_range(sample_count, self._get_chunk_size(game)):
            samples = self.backend.download(self.sample_draws(draws[chunk], rng))
            sums += samples.sum(0)
            squares += (samples**2).sum(0)
            products += (samples * controls[chunk, None]).sum(0)
        mean = sums / sample_count
        control_squares = (controls**2).sum(0)
        slopes = products / np.where(control_squares > 0, control_squares, np.inf)
        degrees_of_freedom = sample_count - 2
        variance = np.maximum(squares - sums * mean - slopes * products, 0) / (sample_count * degrees_of_freedom)
        mean += slopes * (game.base_value - control_mean)
        if self.additive:  # a residual remains only if all sampled controls were equal
            magnitudes = np.abs(mean) + TINY
            mean += (game.full_value - game.base_value - mean.sum(0)) * magnitudes / magnitudes.sum(0)
        return mean, variance * compute_small_sample_factor(degrees_of_freedom)


def _allocate_samples(weights: Floats, costs: Ints, budget: int, rng: Generator) -> Ints:
    """Return each draw's number of samples: one, plus a part of the remaining budget that follows its weight."""
    has_cost = costs > 0
    counts = np.ones(len(costs), np.int64)
    priorities = weights * has_cost
    if not priorities.any():
        return counts
    extra_counts = np.maximum(budget * priorities / (priorities @ costs) - 1, 0)
    extra_counts *= (budget - costs.sum()) / max(float(extra_counts @ costs), TINY)
    counts += extra_counts.astype(np.int64)
    # Round up in a random order that favors large fractional parts, while the budget lasts.
    order = np.argsort(rng.random(len(costs)) / (extra_counts % 1 + 1e-12))
    order = order[has_cost[order]]
    is_affordable = np.cumsum(costs[order]) <= budget - counts @ costs
    counts[order[is_affordable]] += 1
    return counts


def compute_small_sample_factor(degrees_of_freedom: int) -> float:
    """Return the factor on a variance for which 1.96 standard errors cover 95% under Student's t."""
    from scipy.special import stdtrit

    return float(stdtrit(max(degrees_of_freedom, 1), 0.975) / 1.96) ** 2
