"""The rule by which a model's outputs become the result of its `predict`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from whyso.core.arrays import Array, Bools, Floats, Ints
from whyso.core.errors import WhysoError, format_items
from whyso.models.links import LINKS, LinkName
from whyso.models.outputs import Outputs, find_class_index
from whyso.models.predictor import Predictor
from whyso.models.sklearn.calling import to_matrix

Task = Literal[
    "binary",
    "multiclass",
    "multilabel",
    "outlier detection",
    "clustering",
    "regression",
    "ranking",
    "several targets",
]

# Larger than the rounding error of a probability, and smaller than the margin of any proof.
TIE_TOLERANCE = 1e-13
_LINK_TOLERANCE = 1e-5  # relative; libraries apply a link in float32


@dataclass(frozen=True)
class DecisionRule:
    """Maps raw outputs to predictions.

    A classifier predicts the class in `outputs.classes` with the highest score, and the first class wins a tie.
    A regression predicts `link(outputs.multiplier * output)`. A model with several predictions has one rule for each of
    its `targets`. If the outputs do not determine the prediction, `limitation` states the cause.
    """

    task: Task
    outputs: Outputs
    link: LinkName = "identity"
    targets: tuple[Target, ...] = ()
    limitation: str = ""

    @classmethod
    def from_outputs(cls, outputs: Outputs) -> DecisionRule:
        """Return the rule of a classifier if `outputs` has classes, and otherwise of a regression with no link."""
        if outputs.classes:
            return cls("multiclass" if len(outputs.classes) > 2 else "binary", outputs)
        return cls.for_regression(outputs)

    @classmethod
    def for_regression(cls, outputs: Outputs, links: LinkName | Sequence[LinkName] = "identity") -> DecisionRule:
        """Return the rule in which each output is one numeric target, with a shared link or one link each."""
        outputs = replace(outputs, classes=None)
        link_names = [links] * len(outputs.names) if isinstance(links, str) else links
        if len(outputs.names) == 1:
            return cls("regression", outputs, link_names[0])
        targets = []
        for index, (name, link) in enumerate(zip(outputs.names, link_names)):
            target_rule = cls("regression", replace(outputs, names=(name,)), link)
            targets.append(Target(name, index, slice(index, index + 1), target_rule))
        return cls("several targets", outputs, targets=tuple(targets))

    @classmethod
    def for_multilabel(cls, outputs: Outputs) -> DecisionRule:
        """Return the rule in which each output decides between 0 and 1 for one label."""
        targets = []
        for index, name in enumerate(outputs.names):
            label_outputs = replace(outputs, names=(name,), classes=(0, 1))
            targets.append(Target(name, index, slice(index, index + 1), cls("binary", label_outputs)))
        return cls("multilabel", replace(outputs, classes=None), targets=tuple(targets))

    @property
    def classes(self) -> tuple[Hashable, ...] | None:
        """The class labels, or None for a regression or a model with several targets."""
        return self.outputs.classes

    @property
    def target_rules(self) -> list[DecisionRule]:
        """The rule of each target. It is only this rule if the model has one target."""
        return [target.rule for target in self.targets] or [self]

    @property
    def is_classification(self) -> bool:
        """Whether the targets have classes."""
        return bool(self.targets[0].rule.classes if self.targets else self.classes)

    @property
    def supports_threshold(self) -> bool:
        """Whether a threshold on a class probability is a boundary on these outputs."""
        return not math.isnan(compute_boundary(self.target_rules[0].outputs, 0.5))

    def select_target(self, output: int | str | None) -> Target:
        """Return the target that the `output` option names by index or by name."""
        if not self.targets:
            if output is not None:
                hint = " To select a class, pass target=." if self.classes else ""
                raise WhysoError(f"output={output!r} selects one of several targets, but the model has one.{hint}")
            return Target(self.outputs.names[-1], None, slice(None), self)
        target = self.targets[self._find_target_index(output)]
        return target._replace(rule=target.rule.add_limitation(self.limitation))

    def _find_target_index(self, output: int | str | None) -> int:
        names = [target.name for target in self.targets]
        index_strings = [str(index) for index in range(len(names))]  # a command line gives an index as a string
        if isinstance(output, str) and output in names:
            return names.index(output)
        if isinstance(output, str) and output in index_strings:
            return int(output)
        if isinstance(output, Integral) and not isinstance(output, bool) and 0 <= int(output) < len(names):
            return int(output)
        noun = "labels" if self.task == "multilabel" else "targets"
        raise WhysoError(
            f"The model predicts {len(names)} {noun}. Select one with output=, by index or from {format_items(names)}; "
            f"got {output!r}."
        )

    def add_limitation(self, limitation: str) -> DecisionRule:
        """Return a copy with `limitation`, or this rule if `limitation` is empty."""
        return replace(self, limitation=limitation) if limitation else self

    def set_boundary(self, boundary: float) -> DecisionRule:
        """Return a copy whose two classes are separated at `boundary`."""
        return replace(self, outputs=replace(self.outputs, boundary=boundary))

    def apply_threshold(self, threshold: float) -> DecisionRule:
        """Return the rule that predicts the second class if its probability is at least `threshold`."""
        if len(self.classes or ()) != 2:
            actual = f"{len(self.classes)} classes" if self.classes else f"no classes ({self.task})"
            raise WhysoError(f"threshold= requires a binary classifier, but the model has {actual}.")
        boundary = compute_boundary(self.outputs, threshold - TIE_TOLERANCE)
        if math.isnan(boundary):
            raise WhysoError(f"threshold= requires a probability, but the model outputs a {self.outputs.scale}.")
        return replace(self.set_boundary(boundary), limitation="")

    def compute_class_scores(self, values: Floats) -> Floats:
        """Return scores of shape (rows, classes), whose first maximum in each row is the predicted class."""
        class_count = len(self.classes or ())
        if class_count == 1:
            return np.ones((len(values), 1))
        if class_count > 2:
            return values
        scores = np.zeros((len(values), 2))
        scores[:, 1] = values[:, -1]
        if values.shape[1] == 2:
            scores[:, 0] = values[:, 0]
        elif self.outputs.activation == "identity":
            scores[:, 0] = 1 - values[:, 0]
        scores[:, 0] += self.outputs.boundary
        return scores

    def decide_classes(self, values: Floats) -> Ints:
        """Return the index in `classes` that each row of raw outputs predicts."""
        return np.asarray(self.compute_class_scores(values).argmax(axis=1))

    def is_near_boundary(self, values: Floats, tolerance: float) -> Bools:
        """Return whether an error of `tolerance` in each output could change each row's class."""
        if len(self.classes or ()) < 2:
            return np.zeros(len(values), bool)
        sorted_scores = np.sort(self.compute_class_scores(values), axis=1)
        margins = sorted_scores[:, -1] - sorted_scores[:, -2]
        return np.asarray(margins <= 2 * tolerance)

    def find_mismatches(self, values: Floats, predictions: Array, tolerance: float) -> Bools:
        """Return the rows whose `predictions`, from `Target.parse_predictions`, do not follow from their `values`.

        `tolerance` bounds the error of a regression's raw outputs.
        """
        if self.classes:
            return np.asarray(self.decide_classes(values) != predictions)
        link_error = _LINK_TOLERANCE * np.abs(predictions)
        lower = self.apply_link(values[:, 0] - tolerance) - link_error
        upper = self.apply_link(values[:, 0] + tolerance) + link_error
        is_within_bounds = (lower <= predictions) & (predictions <= upper)
        return np.asarray(~is_within_bounds)

    def apply_link(self, values: Any) -> Floats:
        """Return a regression's predictions for its raw `values`, an array or a scalar."""
        return LINKS[self.link].apply(self.outputs.multiplier * values)

    def invert_link(self, predictions: Any) -> Floats:
        """Return a regression's raw outputs for its `predictions`, an array or a scalar."""
        return LINKS[self.link].invert(predictions) / self.outputs.multiplier


