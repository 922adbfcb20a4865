"""Shapley values of a Gaussian process that is fitted to the odd part of the game.

With coalitions as vectors of -1 and 1, and u = sum(a_i x_i x'_i), the kernel is `sinh(u) - u`, which contains every odd
interaction, plus multiples of u and of a kernel on the coalitions' sizes. The interaction scale a_i of each player
follows from a linear fit, or is learned from the marginal likelihood. `exp(u)` is a product over players, so the
Shapley values of the posterior mean are a one-dimensional integral.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import optimize

from whyso.core.arrays import Floats
from whyso.core.backends import HOST, Backend, BackendArray, get_backend, to_host
from whyso.estimators.coalitions import (
    CoalitionPairs,
    Design,
    append_complements,
    compute_odd_part,
    compute_size_features,
    optimize_pairs,
    sample_leverage_pairs,
)
from whyso.estimators.estimate import TINY
from whyso.estimators.regression import prepare_constrained_fit, sample_full_rank_pairs

MAX_PROCESS_PAIRS = 2500  # the time of one fit grows with their cube
_MAX_TUNING_PAIRS = 700
_MAX_TUNING_STEPS = 20
_MIN_DEVICE_PAIRS = 200  # a smaller kernel matrix is factorized faster on the host
_MAX_OPTIMIZED_PAIRS_PER_PLAYER = 10
_SIZE_FEATURE_COUNT = 8
_MAX_QUADRATURE_POINTS = 8

# The log parameters are the interaction scales, followed by the linear, size and noise weights.
# The linear part is almost unpenalized, because its bias would not average out over draws.
_INITIAL_LOG_WEIGHTS = [4.0, -2.0, -5.0]
_LOG_WEIGHT_BOUNDS = [(1, 10), (-10, 5), (-12, 2)]
_LOG_SCALE_BOUNDS = (-12, 1)
_WEIGHT_COUNT = len(_INITIAL_LOG_WEIGHTS)
_PRIOR_SCALE_SUM = 2
_MAX_SCALE_SUM = 30
_INFEASIBLE_LOSS = 1e9
_PROPORTION_PENALTY = 3.0  # keeps the interaction scales near their initial proportions


class Hyperparameters(NamedTuple):
    """The parameters of the kernel. Weights are relative to its interaction part.

    `importances` sum to 1, and are each player's fraction of the linear part.
    """

    interaction_scales: Floats
    importances: Floats
    linear_weight: float
    size_weight: float
    noise_variance: float

    @classmethod
    def from_logs(cls, log_parameters: Floats, importances: Floats) -> "Hyperparameters":
        """Unpack the optimizer's vector."""
        return cls(np.exp(log_parameters[:-_WEIGHT_COUNT]), importances, *np.exp(log_parameters[-_WEIGHT_COUNT:]))

    @property
    def normalizer(self) -> float:
        """The value of `sinh(u) - u` on the diagonal."""
        scale_sum = self.interaction_scales.sum()
        return float(np.sinh(scale_sum) - scale_sum)


class Posterior:
    """The posterior mean's Shapley values, as a linear map of the odd part at `signs`.

    The first row of `signs` is the full coalition. `unsampled_fractions` belong to the other rows.
    """

    def __init__(self, kernel: Hyperparameters, signs: Floats, unsampled_fractions: Floats, backend: Backend) -> None:
        size_features = backend.upload(_compute_scaled_size_features(signs))
        covariance, _ = _compute_covariance(kernel, backend.upload(signs), size_features)
        self.whitener = backend.invert_cholesky_factor(covariance)
        kernel_values = backend.upload(_compute_kernel_shapley_values(kernel, signs))
        influence = backend.download(self.whitener.T @ (self.whitener @ kernel_values)).T
        # The additivity residual is distributed by importance.
        self.importances = kernel.importances[:, None]
        self.influence = influence - self.importances * influence.sum(0)
        inverse_diagonal = backend.download(backend.xp.einsum("ij,ij->j", self.whitener, self.whitener))
        self.residual_weights = (unsampled_fractions / inverse_diagonal[1:] ** 2)[:, None]

    def compute_values(self, odd_values: BackendArray, total: BackendArray) -> tuple[BackendArray, BackendArray]:
        """Return the Shapley values, and their jackknife variances.

        Leaving out a coalition changes the values by its influence times its held-out residual.
        """
        upload = get_backend(odd_values).upload
        whitener = upload(self.whitener) if isinstance(self.whitener, np.ndarray) else self.whitener
        influence = upload(self.influence)
        dual_coefficients = whitener.T @ (whitener @ odd_values)
        squared_residuals = dual_coefficients[1:] ** 2 * upload(self.residual_weights)
        jackknife_variance = influence[:, 1:] ** 2 @ squared_residuals
        return influence @ odd_values + upload(self.importances) * total, jackknife_variance


