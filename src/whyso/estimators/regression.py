"""Estimators that fit a linear model to the values of random coalitions."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import linalg

from whyso.core.arrays import Floats, Ints
from whyso.core.backends import BackendArray, get_backend, to_host
from whyso.estimators.coalitions import (
    CoalitionPairs,
    Design,
    Fit,
    append_complements,
    compute_odd_part,
    compute_size_features,
    sample_leverage_pairs,
    sample_uniform_pairs,
)

_MAX_SIZE_FEATURES = 4
_PLAYERS_PER_SIZE_FEATURE = 4
_SPARE_PAIRS_PER_SIZE_FEATURE = 16
_RANK_TOLERANCE = 1e-6
_LEVERAGE_EXPONENT = 1.5  # between MacKinnon and White's HC2 and HC3


class LeastSquares:
    """A weighted regression, factorized before its targets are known. Raises `LinAlgError` if it is rank-deficient.

    `unsampled_fractions` are the finite population correction of each row: a fully sampled stratum has no error.
    """

    def __init__(self, features: Floats, weights: Floats, unsampled_fractions: Floats, solver: str) -> None:
        self.row_scales = np.sqrt(weights / weights.mean())[:, None]
        self.scaled_features = features * self.row_scales
        if solver == "qr":
            orthogonal, triangular = linalg.qr(self.scaled_features, mode="economic", check_finite=False)
        else:
            triangular = linalg.cholesky(self.scaled_features.T @ self.scaled_features, check_finite=False)
        pivots = np.abs(triangular.diagonal())
        if pivots.min() < _RANK_TOLERANCE * pivots.max():
            raise linalg.LinAlgError
        inverse = linalg.lapack.dtrtri(triangular)[0]
        self.influence = inverse @ orthogonal.T if solver == "qr" else (inverse @ inverse.T) @ self.scaled_features.T
        leverage = np.einsum("ij,ji->i", self.scaled_features, self.influence)
        # A fit shrinks the residual of a row with high leverage, which this corrects.
        shrinkage = np.maximum(1 - leverage, 1e-9) ** _LEVERAGE_EXPONENT
        self.residual_weights = (unsampled_fractions / shrinkage)[:, None]

    def solve(self, targets: BackendArray) -> tuple[BackendArray, BackendArray]:
        """Return the coefficients and their heteroskedasticity-consistent variances, as (features, columns)."""
        upload = get_backend(targets).upload
        influence = upload(self.influence)
        scaled_targets = targets * upload(self.row_scales)
        coefficients = influence @ scaled_targets
        residuals = scaled_targets - upload(self.scaled_features) @ coefficients
        return coefficients, influence**2 @ (residuals**2 * upload(self.residual_weights))


def compute_min_regression_budget(player_counts: Ints) -> Ints:
    """Return the smallest number of coalitions for a regression on each number of players."""
    return 3 * player_counts + 16


def sample_full_rank_pairs(
    sample_pairs: Callable[[], CoalitionPairs], prepare_fit: Callable[[CoalitionPairs], Fit]
) -> tuple[CoalitionPairs, Fit]:
    """Resample until the pairs determine the fit. Rejected samples cost no model calls."""
    while True:
        pairs = sample_pairs()
        try:
            return pairs, prepare_fit(pairs)
        except linalg.LinAlgError:
            continue


def prepare_constrained_fit(solver: str, pairs: CoalitionPairs) -> Fit:
    """Return the fit of Kernel SHAP (Lundberg and Lee, 2017) on `pairs`, whose values sum to the known total."""
    pair_count, player_count = pairs.coalitions.shape
    size_fractions = pairs.coalitions.mean(1, keepdims=True)
    size_feature_count = min(
        _MAX_SIZE_FEATURES,
        (player_count - 1) // _PLAYERS_PER_SIZE_FEATURE,
        (pair_count - player_count) // _SPARE_PAIRS_PER_SIZE_FEATURE,
    )
    size_features = compute_size_features(pairs.coalitions, size_feature_count)
    features = np.zeros((pair_count + 1, player_count + size_features.shape[1]))
    features[:-1, :player_count] = pairs.coalitions - size_fractions
    features[:-1, player_count:] = size_features
    # Centered rows do not determine the sum of the coefficients, so one more row sets it to zero.
    features[-1, :player_count] = player_count**-0.5
    weights = np.append(pairs.weights, pairs.weights.mean())
    regression = LeastSquares(features, weights, np.append(pairs.unsampled_fractions, 0), solver)

    def fit(values: BackendArray) -> tuple[BackendArray, BackendArray]:
        backend = get_backend(values)
        odd_values, total = compute_odd_part(values)
        centered_values = odd_values - backend.upload(size_fractions - 0.5) * total
        coefficients, variances = regression.solve(backend.xp.vstack([centered_values, 0 * total]))
        deviations = coefficients[:player_count]
        return deviations - deviations.mean(0) + total / player_count, variances[:player_count]

    return fit


def _prepare_unconstrained_fit(solver: str, end_weight: float, pairs: CoalitionPairs) -> Fit:
    """Return a fit in which the pair of the full and the empty coalition is one more row, with `end_weight`."""
    features = np.vstack([pairs.coalitions - 0.5, np.full(pairs.coalitions.shape[1], 0.5)])
    weights = np.append(pairs.weights, end_weight)
    regression = LeastSquares(features, weights, np.append(pairs.unsampled_fractions, 0), solver)

    def fit(values: BackendArray) -> tuple[Floats, Floats]:
        # On the host, because the design serves one draw and is larger than its values.
        odd_values, total = compute_odd_part(to_host(values))
        return regression.solve(np.vstack([odd_values, total / 2]))

    return fit


def create_kernel_design(solver: str, player_count: int, budget: int, rng: Generator) -> Design:
    """Return a design for Shapley values."""
    sample_pairs = partial(sample_leverage_pairs, player_count, budget // 2, rng)
    pairs, fit = sample_full_rank_pairs(sample_pairs, partial(prepare_constrained_fit, solver))
    return Design(append_complements(pairs.coalitions), fit)


def create_banzhaf_design(solver: str, player_count: int, budget: int, rng: Generator) -> Design:
    """Return a design for Banzhaf values, the slopes of the unweighted fit (Hammer and Holzman, 1992)."""
    sample_pairs = partial(sample_uniform_pairs, player_count, budget // 2, rng)
    pairs, fit = sample_full_rank_pairs(sample_pairs, partial(_prepare_unconstrained_fit, solver, 0.0))
    return Design(append_complements(pairs.coalitions), fit)


def create_lime_design(solver: str, player_count: int, budget: int, rng: Generator) -> Design:
    """Return a design with the Shapley kernel, in which the empty and the full coalition have the weight of size 1."""
    end_weight = 1 / max(player_count * (player_count - 1), 1)
    sample_pairs = partial(sample_leverage_pairs, player_count, budget // 2, rng)
    pairs, fit = sample_full_rank_pairs(sample_pairs, partial(_prepare_unconstrained_fit, solver, end_weight))
    return Design(append_complements(pairs.coalitions), fit)
