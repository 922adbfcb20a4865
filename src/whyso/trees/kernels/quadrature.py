"""The Gauss-Legendre rules with which `path.py` integrates over the probability that a player is present."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Floats, Ints
from whyso.trees.kernels.forest import Forest

POINT_LANES = 8  # points are processed in vectors of this width
POINT_PADDING = POINT_LANES - 1


class Quadrature(NamedTuple):
    """A tree with at most D players on a path uses `point_counts[D]` points and weights, from `offsets[D]` on."""

    point_counts: Ints
    offsets: Ints
    points: Floats
    weights: Floats


@lru_cache(maxsize=256)
def compute_gauss_legendre(point_count: int) -> Floats:
    """Return a row of points in (0, 1) and a row of weights, both padded with zeros to whole vectors."""
    points, weights = np.polynomial.legendre.leggauss(point_count)
    return np.pad([(points + 1) / 2, weights / 2], ((0, 0), (0, -point_count % POINT_LANES)))


def build_quadrature(forest: Forest, index: str) -> Quadrature:
    """Return the rules that are exact for the trees of `forest`. `index` is "shapley" or "banzhaf"."""
    player_counts = np.arange(forest.max_player_count + 1)
    point_counts = np.ones_like(player_counts) if index == "banzhaf" else np.maximum((player_counts + 1) // 2, 1)
    used_counts = np.flatnonzero(np.bincount(point_counts[forest.steps["max_player_count"]]))
    rules = [compute_gauss_legendre(int(point_count)) for point_count in used_counts]
    rule_offsets = np.zeros(point_counts.max() + 1, np.int64)
    rule_offsets[used_counts[1:]] = np.cumsum([rule.shape[1] for rule in rules[:-1]])
    points, weights = np.hstack(rules)
    points = np.where(weights > 0, points, 0.5)  # padding must not cause a division by zero
    return Quadrature(point_counts, rule_offsets[point_counts], points, weights)
