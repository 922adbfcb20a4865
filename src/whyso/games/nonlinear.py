"""Evaluators for attributions of a nonlinear function of a model's outputs."""

import numpy as np

from whyso.core.arrays import Bools, Floats, Ints
from whyso.core.forks import unlocked_cached_property
from whyso.games.evaluator import BATCH_INPUTS, Evaluator, Transform, TransformedEvaluator

_QUADRATURE_POINT_COUNT = 4
_FINITE_DIFFERENCE_STEP = 1e-5


class NonlinearResidualEvaluator(TransformedEvaluator):
    """The transformed outputs minus their linear approximation, `slopes[draw] @ (outputs - full outputs)`.

    If the attributions of the raw outputs are known exactly, only this small residual needs sampling.
    """

    @unlocked_cached_property
    def slopes(self) -> Floats:
        """Return the mean Jacobian from the empty to the full coalition, as (draws, transformed outputs, outputs)."""
        full_value, empty_values = self.inner.end_values
        transformed_count = len(self.transform(full_value[None])[0])
        slopes = np.zeros((len(empty_values), transformed_count, len(full_value)))
        perturbations = _FINITE_DIFFERENCE_STEP * np.eye(len(full_value))
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINT_COUNT)
        for fraction, weight in zip((nodes + 1) / 2, weights / 2):  # rescaled from (-1, 1) to (0, 1)
            outputs = empty_values + fraction * (full_value - empty_values)
            for output_index, perturbation in enumerate(perturbations):
                difference = self.transform(outputs + perturbation) - self.transform(outputs)
                slopes[:, :, output_index] += weight * difference / _FINITE_DIFFERENCE_STEP
        return slopes

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        return self.transform(self.inner.full_value[None])[0], self._compute_residuals(
            self.inner.empty_values, self.slopes
        )

    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the nonlinear residual of each coalition in its draw."""
        outputs = self.inner.evaluate_batch(coalitions, draws)
        return self._compute_residuals(outputs, self.slopes.take(draws, axis=0))

    def _compute_residuals(self, outputs: Floats, slopes: Floats) -> Floats:
        transformed_outputs = self.transform(outputs)
        linear_part = np.einsum("itk,ik->it", slopes, outputs - self.inner.full_value)
        return np.asarray(transformed_outputs - linear_part)


class LinkedEvaluator(Evaluator):
    """Applies `link` to the mean over the draws of `inner`. That is not a mean of games, so it has a single draw."""

    def __init__(self, inner: Evaluator, link: Transform) -> None:
        live = np.asarray(inner.live.any(0))[None]
        super().__init__(inner.masked, np.ones(1), live, BATCH_INPUTS, inputs_per_value=len(inner.weights))
        self.inner = inner
        self.link = link

    def _compute_end_values(self) -> tuple[Floats, Floats]:
        return self.link(self.inner.full_value), self.link(self.inner.base_value[None])

    def evaluate_batch(self, coalitions: Bools, draws: Ints) -> Floats:
        """Return the link of each coalition's mean value."""
        return self.link(self.inner(coalitions))
