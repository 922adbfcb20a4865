"""Values of a linear model when absent features are conditioned on present ones under a Gaussian.

The game v(S) = w E[x | x_S] is linear in the row, so the values are a fixed linear map of the centered row.
"""

import numpy as np
from scipy import linalg

from whyso.core.arrays import Floats, Ints, split_range
from whyso.core.blas import limit_blas_threads
from whyso.core.masks import enumerate_coalitions
from whyso.estimators.exact import compute_values_by_draw

MAX_ENUMERATED_PLAYERS = 14
_ESTIMATE_COUNT = 32  # independent estimates, whose spread gives the standard error
_RIDGE = 1e-9  # keeps the correlation matrix invertible if columns are equal or constant
_SOLVED_CELLS = 1 << 20  # in one batch of linear systems


@limit_blas_threads()
def compute_value_maps(
    covariance: Floats, weights: Floats, feature_players: Ints, player_count: int, permutation_count: int, seed: int
) -> Floats:
    """Return maps from centered features to values, of shape (n_estimates, n_players, n_features, n_outputs).

    With at most `MAX_ENUMERATED_PLAYERS` players there is a single map, which is exact.
    """
    deviations = np.sqrt(covariance.diagonal())
    deviations[deviations == 0] = 1
    correlation = covariance / np.outer(deviations, deviations) + _RIDGE * np.eye(len(deviations))
    scaled_weights = weights * deviations[:, None]
    if player_count <= MAX_ENUMERATED_PLAYERS:
        maps = _compute_exact_map(correlation, scaled_weights, feature_players, player_count)[None]
    else:
        maps = _estimate_maps(correlation, scaled_weights, feature_players, player_count, permutation_count, seed)
    return maps / deviations[:, None]


def _compute_exact_map(correlation: Floats, weights: Floats, feature_players: Ints, player_count: int) -> Floats:
    """Regress the output on the features of each coalition, and return the Shapley values of the coefficients."""
    feature_masks = enumerate_coalitions(player_count)[:, feature_players]
    output_covariance = correlation @ weights
    coefficients = np.empty((len(feature_masks), *weights.shape))
    for batch in split_range(len(feature_masks), 1 + _SOLVED_CELLS // correlation.size):
        is_present = feature_masks[batch, :, None]
        systems = np.where(is_present & is_present.mT, correlation, np.eye(len(correlation)))
        coefficients[batch] = np.linalg.solve(systems, is_present * output_covariance)
    values = compute_values_by_draw(coefficients.reshape(1, len(coefficients), -1), "shapley")
    return values.reshape(player_count, *weights.shape)


def _estimate_maps(
    correlation: Floats, weights: Floats, feature_players: Ints, player_count: int, permutation_count: int, seed: int
) -> Floats:
    """Return independent estimates, each of which averages random permutations and their reverses."""
    rng = np.random.default_rng(seed)
    pair_count = permutation_count // (2 * _ESTIMATE_COUNT)
    maps = np.zeros((_ESTIMATE_COUNT, player_count, *weights.shape))
    for estimate in maps:
        for _ in range(pair_count):
            ranks = rng.permutation(player_count)[feature_players]
            for order in (np.argsort(ranks, kind="stable"), np.argsort(-ranks, kind="stable")):
                contributions = _compute_marginal_contributions(order, correlation, weights)
                np.add.at(estimate, feature_players[order], contributions / (2 * pair_count))
    return maps


def _compute_marginal_contributions(order: Ints, correlation: Floats, weights: Floats) -> Floats:
    """Return the map to each feature's marginal contribution, when features are added in `order`.

    With L the Cholesky factor in that order, feature k adds the innovation (L^-1 x)_k, whose weight is (L^T w)_k.
    """
    factor = linalg.cholesky(correlation[np.ix_(order, order)], lower=True, check_finite=False)
    inverse_factor, _ = linalg.lapack.dtrtri(factor, lower=1)
    innovations = inverse_factor[:, np.argsort(order)]
    innovation_weights = factor.T @ weights[order]
    return np.asarray(innovations[:, :, None] * innovation_weights[:, None])
