"""Samples gradients on the lines from the background rows to each row.

Every background row gets the same number of equal intervals, and every interval two random points. Only the change of
the gradient within an interval is then random, and the differences of adjacent points estimate its variance.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Floats, Ints
from whyso.core.backends import Backend, BackendArray
from whyso.core.batching import BatchLimit
from whyso.core.errors import WhysoError
from whyso.data.tables import Table
from whyso.estimators.averaging import compute_small_sample_factor
from whyso.estimators.paths import Paths


class GradientProvider(Protocol):
    """A differentiable model. It takes at most `batch_size` points at once, and returns arrays of `backend`.

    `additivity_hint` is a sentence on why the values might not be additive. `cache` is a cache that persists between
    calls with the same model and background.
    """

    batch_size: int
    backend: Backend
    additivity_hint: str
    cache: dict[str, Any]

    def predict(self, table: Table) -> Floats:
        """Return the outputs, as (rows, outputs)."""

    def compute_contributions(
        self, rows: Table, row_indices: Ints, background: Table, background_indices: Ints, fractions: Floats, /
    ) -> BackendArray:
        """Return the gradient times the displacement, as (points, cells, outputs).

        Point i is at `fractions[i]` of the line from `background[background_indices[i]]` to `rows[row_indices[i]]`.
        """


class _Points(NamedTuple):
    """Points at `fractions` of the lines from the background rows `draws`.

    The estimate is their sum by `weights`. Its variance is the sum, by `variance_weights`, of the squared difference
    of each point from the previous one.
    """

    draws: Ints
    fractions: Floats
    weights: Floats
    variance_weights: Floats


class GradientSampler:
    """Estimates the path integrals of `provider`, whose outputs for the background are `background_outputs`."""

    def __init__(self, paths: Paths, provider: GradientProvider, background_outputs: Floats) -> None:
        self.weights = paths.background.weights / paths.background.weights.sum()
        self._paths = paths
        self._provider = provider
        self._output_count = background_outputs.shape[1]
        self._draws_by_output = np.argsort(background_outputs[:, 0], kind="stable")
        self._batch_limit = BatchLimit(provider.batch_size)

    def sample_moments(self, rows: Table, max_points: int, generators: list[Generator]) -> tuple[Floats, int]:
        """Return the moments, as (3, rows, players, outputs), and the number of points per row.

        The moments are each value's estimate, its variance, and its covariance with the sum over the players.
        """
        row_points = [self._sample_points(max_points, rng) for rng in generators]
        points = _Points(*map(np.concatenate, zip(*row_points)))
        points_per_row = len(row_points[0].draws)
        moments = self._accumulate_moments(rows, points, points_per_row)
        if not np.isfinite(moments).all():
            raise WhysoError("The gradient is NaN or infinite somewhere between the background and the row.")
        moments[1:] *= compute_small_sample_factor(points_per_row // 2)
        return moments, points_per_row

    def _sample_points(self, max_points: int, rng: Generator) -> _Points:
        draw_count = len(self.weights)
        interval_count = max_points // (2 * draw_count)
        if not interval_count:
            return self._subsample_draws(min(max_points, draw_count), rng)
        points_per_draw = 2 * interval_count
        positions = np.sort(rng.random((draw_count, interval_count, 2)), axis=2) + np.arange(interval_count)[:, None]
        draws = np.repeat(np.arange(draw_count), points_per_draw)
        weights = np.repeat(self.weights / points_per_draw, points_per_draw)
        # This factor is exact for a jump of the gradient at a random position, and slightly high for a smooth change.
        variance_weights = weights**2 * interval_count / (3 * interval_count - 2)
        variance_weights[::points_per_draw] = 0
        return _Points(draws, positions.ravel() / interval_count, weights, variance_weights)

    def _subsample_draws(self, point_count: int, rng: Generator) -> _Points:
        """Return one point on each of a systematic sample of the background rows, sorted by their outputs."""
        quantiles = (np.arange(point_count) + rng.random()) / point_count
        ranks = np.searchsorted(np.cumsum(self.weights[self._draws_by_output]), quantiles)
        draws = self._draws_by_output.take(ranks, mode="clip")
        fractions = (rng.permutation(point_count) + rng.random(point_count)) / point_count
        variance_weights = (np.arange(point_count) > 0) / (2 * point_count * (point_count - 1))
        return _Points(draws, fractions, np.full(point_count, 1 / point_count), variance_weights)

    def _accumulate_moments(self, rows: Table, points: _Points, points_per_row: int) -> Floats:
        backend = self._provider.backend
        point_to_row = np.arange(len(points.draws)) // points_per_row
        stacked_weights = backend.upload(np.stack([points.weights, points.variance_weights]))
        previous_sample = 0.0

        def compute_samples(batch: slice) -> tuple[BackendArray, BackendArray]:
            """Return each point's sample, and its difference from the previous one, as (outputs, points, players)."""
            background, background_indices = self._paths.background.fetch_rows(points.draws[batch])
            cell_samples = self._provider.compute_contributions(
                rows, point_to_row[batch], background, background_indices, points.fractions[batch]
            )
            samples = self._paths.sum_by_player(cell_samples)
            samples = backend.cast(backend.xp.moveaxis(samples, 2, 0), samples.dtype)
            differences = backend.xp.empty_like(samples)
            backend.xp.subtract(samples[:, 1:], samples[:, :-1], out=differences[:, 1:])
            differences[:, 0] = samples[:, 0] - previous_sample
            return samples, differences

        moments = backend.zeros((3, len(rows), self._paths.player_count, self._output_count))
        for batch, (samples, differences) in self._batch_limit.run_batches(compute_samples, len(points.draws)):
            previous_sample = samples[:, -1]
            weights, variance_weights = backend.cast(stacked_weights[:, batch], differences.dtype)
            covariance_weights = (differences.sum(2) * variance_weights)[:, None]
            for row in range(point_to_row[batch.start], point_to_row[batch.stop - 1] + 1):
                row_offset = row * points_per_row - batch.start
                span = slice(max(0, row_offset), row_offset + points_per_row)
                moments[0, row] += (weights[None, span] @ samples[:, span])[:, 0].T
                moments[1, row] += (variance_weights[None, span] @ differences[:, span] ** 2)[:, 0].T
                moments[2, row] += (covariance_weights[:, :, span] @ differences[:, span])[:, 0].T
        return backend.download(moments)
