"""Default budgets for models that cost money or much time, and limits on the number of players."""

from dataclasses import replace

from whyso.core.builtin_method import BuiltinMethod
from whyso.core.errors import WhysoError
from whyso.dispatch.context import Context
from whyso.dispatch.inputs import Input, ItemInput, split_prompt
from whyso.dispatch.methods import AttributionRequest
from whyso.estimators.estimate import MAX_DEFAULT_PLAYERS, StoppingCriteria
from whyso.maskers.base import ItemMasker
from whyso.maskers.json import Json
from whyso.maskers.text import TextMasker

SERVER_BUDGET = 500
# Weights times tokens, as if no input were masked. It takes one CPU core a few seconds.
_TRANSFORMER_MULTIPLICATIONS = 280e9
_METHODS_FOR_MANY_PLAYERS = ("leave-one-out", "mean-difference")
_MIN_INPUTS_PER_PLAYER = 2  # for all other built-in methods
_MAX_REGROUPED_PIECES = 100_000
_MAX_UNSCREENED_PLAYERS = 500


def plan_criteria(context: Context, data: Input, request: AttributionRequest) -> StoppingCriteria:
    """Return the request's stopping criteria with the defaults for this model and input."""
    criteria = request.criteria
    multiplication_count = None
    if isinstance(data, ItemInput):
        _require_few_players(context, data, request)
        multiplication_count = count_multiplications(context, data)

    is_slow = multiplication_count is not None or context.model.scorer is not None or criteria.deadline.is_finite
    if is_slow and _is_default_method(request):
        criteria = replace(criteria, has_fallback=True)

    if criteria.budget is not None:
        return criteria
    if context.model.is_server:
        return replace(criteria, budget=SERVER_BUDGET)
    if multiplication_count is None or criteria.precision is not None:
        return criteria
    return replace(criteria, affordable_inputs=int(_TRANSFORMER_MULTIPLICATIONS / max(multiplication_count, 1)))


def should_screen_players(context: Context, data: Input, request: AttributionRequest, player_count: int) -> bool:
    """Return whether `request`, with its planned criteria, is the default one for a large text or document."""
    if player_count <= _MAX_UNSCREENED_PLAYERS or not _is_default_method(request):
        return False
    if not isinstance(data, ItemInput) or not isinstance(data.masker, TextMasker | Json):
        return False
    criteria = request.criteria
    has_limit = criteria.budget is not None or criteria.precision is not None or criteria.deadline.is_finite
    return not has_limit and criteria.affordable_inputs is None and context.model.scorer is None


def _is_default_method(request: AttributionRequest) -> bool:
    is_auto = isinstance(request.method, str) and request.method == "auto"
    return is_auto and request.index_name == "shapley" and not request.has_pairs


def count_multiplications(context: Context, data: ItemInput) -> int | None:
    """Return the multiplications that a local transformer spends on a text, or None for any other model.

    A text that exceeds the model's context is refused here, before it is split.
    """
    model = context.model
    is_local_transformer = model.is_text_pipeline or (model.scorer is not None and not model.is_server)
    if not is_local_transformer or not isinstance(data.masker, TextMasker):
        return None
    prompt, answer = split_prompt(context, data.item)
    full_input = data.masker.build_full_input(prompt)
    if model.scorer:
        from whyso.llm.local import Transformers

        assert isinstance(model.scorer.model, Transformers)
        return model.scorer.count_tokens([full_input], answer) * model.scorer.model.count_layer_weights()
    from whyso.neural.pipelines import PipelineClassifier

    classifier = model.calling_adapter.get_predictor(probabilities=False).function
    assert isinstance(classifier, PipelineClassifier)
    return classifier.count_multiplications(full_input)


def _require_few_players(context: Context, data: ItemInput, request: AttributionRequest) -> None:
    """Refuse an input with too many players for an estimate. Splitting it first could take many seconds."""
    masker = data.masker
    is_builtin_method = isinstance(request.method, str | BuiltinMethod)
    if not is_builtin_method or request.method_name in _METHODS_FOR_MANY_PLAYERS:
        return
    if not isinstance(masker, ItemMasker):
        return
    limit = max(MAX_DEFAULT_PLAYERS, (request.criteria.budget or 0) // _MIN_INPUTS_PER_PLAYER)
    if context.resolver.has_grouping:
        if not isinstance(masker, TextMasker):  # one pattern may name a million leaves
            return
        limit += _MAX_REGROUPED_PIECES
    if masker.has_more_players(data.item, limit):
        raise WhysoError(
            f"The input has more than {limit:,} players, and even a rough answer takes 4 model inputs for each. "
            "Use a coarser masker or, for a text, zoom. Or pass a budget of that size."
        )
