"""Scores the parts of an input for `Search(order="scores")`. A higher score means a more important part."""

import numpy as np
from numpy.random import Generator

from whyso.core.arrays import Bools, Floats
from whyso.core.errors import WhysoError
from whyso.estimators.estimate import Estimator, StoppingCriteria, run_estimator
from whyso.games.evaluator import Calls
from whyso.games.game import Game
from whyso.games.players import Players
from whyso.models.predictor import Predictor
from whyso.search.space import Space
from whyso.search.strategy import Search

_MAX_BUDGET = 1 << 62


def estimate_scores(method: Estimator, space: Space, players: Players, strategy: Search, rng: Generator) -> Floats:
    """Return the attributions of the search's score by `method`, from `strategy.samples` masks or its minimum."""

    def score_coalitions(coalitions: Bools) -> Floats:
        if space.selects_removals:
            selections = space.add_dependencies(~coalitions)
        else:
            selections = space.drop_unsupported(coalitions)
        return space.evaluate_selections(space.selectable & selections)[1]

    game = Game(score_coalitions, players)
    calls = Calls(Predictor(game), game.split())
    routes = method.create_routes(calls, method.indices[0])
    if routes.sample is None:
        strategy.reject_samples(f"scorer={strategy.scorer!r}, which is exact")
    min_budget = int(min(routes.min_cost, _MAX_BUDGET)) + calls.overhead
    values = run_estimator(routes, calls, StoppingCriteria(max(strategy.samples, min_budget)), rng).values[:, 0]
    # A contrast's score rises when an important part is absent.
    return -values if space.selects_removals else values


def parse_scores(scorer: object, player_count: int) -> Floats:
    """Return the caller's `scorer` as one finite number per player."""
    try:
        scores = np.ravel(np.asarray(scorer, np.float64))
    except (TypeError, ValueError):
        raise WhysoError(
            f"The scores in scorer= must be an Attribution or {player_count} numbers, one per player; "
            f"got a {type(scorer).__name__}."
        ) from None
    if len(scores) != player_count or not np.isfinite(scores).all():
        raise WhysoError(f"The scores in scorer= must be {player_count} finite numbers, one per player; got {scores}.")
    return scores
