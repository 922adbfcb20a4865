"""The tests that the outputs of a masked input must pass in a search."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from whyso.core.arrays import Bools, Floats
from whyso.core.errors import WhysoError, format_items
from whyso.models.decision import DecisionRule
from whyso.models.predictor import validate_outputs
from whyso.requests import SelectionRequest
from whyso.results.conditions import Interval

DEFAULT_REL_TOL = 0.9
_TINY = 1e-300
_TIE_BREAK_WEIGHT = 1e-6
_MIN_PROBABILITY = -1e-6
_PROBABILITY_SUM_TOLERANCE = 1e-3


class GoalValues(NamedTuple):
    """Arrays of shape (inputs,). An input passes if its margin is at least 0, and higher `scores` guide the search."""

    margins: Floats
    scores: Floats


class Goal(ABC):
    """A test of the outputs of masked inputs, which have the shape (inputs, outputs)."""

    @abstractmethod
    def evaluate_reason(self, outputs: Floats) -> GoalValues:
        """Test whether each input keeps the prediction."""

    def evaluate_contrast(self, outputs: Floats) -> GoalValues:
        """Test whether each input changes the prediction."""
        margins, scores = self.evaluate_reason(outputs)
        return GoalValues(_to_margins(margins < 0), -scores)

    @abstractmethod
    def compute_prediction(self, outputs: Floats) -> object:
        """Return the prediction for the `outputs` of a single input."""


class ClassScores(NamedTuple):
    """Arrays of shape (rows, classes). The first maximum of `decisive` is the class; `heuristic` guides a search."""

    decisive: Floats
    heuristic: Floats


def compute_probability_scores(rule: DecisionRule, validates: bool, outputs: Floats) -> ClassScores:
    """Return the class scores for `outputs` that are probabilities, and check that they are if `validates` is true.

    A single output is the probability of the second of two classes, and a threshold offsets both. The heuristic scores
    are logarithms, which do not saturate where a class is lost.
    """
    if len(rule.classes or ()) == 1:
        return compute_margin_scores(rule, outputs)
    probabilities = np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
    if validates:
        _require_probabilities(probabilities, outputs)
    decisive = probabilities = np.maximum(probabilities, 0)
    if boundary := rule.outputs.boundary:
        lead = boundary if rule.outputs.activation == "identity" else np.tanh(rule.outputs.multiplier * boundary / 2)
        decisive = probabilities + np.array([lead / 2, -lead / 2])
    return ClassScores(decisive, np.log(probabilities + _TINY))


def compute_margin_scores(rule: DecisionRule, outputs: Floats) -> ClassScores:
    """Return the class scores for `outputs` that are margins."""
    scores = rule.compute_class_scores(outputs)
    return ClassScores(scores, scores)


def compute_vote_scores(outputs: Floats) -> ClassScores:
    """Return the class scores for `outputs` that hold each class's fraction of the draws, and then its score."""
    votes, scores = np.hsplit(outputs, 2)
    return ClassScores(votes, votes + _TIE_BREAK_WEIGHT * scores)


def _require_probabilities(probabilities: Floats, outputs: Floats) -> None:
    is_negative = probabilities.min(1) < _MIN_PROBABILITY
    is_invalid = is_negative | (np.abs(probabilities.sum(1) - 1) > _PROBABILITY_SUM_TOLERANCE)
    if is_invalid.any():
        raise WhysoError(
            f"The model's outputs are not probabilities: it returned {format_items(outputs[is_invalid][0].round(4))}. "
            "Pass output='score' to the Explainer for a number, or output='logits' for logits. Otherwise pass a "
            "function that returns probabilities as output=, or say what must hold with feasible=."
        )


@dataclass(frozen=True)
class ClassGoal(Goal):
    """Keeps the confidence gap, which is the predicted class's score minus the runner-up's, at `threshold` or more.

    `full_gap` is the gap of the unmasked input. A contrast must reach class `target_index`, or else any other class.
    """

    classes: Sequence[object]
    compute_scores: Callable[[Floats], ClassScores]
    predicted_index: int
    target_index: int | None
    full_gap: float
    threshold: float

    @classmethod
    def from_request(
        cls,
        classes: Sequence[object],
        compute_scores: Callable[[Floats], ClassScores],
        full_outputs: Floats,
        request: SelectionRequest,
    ) -> "ClassGoal":
        """Return the goal for an unmasked input that has `full_outputs`."""
        scores = compute_scores(full_outputs[None]).decisive
        predicted_index = int(scores.argmax())
        target_index = request.resolve_target(classes, predicted_index)
        full_gap = float(_compute_lead(scores, predicted_index)[0])
        threshold = _compute_threshold(full_gap, request.rel_tol, request.abs_tol)
        return cls(classes, compute_scores, predicted_index, target_index, full_gap, threshold)

    def compute_gaps(self, outputs: Floats) -> Floats:
        """Return the confidence gap of each input."""
        return _compute_lead(self.compute_scores(outputs).decisive, self.predicted_index)

    def evaluate_reason(self, outputs: Floats) -> GoalValues:
        """Test whether each input keeps the class and enough of the gap."""
        decisive, heuristic = self.compute_scores(outputs)
        margins = _compute_lead(decisive, self.predicted_index) - self.threshold
        if self.threshold <= 0:  # a tie keeps the gap, but may lose the class
            margins = np.where(decisive.argmax(1) == self.predicted_index, margins, np.minimum(margins, -_TINY))
        return GoalValues(margins, _compute_lead(heuristic, self.predicted_index))

    def evaluate_contrast(self, outputs: Floats) -> GoalValues:
        """Test whether each input has the target class, or any class but the predicted one."""
        decisive, heuristic = self.compute_scores(outputs)
        winners = decisive.argmax(1)
        if self.target_index is None:
            scores = -_compute_lead(heuristic, self.predicted_index)
            return GoalValues(_to_margins(winners != self.predicted_index), scores)
        return GoalValues(_to_margins(winners == self.target_index), _compute_lead(heuristic, self.target_index))

    def compute_prediction(self, outputs: Floats) -> object:
        """Return the class with the highest score."""
        return self.classes[int(self.compute_scores(outputs[None]).decisive.argmax())]


