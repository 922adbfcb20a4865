"""Converts an attribution to one score for each part of a search."""

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError, format_items
from whyso.games.players import Players
from whyso.models.decision import Target
from whyso.results.attribution import Attribution
from whyso.search.goals import ClassGoal, Goal


def select_attribution_row(attribution: Attribution, row_index: int, row_count: int) -> Attribution:
    """Return the row of `attribution` that scores input `row_index` of `row_count`."""
    if len(attribution) not in (1, row_count):
        raise WhysoError(
            f"The attribution in scorer= must have 1 row, or 1 for each input; got {len(attribution)} for {row_count}."
        )
    return attribution if len(attribution) == 1 else attribution[row_index]


def compute_attribution_scores(attribution: Attribution, players: Players, goal: Goal, target: Target | None) -> Floats:
    """Return how much each of `players` supports the prediction, by the single row of `attribution`.

    A container of a document has the sum of its leaves.
    """
    if players.nesting and attribution.parts and attribution.parts.nesting:
        attribution = attribution.totals()
    mismatched_names = set(attribution.players) ^ set(players.names)
    if mismatched_names:
        raise WhysoError(
            "The attribution in scorer= must be of the same input, with the same masker and groups; "
            f"only one of them has the players {format_items(sorted(mismatched_names))}."
        )
    if target and target.column is not None and len(attribution.outputs) > 1:
        attribution = attribution[:, :, target.output_indices]
    scores = attribution.values[0] @ _compute_output_weights(attribution, goal, target)
    scores_by_name = dict(zip(attribution.players, scores.tolist()))
    return np.array([scores_by_name[name] for name in players.names])


def _compute_output_weights(attribution: Attribution, goal: Goal, target: Target | None) -> Floats:
    """Return a weight for each output of `attribution`, such that a positive weighted sum supports the prediction."""
    if not isinstance(goal, ClassGoal):
        return np.asarray(attribution.prediction[0] - attribution.base[0])
    class_count = len(goal.classes)
    if goal.target_index is None:
        class_weights = np.full(class_count, -1 / max(1, class_count - 1))
    else:
        class_weights = np.zeros(class_count)
        class_weights[goal.target_index] = -1
    class_weights[goal.predicted_index] = 1
    if len(attribution.outputs) == class_count:
        return class_weights

    output_names = target.rule.outputs.names if target else ()
    weights_by_name = dict(zip(output_names, class_weights)) if len(output_names) == class_count else {}
    # An output that names no class scores the second of two classes, or else the predicted one.
    default_weight = class_weights[1] if class_count == 2 else 1.0
    return np.array([weights_by_name.get(name, default_weight) for name in attribution.outputs])
