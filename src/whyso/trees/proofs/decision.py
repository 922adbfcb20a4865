"""Applies a decision rule to a tree model, and derives the goals that an input must reach to change its prediction."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whyso.core.arrays import Array, Floats
from whyso.core.errors import WhysoError
from whyso.data.tables import Table
from whyso.models.decision import DecisionRule, Target
from whyso.results.conditions import Interval
from whyso.trees.ensemble import Ensemble
from whyso.trees.proofs.kernels.leaves import Goal
from whyso.trees.proofs.kernels.traversal import NO_OUTPUT

_FLOAT64_ROUNDING = 1e-3  # the rounding error of a float64 model, as a fraction of its `tolerance`
_MIN_MARGIN = 1e-300


@dataclass(frozen=True, eq=False)
class EnsembleDecision:
    """The prediction for one `target` of a tree model. `ensemble` holds only the trees of that target."""

    ensemble: Ensemble
    target: Target

    @property
    def rule(self) -> DecisionRule:
        """The rule that maps raw outputs to a prediction."""
        return self.target.rule

    @property
    def classes(self) -> tuple[object, ...] | None:
        """The class labels, or None for a regressor."""
        return self.rule.classes

    def is_near_boundary(self, outputs: Floats) -> bool:
        """Return whether rounding could decide the class for one row's raw `outputs`."""
        return bool(self.rule.is_near_boundary(outputs[None], self.ensemble.tolerance)[0])

    def compute_prediction(self, outputs: Floats) -> Any:
        """Return the class label or the number that one row's raw `outputs` imply."""
        if self.classes:
            return self.classes[self.rule.decide_classes(outputs[None])[0]]
        return self.apply_link(outputs[0])

    def apply_link(self, raw_output: float) -> float:
        """Return a regressor's prediction for `raw_output`."""
        return float(self.rule.apply_link(np.float64(raw_output)))

    def predict_rows(self, rows: Table) -> list[Any]:
        """Return each row's prediction, from the original model if it is available.

        For one row that is not near the boundary, the library's raw output replaces a slow `predict`.
        """
        ensemble = self.ensemble
        skips_predict = ensemble.has_slow_predict and len(rows) == 1
        predictions = None if skips_predict else self._call_predict(rows)
        if predictions is not None:
            return self._to_labels(predictions)
        values = (
            ensemble.original_output(rows) if ensemble.original_output else ensemble.sum_trees(rows) + ensemble.base
        )
        values = np.asarray(values, np.float64).reshape(len(rows), -1)
        if skips_predict and self.is_near_boundary(values[0]):
            predictions = self._call_predict(rows)
            if predictions is not None:
                return self._to_labels(predictions)
        return [self.compute_prediction(outputs) for outputs in values]

    def find_disagreement(self, rows: Table, values: Floats) -> str | None:
        """Describe a row for which the model's `predict` does not follow from the trees' `values`, if there is one."""
        predictions = self._call_predict(rows)
        if predictions is None:
            return None
        tolerance = self.ensemble.tolerance
        is_mismatch = self.rule.find_mismatches(values, predictions, tolerance)
        mismatches = np.flatnonzero(is_mismatch & ~self.rule.is_near_boundary(values, tolerance))
        if not len(mismatches):
            return None
        actual = self._to_labels(predictions)[mismatches[0]]
        expected = self.compute_prediction(values[mismatches[0]])
        return f"The model predicts {actual!r} where its trees give {expected!r}"

    def _call_predict(self, rows: Table) -> Array | None:
        if self.ensemble.original_predict is None:
            return None
        try:
            predictions = self.ensemble.original_predict(rows)
        except Exception as error:
            raise WhysoError(f"The model's own predict refuses this data: {error}") from error
        return self.target.parse_predictions(predictions)

    def _to_labels(self, predictions: Array) -> list[object]:
        return [self.classes[index] for index in predictions] if self.classes else list(predictions.tolist())

    def build_class_goal(self, winner: int, loser: int) -> Goal:
        """Return the goal that class `winner` beats class `loser`. The lower index wins a tie."""
        boundary = self.rule.outputs.boundary
        if len(self.ensemble.base) > 1:
            return self._build_goal(winner, loser, boundary if winner else -boundary, allows_tie=winner < loser)
        if winner:
            return self._build_goal(0, NO_OUTPUT, boundary, allows_tie=False)
        return self._build_goal(NO_OUTPUT, 0, -boundary, allows_tie=True)

    def build_interval_goals(self, interval: Interval) -> list[Goal]:
        """Return a goal for each finite end of `interval`: that the prediction lies beyond it."""
        low, high = (float(self.rule.invert_link(np.float64(end))) for end in interval)
        above = self._build_goal(0, NO_OUTPUT, high, allows_tie=False)
        below = self._build_goal(NO_OUTPUT, 0, -low, allows_tie=False)
        return [goal for goal in (above, below) if math.isfinite(goal.threshold)]

    def _build_goal(self, positive_output: int, negative_output: int, bound: float, allows_tie: bool) -> Goal:
        """Return the goal that `positive_output` minus `negative_output` exceeds `bound`, or ties with it."""
        base = np.append(self.ensemble.base, 0)  # `NO_OUTPUT` indexes the 0
        outputs = self.ensemble.tree_outputs
        tree_count = int(np.count_nonzero((outputs < 0) | (outputs == positive_output) | (outputs == negative_output)))
        tree_margin = self._tree_margin
        # Exact leaves get no margin, so that a tie is a tie. A single inexact leaf must then cover all the rounding.
        leaf_margin = tree_margin * (tree_count if self.ensemble.exact_unit else 1)
        tie_offset = (-0.5 if allows_tie else 0.5) * tree_margin
        threshold = bound - base[positive_output] + base[negative_output] + tie_offset
        rounding_window = (leaf_margin + tree_margin) * tree_count
        return Goal(positive_output, negative_output, float(threshold), leaf_margin, rounding_window)

    @cached_property
    def _tree_margin(self) -> float:
        """The margin per tree that, summed over the trees of two outputs, covers their rounding."""
        ensemble = self.ensemble
        tree_counts = np.bincount(np.maximum(ensemble.tree_outputs, 0), minlength=1)
        rounding = ensemble.tolerance if ensemble.sum_dtype is np.float32 else _FLOAT64_ROUNDING * ensemble.tolerance
        return float(min(len(ensemble.base), 2) * rounding / max(1, tree_counts.min()) + _MIN_MARGIN)