@dataclass(frozen=True)
class IntervalGoal(Goal):
    """Keeps a numeric prediction within `interval`."""

    interval: Interval

    def evaluate_reason(self, outputs: Floats) -> GoalValues:
        """Return each input's distance from the nearer end of the interval, which is negative outside it."""
        if outputs.shape[1] != 1:
            raise WhysoError(f"An interval is for one output, and the model has {outputs.shape[1]}. Use feasible=.")
        margins = np.minimum(outputs[:, 0] - self.interval.low, self.interval.high - outputs[:, 0])
        return GoalValues(margins, margins)

    def compute_prediction(self, outputs: Floats) -> float:
        """Return the only output."""
        return float(outputs[0])


@dataclass(frozen=True)
class ScoreGoal(Goal):
    """Keeps the gap of a score without classes at `threshold` or more.

    The gap is the distance of the first output from `empty_score`, in the direction `sign` of the unmasked input.
    """

    output_name: str
    empty_score: float
    sign: float
    full_gap: float
    threshold: float

    @classmethod
    def from_request(
        cls, output_name: str, full_outputs: Floats, empty_outputs: Floats, request: SelectionRequest
    ) -> "ScoreGoal":
        """Return the goal for an unmasked input that has `full_outputs`. A contrast must lose over half of the gap."""
        change = float(full_outputs[0] - empty_outputs[0])
        full_gap = abs(change)
        threshold = (
            full_gap / 2 if request.is_contrast else _compute_threshold(full_gap, request.rel_tol, request.abs_tol)
        )
        sign = -1.0 if change < 0 else 1.0
        return cls(output_name, float(empty_outputs[0]), sign, full_gap, threshold)

    def compute_gaps(self, outputs: Floats) -> Floats:
        """Return the gap of each input."""
        return self.sign * (outputs[:, 0] - self.empty_score)

    def evaluate_reason(self, outputs: Floats) -> GoalValues:
        """Test whether each input keeps enough of the gap."""
        gaps = self.compute_gaps(outputs)
        return GoalValues(gaps - self.threshold, gaps)

    def compute_prediction(self, outputs: Floats) -> str | None:
        """Return the name of the output if enough of the gap is kept, and otherwise None."""
        return self.output_name if self.evaluate_reason(outputs[None]).margins[0] >= 0 else None


@dataclass(frozen=True)
class CustomGoal(Goal):
    """The caller's functions of the outputs: `feasible` returns booleans or margins, and `score` guides the search."""

    feasible: Callable[[Floats], object]
    score: Callable[[Floats], object] | None

    def evaluate_reason(self, outputs: Floats) -> GoalValues:
        """Return the smallest margin of each input, and the sum of its scores."""
        margins = compute_margins(self.feasible(outputs.copy()), len(outputs), "feasible").min(1)
        if self.score is None:
            return GoalValues(margins, margins)
        return GoalValues(margins, validate_outputs(self.score(outputs.copy()), len(outputs), "score").sum(1))

    def compute_prediction(self, outputs: Floats) -> None:
        """Return None, because the caller's test defines no prediction."""
        return None


def compute_margins(result: object, input_count: int, source_name: str) -> Floats:
    """Return the booleans or margins that a caller's function returned as margins of shape (input_count, tests)."""
    feasibility = np.asarray(result)
    if feasibility.dtype == bool:
        feasibility = _to_margins(feasibility)
    return validate_outputs(feasibility, input_count, source_name)


def _to_margins(passes: Bools) -> Floats:
    return np.asarray(passes - 0.5)


def _compute_lead(scores: Floats, class_index: int) -> Floats:
    """Return the score of one class minus the highest score of the others."""
    if scores.shape[1] == 1:
        return scores[:, 0]
    return np.asarray(scores[:, class_index] - np.delete(scores, class_index, axis=1).max(1))


def _compute_threshold(gap: float, rel_tol: object, abs_tol: object) -> float:
    """Return how much of `gap` a reason must keep."""
    if abs_tol is not None:
        if not isinstance(abs_tol, Real) or not 0 <= float(abs_tol) <= gap:
            raise WhysoError(f"abs_tol must lie between 0 and the input's confidence gap, {gap:.4g}; got {abs_tol!r}.")
        return gap - float(abs_tol)
    if rel_tol is None:
        return gap * DEFAULT_REL_TOL
    if not isinstance(rel_tol, Real) or not 0 <= float(rel_tol) <= 1:
        raise WhysoError(f"rel_tol is the share of the confidence gap to keep, from 0 to 1; got {rel_tol!r}.")
    return gap * float(rel_tol)