class Target(NamedTuple):
    """One prediction of a model. `rule` reads `outputs[:, output_indices]`.

    `column` is its index in the result of `predict`, or None if the model has one target.
    """

    name: str
    column: int | None
    output_indices: slice
    rule: DecisionRule

    def parse_predictions(self, predictions: object) -> Array:
        """Return this target's class indices or numbers from the result of the model's `predict`."""
        matrix = to_matrix(predictions)
        if self.column is None and matrix.shape[1] != 1:
            raise WhysoError(
                f"The model's predict returns {matrix.shape[1]} values for each row, but its outputs describe one "
                "target. Pass a function that returns the output to explain."
            )
        column = matrix[:, self.column or 0]
        if self.rule.classes is None:
            return column.astype(np.float64)
        labels = column.tolist()
        indices = {label: find_class_index(self.rule.classes, label, "The result of predict") for label in set(labels)}
        return np.array([indices[label] for label in labels], np.intp)


class DecisionModel(NamedTuple):
    """The model that a search evaluates: `predictor` computes the outputs, and `build_rule` interprets them.

    `predict` is the model's own method, against which the rule is checked. It is None if the rule defines the
    prediction. If `has_library_predict` is false, a user wrote that method, and the rule is only a hypothesis.

    If `predictor` is whyso's own evaluation, `tolerance` bounds its difference from the model's outputs. The check
    can then be skipped where `is_check_due` is false and no prediction is within `tolerance` of another class.
    """

    predictor: Predictor
    build_rule: Callable[[Outputs], DecisionRule] = DecisionRule.from_outputs
    predict: Callable[[Any], Any] | None = None
    has_library_predict: bool = True
    tolerance: float | None = None
    is_check_due: bool = True


def compute_boundary(outputs: Outputs, probability: float) -> float:
    """Return the `boundary` at which the second of two classes has `probability`, or NaN if there is none."""
    has_independent_sigmoids = outputs.activation == "sigmoid" and len(outputs.names) > 1
    if outputs.activation is None or outputs.scale == "vote" or has_independent_sigmoids:
        return math.nan
    if outputs.activation == "identity":
        return 2 * probability - 1
    clipped_probability = np.clip(probability, TIE_TOLERANCE, 1 - TIE_TOLERANCE)
    return float(LINKS["sigmoid"].invert(clipped_probability)) / outputs.multiplier