def create_process_design(tune: bool, player_count: int, budget: int, rng: Generator) -> Design:
    """Sample paired coalitions for a process whose kernel is adapted to their values."""

    def sample_pairs() -> CoalitionPairs:
        pairs = sample_leverage_pairs(player_count, budget // 2, rng)
        is_small = budget <= 2 * _MAX_OPTIMIZED_PAIRS_PER_PLAYER * player_count
        return optimize_pairs(pairs, rng) if tune and is_small else pairs

    pairs, linear_fit = sample_full_rank_pairs(sample_pairs, partial(prepare_constrained_fit, "normal"))
    order = rng.permutation(len(pairs.coalitions))  # so that the first pairs are a random sample for tuning

    def fit(values: BackendArray) -> tuple[Floats, Floats]:
        backend = get_backend(values) if len(order) >= _MIN_DEVICE_PAIRS else HOST
        values = to_host(values)
        linear_values, linear_variance = linear_fit(values)
        if is_linear(linear_values, linear_variance).all():
            return linear_values, linear_variance
        odd_values, total = compute_odd_part(values)
        signs = np.vstack([np.ones(player_count), 2.0 * pairs.coalitions[order] - 1])
        targets = np.vstack([total / 2, odd_values[order]])
        magnitudes = np.sqrt((linear_values**2 + linear_variance).sum(1))
        importances = (magnitudes + 0.05 * magnitudes.mean()) / (1.05 * magnitudes.sum())  # smoothed, so none is 0
        if tune:
            kernel = _tune_kernel(importances, signs[:_MAX_TUNING_PAIRS], targets[:_MAX_TUNING_PAIRS], backend)
        else:
            kernel = create_initial_kernel(importances)
        posterior = Posterior(kernel, signs, pairs.unsampled_fractions[order], backend)
        estimates, jackknife_variance = posterior.compute_values(backend.upload(targets), backend.upload(total))
        return to_host(estimates), calibrate_variance(to_host(jackknife_variance), linear_variance)

    return Design(append_complements(pairs.coalitions), fit)


def create_initial_kernel(importances: Floats) -> Hyperparameters:
    """Return the untuned hyperparameters, whose interaction scales are proportional to `importances`."""
    return Hyperparameters.from_logs(_create_initial_logs(importances), importances)


def is_linear(values: BackendArray, variance: BackendArray) -> BackendArray:
    """Return, for each column of a linear fit, whether its residuals are only rounding errors."""
    return variance.sum(0) <= 1e-20 * (values**2 + variance).sum(0)


def calibrate_variance(jackknife_variance: BackendArray, linear_variance: BackendArray) -> BackendArray:
    """Shrink the jackknife variance, which counts a joint error once per coalition (Efron and Stein, 1981).

    The excess grows with the gain of the process over a linear fit. The factor is calibrated on the benchmark's games.
    """
    factor = 0.4 + 0.7 * jackknife_variance.sum(0) / (linear_variance.sum(0) + TINY)
    return jackknife_variance * factor.clip(max=1)


def _create_initial_logs(importances: Floats) -> Floats:
    return np.append(np.log(_PRIOR_SCALE_SUM * importances), _INITIAL_LOG_WEIGHTS)


def _compute_scaled_size_features(signs: Floats) -> Floats:
    return compute_size_features(signs > 0, _SIZE_FEATURE_COUNT) / np.arange(1, _SIZE_FEATURE_COUNT + 1)


def _compute_covariance(
    kernel: Hyperparameters, signs: BackendArray, size_features: BackendArray
) -> tuple[BackendArray, BackendArray]:
    """Return the kernel matrix, and sinh(u)."""
    backend = get_backend(signs)
    xp = backend.xp
    normalizer = kernel.normalizer
    linear_weights = kernel.linear_weight * kernel.importances * normalizer - kernel.interaction_scales
    scales, linear_weights = backend.upload(np.stack([kernel.interaction_scales, linear_weights]))
    sinh_u = (signs * scales) @ signs.T
    xp.sinh(sinh_u, out=sinh_u)
    weighted_features = xp.hstack([signs * linear_weights, size_features * (kernel.size_weight * normalizer)])
    covariance = weighted_features @ xp.hstack([signs, size_features]).T
    covariance += sinh_u
    covariance *= 1 / normalizer
    covariance.reshape(-1)[:: len(signs) + 1] += kernel.noise_variance  # the diagonal
    return covariance, sinh_u


def _compute_kernel_shapley_values(kernel: Hyperparameters, signs: Floats) -> Floats:
    """Return the Shapley values of the kernel centered on each coalition, as (coalitions, players)."""
    nodes, weights = np.polynomial.legendre.leggauss(min(signs.shape[1] // 2 + 1, _MAX_QUADRATURE_POINTS))
    even_terms = np.cosh(kernel.interaction_scales)
    odd_terms = signs * np.sinh(kernel.interaction_scales)
    integral = np.zeros_like(signs)
    for node, weight in zip(nodes, weights):
        factors = even_terms + node * odd_terms
        integral += weight * factors.prod(1, keepdims=True) / factors
    interaction_part = (odd_terms * integral - 2 * signs * kernel.interaction_scales) / kernel.normalizer
    linear_part = 2 * signs * kernel.linear_weight * kernel.importances
    return np.asarray(interaction_part + linear_part)


def _tune_kernel(importances: Floats, signs: Floats, targets: Floats, backend: Backend) -> Hyperparameters:
    """Return the hyperparameters that maximize the marginal likelihood of `targets`, under a weak prior."""
    initial_logs = _create_initial_logs(importances)
    compute_likelihood_loss = partial(
        _compute_likelihood_loss,
        signs=backend.upload(signs),
        size_features=backend.upload(_compute_scaled_size_features(signs)),
        targets=backend.upload(targets[:, np.abs(targets).max(0) > 0]),
    )

    def compute_loss(log_parameters: Floats) -> tuple[float, Floats]:
        kernel = Hyperparameters.from_logs(log_parameters, importances)
        scale_sum = kernel.interaction_scales.sum()
        if scale_sum > _MAX_SCALE_SUM:
            return _INFEASIBLE_LOSS, np.zeros_like(log_parameters)
        loss, gradient = compute_likelihood_loss(kernel)
        deviations = log_parameters[:-_WEIGHT_COUNT] - initial_logs[:-_WEIGHT_COUNT]
        deviations -= deviations.mean()
        log_excess = np.log(scale_sum / _PRIOR_SCALE_SUM)
        excess_gradient = log_excess * kernel.interaction_scales / scale_sum
        gradient[:-_WEIGHT_COUNT] += 2 * _PROPORTION_PENALTY * deviations + excess_gradient
        return loss + _PROPORTION_PENALTY * deviations @ deviations + log_excess**2 / 2, gradient

    bounds = [_LOG_SCALE_BOUNDS] * signs.shape[1] + _LOG_WEIGHT_BOUNDS
    options = {"maxfun": _MAX_TUNING_STEPS, "maxiter": _MAX_TUNING_STEPS}
    solution = optimize.minimize(
        compute_loss, initial_logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return Hyperparameters.from_logs(solution.x, importances)


def _compute_likelihood_loss(
    kernel: Hyperparameters, signs: BackendArray, size_features: BackendArray, targets: BackendArray
) -> tuple[float, Floats]:
    """Return the negative log marginal likelihood, and its gradient with respect to the log parameters."""
    backend = get_backend(signs)
    xp = backend.xp
    pair_count, output_count = targets.shape
    covariance, sinh_u = _compute_covariance(kernel, signs, size_features)
    whitener = backend.invert_cholesky_factor(covariance)
    inverse = whitener.T @ whitener
    dual_coefficients = inverse @ targets
    squared_norms = (targets * dual_coefficients).sum(0)
    scaled_coefficients = dual_coefficients * (pair_count / output_count / squared_norms)
    covariance_gradient = (inverse - scaled_coefficients @ dual_coefficients.T) / 2

    # Each `*_term` is the inner product of `covariance_gradient` with a part of the kernel. One transfer returns all.
    scalars = [
        pair_count * xp.log(squared_norms).mean() / 2 - xp.log(whitener.diagonal()).sum(),
        covariance_gradient.reshape(-1) @ sinh_u.reshape(-1),
        _compute_quadratic_forms(covariance_gradient, size_features).sum(),
        covariance_gradient.trace(),
    ]
    vectors = [
        _compute_quadratic_forms(covariance_gradient, signs),
        _compute_quadratic_forms(covariance_gradient * xp.sqrt(1 + sinh_u**2), signs),
    ]
    reductions = backend.download(xp.hstack([*scalars, *vectors]))
    loss, sinh_term, size_term, noise_term = reductions[: len(scalars)]
    linear_terms, cosh_terms = reductions[len(scalars) :].reshape(2, -1)

    scales = kernel.interaction_scales
    interaction_term = sinh_term - linear_terms @ scales
    normalizer_gradient = -interaction_term * (np.cosh(scales.sum()) - 1) / kernel.normalizer**2
    scale_gradients = scales * ((cosh_terms - linear_terms) / kernel.normalizer + normalizer_gradient)
    weight_gradients = [
        kernel.linear_weight * linear_terms @ kernel.importances,
        kernel.size_weight * size_term,
        kernel.noise_variance * noise_term,
    ]
    return loss, np.append(scale_gradients, weight_gradients)


def _compute_quadratic_forms(matrix: BackendArray, columns: BackendArray) -> BackendArray:
    return ((matrix @ columns) * columns).sum(0)
