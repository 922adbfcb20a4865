"""The description of a model's outputs: their names, their scale and their relation to probabilities."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from whyso.core.arrays import Array
from whyso.core.errors import WhysoError, format_items

Activation = Literal["identity", "sigmoid", "softmax"]
ClassLabels = Sequence[Hashable] | Array

# The scales on which a function's outputs may or may not score two classes.
_AMBIGUOUS_SCALES = ("output", "custom", "probability", "log-odds")


@dataclass(frozen=True)
class Outputs:
    """Describes the columns of a model's output matrix.

    Attributes
    ----------
    names : tuple of str
        The name of each output.
    scale : str
        The unit of the outputs, such as "probability", "log-odds" or "prediction".
    classes : tuple or None
        The class labels of a classifier. With two classes, a single output scores the second.
    activation : {"identity", "sigmoid", "softmax"} or None
        The function from the multiplied outputs to probabilities, or None if there is none.
    multiplier : float
        The factor that multiplies the outputs before `activation` is applied.
    boundary : float
        The second of two classes is predicted where its score exceeds that of the first by more than this.
        With a single output, the first class scores 0, or the complement if the output is a probability.
    is_answer_score : bool
        Whether the output scores one fixed answer, so that a reason must retain a fraction of the score.
    target_std : float
        The standard deviation of a regression's training targets, or 0 if it is unknown.
    """

    names: tuple[str, ...]
    scale: str
    classes: tuple[Hashable, ...] | None = None
    activation: Activation | None = None
    multiplier: float = 1.0
    boundary: float = 0.0
    is_answer_score: bool = False
    target_std: float = 0.0

    @property
    def is_binary(self) -> bool | None:
        """Whether these outputs score two classes. It is None for a function, which does not declare its classes."""
        if self.classes or self.activation == "softmax":
            return len(self.classes or self.names) == 2
        is_unspecified = self.activation != "sigmoid" and self.scale in _AMBIGUOUS_SCALES
        return None if is_unspecified else False

    @classmethod
    def from_count(
        cls, output_count: int, scale: str = "prediction", activation: Activation | None = None
    ) -> "Outputs":
        """Return `output_count` numbered outputs without classes."""
        if output_count == 1:
            return cls(("output",), scale, activation=activation)
        names = tuple(f"output {index}" for index in range(output_count))
        return cls(names, scale, activation=activation)

    @classmethod
    def from_classes(
        cls,
        classes: ClassLabels | None,
        output_count: int,
        scale: str,
        activation: Activation | None,
        multiplier: float = 1.0,
    ) -> "Outputs":
        """Return a classifier's outputs: one for each class, or a single one for the second of two classes.

        If `classes` is None, the classes are numbered. If their number does not fit `output_count`, they are omitted.
        """
        class_count = max(output_count, 2)
        labels = tuple(range(class_count) if classes is None else np.asarray(classes).tolist())
        if len(labels) == output_count == 1:
            # Only a probability is the score of the single class.
            name = str(labels[0]) if activation == "identity" else "output"
            return cls((name,), scale, labels, activation, multiplier)
        if len(labels) != class_count:
            return cls.from_count(output_count, scale, activation)
        names = tuple(map(str, labels[-output_count:]))
        return cls(names, scale, labels, activation, multiplier)

    @classmethod
    def from_logits(cls, classes: ClassLabels | None, output_count: int) -> "Outputs":
        """Return the outputs of a logistic model: one log-odds, or a softmax margin for each class."""
        if output_count == 1:
            return cls.from_classes(classes, 1, "log-odds", "sigmoid")
        return cls.from_classes(classes, output_count, "margin", "softmax")


def find_class_index(classes: Sequence[object], label: object, argument_name: str) -> int:
    """Return the index of `label` in `classes`. The label may also be a class as a string, as on a command line."""
    class_strings: list[object] = [str(candidate) for candidate in classes]
    for candidates in (list(classes), class_strings):
        if label in candidates:
            return candidates.index(label)
    raise WhysoError(f"{argument_name} has {label!r}, which is not among the model's classes, {format_items(classes)}.")
