"""Confirms the result of a search by calling the model on the inputs that the caller receives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyso.agnostic.criteria import Criterion
from whyso.core.arrays import Bools, Floats
from whyso.core.errors import WhysoError
from whyso.games.evaluator import Calls
from whyso.games.game import Masked
from whyso.models.predictor import Predictor
from whyso.search.goals import GoalValues

_ROUNDING_TOLERANCE = 1e-6


class RuleMismatchError(Exception):
    """The model's outputs do not determine what its `predict` returns."""


class Evaluation(NamedTuple):
    """The transformed `outputs` of a `coalition` of `masked` in each draw, and their weighted `mean`."""

    masked: Masked
    coalition: Bools
    outputs: Floats
    mean: Floats


def verify_coalition(
    criterion: Criterion, calls: Calls, coalition: Bools, test: Callable[[Floats], GoalValues]
) -> Evaluation:
    """Return the outputs of `coalition`, after checking them against `predict` or a repeated model call."""
    source = calls
    if calls.masked.baseline and not coalition.any():
        source = Calls(calls.model, calls.masked.baseline, calls.batch_size)
        coalition = np.zeros(source.player_count, bool)
    draws = np.arange(len(source.weights))
    coalitions = np.broadcast_to(coalition, (len(draws), source.player_count))
    is_full = (coalition >= source.live).all()
    if is_full:
        values = np.tile(source.full_value, (len(draws), 1))
    else:
        values = source.evaluate_lazily(len(draws), lambda batch: (coalitions[batch], draws[batch]))
    outputs = criterion.transform_outputs(values)
    mean = outputs[0] if is_full else source.weights @ outputs
    if criterion.is_checked:
        verify_decision_rule(criterion, calls, source.masked, coalitions, values)
    elif source is calls:
        repeated_mean = source.weights @ criterion.transform_outputs(
            source.call_model(coalitions, draws, bypass_cache=True)
        )
        fails_test = test(repeated_mean[None]).margins[0] < 0
        if fails_test and not np.allclose(repeated_mean, mean, _ROUNDING_TOLERANCE, _ROUNDING_TOLERANCE):
            raise WhysoError(
                f"The model gave {mean} and then {repeated_mean} for the same input. It must be deterministic."
            )
    return Evaluation(source.masked, coalition, outputs, mean)


def verify_decision_rule(
    criterion: Criterion,
    calls: Calls,
    masked: Masked | None = None,
    coalitions: Bools | None = None,
    values: Floats | None = None,
) -> None:
    """Raise `RuleMismatchError` if the decision rule disagrees with `predict`.

    One batch covers the unmasked input and, if given, one of `coalitions` per draw of `masked`, with outputs `values`.
    """
    decision = criterion.decision
    target = criterion.target
    predict = decision.predict
    if not criterion.is_checked or target is None or predict is None:
        return
    masked = masked or calls.masked
    full_coalition = np.ones((1, len(masked.players)), bool)
    coalitions = full_coalition if coalitions is None else np.vstack([full_coalition, coalitions])
    values = calls.full_value[None] if values is None else np.vstack([calls.full_value, values])
    target_values = values[:, target.output_indices]
    tolerance = decision.tolerance or 0.0
    if not decision.is_check_due and not target.rule.is_near_boundary(target_values, tolerance).any():
        return
    predictor = Predictor(lambda batch: target.parse_predictions(predict(batch)))
    draws = np.maximum(np.arange(len(coalitions)) - 1, 0)
    predictions = Calls(predictor, masked, calls.batch_size).call_model(coalitions, draws, bypass_cache=True)[:, 0]
    if decision.tolerance is None:  # otherwise the check depends on earlier calls, which a result must not
        calls.evaluation_count += len(coalitions)
    if target.rule.find_mismatches(target_values, predictions, tolerance).any():
        raise RuleMismatchError
