"""Shapley or Owen values of a large game, from the subgame of its relevant players.

Removing a player that never changes the value changes no other player's Shapley or Owen value.
"""

import numpy as np
from numpy.random import Generator

from whyso.estimators.estimate import Estimate, StoppingCriteria, run_estimator
from whyso.estimators.hierarchy import Hierarchy
from whyso.estimators.methods import Auto
from whyso.estimators.permutation_methods import Owen
from whyso.estimators.screening import TEST_COUNT, screen_players
from whyso.games.evaluator import Evaluator
from whyso.games.subgame import SubgameEvaluator

# If T tests pass, the failure rate is below 3 / T with 95% confidence. A player that changes a share q of the
# coalitions typically fails q / 8 of the tests or more. This is a calibration, not a bound for every game.
_SCREENING_RELATIVE_STDERR = 8 * 3 / TEST_COUNT / 1.96


def estimate_coarse_to_fine(game: Evaluator, index: str, rng: Generator) -> Estimate | None:
    """Return the values `index`, "shapley" or "owen", of a game with one draw, or None if many players are relevant.

    Screening may miss a player, so every variance has a lower bound for that, and the result is never exact.
    """
    hierarchy = Hierarchy.from_groups(None, game.players) if index == "owen" else None
    screening = screen_players(game, hierarchy, rng)
    if screening is None:
        return None
    values, variance = np.zeros((2, game.player_count, game.output_count))
    relevant_players = np.flatnonzero(screening.is_relevant)
    if len(relevant_players):
        subgame = SubgameEvaluator(game, relevant_players)
        estimator = Owen() if index == "owen" else Auto(uses_process=False)
        estimate = run_estimator(estimator.create_routes(subgame, index), subgame, StoppingCriteria(), rng)
        values[relevant_players] = estimate.values
        variance[relevant_players] = estimate.variance
    max_effects = np.maximum(screening.max_effects, np.abs(values).max(0))
    # An output that never changed has no scale of its own, but its values are not known to be zero either.
    max_effects[max_effects == 0] = max_effects.max() or 1
    screening_variance = (_SCREENING_RELATIVE_STDERR * max_effects) ** 2
    return Estimate(values, np.maximum(variance, screening_variance), "coarse-to-fine")
