"""Answers `cost`: upper bounds on what `attribute` would ask of the model."""

from typing import NamedTuple

import numpy as np

from whyso.core.errors import WhysoError
from whyso.data.batches import to_native
from whyso.dispatch.attribution import ENGINES
from whyso.dispatch.budgets import plan_criteria, should_screen_players
from whyso.dispatch.context import Context
from whyso.dispatch.engines.agnostic import AgnosticEngine, resolve_auto_method
from whyso.dispatch.engines.protocol import select_engine
from whyso.dispatch.inputs import ItemInput, is_table, prepare_input, split_prompt
from whyso.dispatch.methods import AttributionRequest, resolve_estimator
from whyso.estimators.estimate import Routes, StoppingCriteria
from whyso.games.evaluator import Calls, Evaluator
from whyso.models.predictor import Predictor

_MAX_CACHED_COALITIONS = 1 << 16
_MAX_EXPONENT = 62  # far above any budget, and keeps 2 ** player_count small


class Cost(NamedTuple):
    """Upper bounds on the work of one `attribute` call.

    Attributes
    ----------
    calls : int
        Model inputs. For a server, each is one request.
    tokens : int or None
        Tokens of all prompts and answers, for a language model.
    """

    calls: int
    tokens: int | None


def compute_cost(context: Context, x: object, request: AttributionRequest) -> Cost:
    """Return the bounds for one text, conversation or document, without calling the model."""
    from whyso.agnostic.explain import build_routes
    from whyso.estimators.screening import compute_screening_budget

    if is_table(context, x):
        raise WhysoError("cost is for one text, conversation or document. For a table, budget= bounds each row.")
    context, data = prepare_input(context, x)
    assert isinstance(data, ItemInput)
    if not isinstance(select_engine(ENGINES, context, data, request), AgnosticEngine):
        raise WhysoError(f"cost is for methods that mask the input; got method={request.method_name!r}.")

    criteria = plan_criteria(context, data, request)
    prompt, answer = split_prompt(context, data.item)
    masked = data.masker.split(prompt).select_leaves()
    players, part_to_player = context.resolver.group_players(masked.players)
    game = Calls(Predictor(len), masked.regroup_players(players, part_to_player))  # never evaluated
    request = request._replace(criteria=criteria)
    uses_screening = should_screen_players(context, data, request, game.player_count)
    request = resolve_auto_method(context, data, request, game.masked.players)
    find_routes, _ = resolve_estimator(request)
    routes = build_routes(find_routes, game, criteria)
    if uses_screening:  # a subgame's default budget is at most that of the whole game
        call_count = compute_screening_budget(game.player_count) + criteria.compute_budget(routes, game) + game.overhead
    else:
        call_count = _count_max_inputs(routes, game, criteria)

    scorer = context.model.scorer
    if scorer is None:
        return Cost(call_count, None)
    # A placeholder may be longer than its span, so the empty coalition may give the longest prompt.
    extreme_coalitions = np.repeat([[True], [False]], len(masked.players), axis=1)
    prompts = to_native(masked.render(extreme_coalitions, np.zeros(2, np.intp)))
    generation_count = 0 if context.model.is_server else 1  # a local model may first generate its answer
    return Cost(call_count, (call_count + generation_count) * scorer.count_tokens(prompts, answer))


def _count_max_inputs(routes: Routes, game: Evaluator, criteria: StoppingCriteria) -> int:
    """Return an upper bound on the model inputs of an estimate, with the full and the empty coalition."""
    budget = criteria.compute_budget(routes, game)
    if routes.sample is None or routes.exact_cost <= criteria.plan_rounds(routes, game, budget).enumeration_limit:
        return int(routes.exact_cost * game.inputs_per_value + game.overhead)
    input_count = budget * game.inputs_per_value + game.overhead
    coalition_count = 2 ** min(game.player_count, _MAX_EXPONENT) * len(game.weights)
    if coalition_count <= _MAX_CACHED_COALITIONS:
        input_count = min(input_count, coalition_count)
    return int(input_count)
