"""The variance that a masker's random draws add to a game's values, by the method of random groups (Wolter, 2007).

The draws are split into independent groups. For each group the game gets one more copy of its outputs, in which that
group has slightly more weight. Any estimator then returns the values of every group, with no further model calls.
"""

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.games.evaluator import Evaluator

MAX_GROUPS = 8
_WEIGHT_SHIFT = (
    1e-3  # the fraction of the weight that a copy shifts to its group; small, so that a link is linear over it
)


class ReplicatedEvaluator(Evaluator):
    """The outputs of `inner`, followed by a copy for each group. Draws with the same unit are not independent."""

    def __init__(self, inner: Evaluator, draw_units: Ints) -> None:
        super().__init__(inner.masked, inner.weights, inner.live, inner.batch_size)
        self.inner = inner
        self.group_count = min(MAX_GROUPS, int(draw_units.max()) + 1)
        is_member = draw_units[:, None] % self.group_count == np.arange(self.group_count)
        self._group_weights = self.weights @ is_member
        shifts = _WEIGHT_SHIFT * (is_member / self._group_weights - 1)
        self._scales = 1 + np.pad(shifts, ((0, 0), (1, 0)))

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        full_value = np.tile(self.inner.full_value, 1 + self.group_count)
        return full_value, self._replicate_values(self.inner.empty_values, np.arange(len(self.weights)))

    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the value of each coalition in its draw, followed by its replicates."""
        return self._replicate_values(self.inner.evaluate_batch(coalitions, draws), draws)

    def _replicate_values(self, values: Floats, draws: Ints) -> Floats:
        # The full coalition has one value in all draws, so only the difference from it is scaled.
        differences = values - self.inner.full_value
        replicates = self._scales.take(draws, axis=0)[:, :, None] * differences[:, None]
        replicates += self.inner.full_value
        replicates[:, 0] = values
        return np.reshape(replicates, (len(values), -1))

    def select_outputs(self, array: Floats) -> Floats:
        """Return the part of the last axis that belongs to the original outputs."""
        return array[..., : array.shape[-1] // (1 + self.group_count)]

    def compute_variance(self, values: Floats) -> Floats:
        """Return the variance over the draws, as (players, outputs), from the values of the replicated game."""
        replicates = values.reshape(len(values), 1 + self.group_count, self.inner.output_count)
        deviations = (replicates[:, 1:] - replicates[:, :1]) / _WEIGHT_SHIFT
        weighted_squares = np.einsum("g,pgk->pk", self._group_weights**2, deviations**2)
        return np.asarray(weighted_squares * self.group_count / max(1, self.group_count - 1))
