"""The `output`, `link` and `threshold` options, which select the function of a model's outputs to explain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from whyso.core.arrays import Floats
from whyso.core.errors import WhysoError, require_choice
from whyso.models.outputs import Outputs, find_class_index
from whyso.models.predictor import validate_outputs

_MIN_PROBABILITY = float(np.finfo(np.float64).eps)  # the same bound as in scikit-learn's log_loss
_PROBABILITY_TOLERANCE = 1e-6  # the rounding error by which a probability may leave [0, 1]


@dataclass(frozen=True)
class OutputTransform:
    """A validated and normalized combination of the `output`, `link` and `threshold` options.

    Attributes
    ----------
    output : {"probability", "log_loss"}, callable or None
        Applied to the outputs of each model input. "raw", "score" and "logits" are normalized to None.
    link : {"logit"} or None
        Applied to the mean over the draws. "identity" is normalized to None.
    threshold : float or None
        The probability from which a binary model predicts its second class.
    is_score : bool
        Whether `output="score"` declared that the raw output is not a probability.
    is_logits : bool
        Whether `output="logits"` declared that the raw outputs are the logits of a classifier.
    """

    output: str | Callable[[Floats], object] | None = None
    link: str | None = None
    threshold: float | None = None
    is_score: bool = False
    is_logits: bool = False

    def __post_init__(self) -> None:
        if not callable(self.output):
            require_choice("output", self.output, (None, "raw", "score", "logits", "probability", "log_loss"))
        require_choice("link", self.link, (None, "identity", "logit"))
        if self.threshold is not None and not (isinstance(self.threshold, Real) and 0 < self.threshold < 1):
            raise WhysoError(f"threshold must be a probability strictly between 0 and 1; got {self.threshold!r}.")

        if self.link == "identity":
            object.__setattr__(self, "link", None)
        if self.output == "score":
            if self.link or self.threshold:
                option = "link" if self.link else "threshold"
                raise WhysoError(f"{option}= needs a probability; got output='score'.")
            object.__setattr__(self, "is_score", True)
        if self.output == "logits":
            if self.link:
                raise WhysoError("link= needs a probability; got output='logits'.")
            object.__setattr__(self, "is_logits", True)
        if self.output in ("raw", "score", "logits"):
            object.__setattr__(self, "output", None)
        elif self.output is None and self.link:
            object.__setattr__(self, "output", "probability")

    @property
    def is_custom(self) -> bool:
        """Whether `output` is a user's function."""
        return callable(self.output)

    @property
    def needs_probabilities(self) -> bool:
        """Whether `output` is computed from the model's probabilities."""
        return isinstance(self.output, str)

    def declare_outputs(self, outputs: Outputs) -> Outputs:
        """Return `outputs` as a classifier's logits if `is_logits`, and otherwise unchanged."""
        if not self.is_logits:
            return outputs
        if outputs.scale != "output":
            raise WhysoError(
                f"output='logits' is for a function or a network, but this model declares its output: {outputs.scale}."
            )
        return replace(Outputs.from_logits(outputs.classes, len(outputs.names)), names=outputs.names)

    def require_compatible(self, outputs: Outputs, is_classification: bool) -> None:
        """Raise if `output` contradicts what the model states about its outputs."""
        if self.is_score and is_classification:
            raise WhysoError("output='score' is for a function or a regression, but this model predicts classes.")
        if self.output == "probability" and not is_classification and outputs.activation is None:
            raise _create_no_probability_error(outputs)

    def is_identity_for(self, outputs: Outputs) -> bool:
        """Return whether the transform leaves `outputs` unchanged."""
        if self.link or self.is_logits:
            return False
        return self.output is None or (self.output == "probability" and outputs.activation == "identity")

    def describe_outputs(self, outputs: Outputs, output_count: int) -> Outputs:
        """Return the description of the `output_count` values that the transform computes from `outputs`."""
        outputs = self.declare_outputs(outputs)
        if self.output == "log_loss":
            outputs = Outputs(("log loss",), "log loss")
        elif self.is_custom and output_count == len(outputs.names):
            outputs = replace(outputs, scale="custom")
        elif self.is_custom:
            outputs = Outputs.from_count(output_count, "custom")
        elif self.output:
            outputs = replace(outputs, scale="probability")
        elif self.is_score and outputs.scale == "output":
            outputs = replace(outputs, scale="score")
        elif self.is_score:
            self.require_compatible(outputs, bool(outputs.classes))
        return replace(outputs, scale="log-odds") if self.link else outputs

    def parse_labels(self, y: object, row_count: int) -> list[object]:
        """Return the true label of each row, which is None unless `output` is "log_loss"."""
        if self.output != "log_loss":
            if y is not None:
                raise WhysoError("y=, the true labels, is used only with output='log_loss'. Pass both or neither.")
            return [None] * row_count
        if y is None:
            raise WhysoError("output='log_loss' requires y=, the true labels; got y=None.")
        true_labels: list[object] = np.ravel(np.asarray(y)).tolist()
        if len(true_labels) != row_count:
            raise WhysoError(f"y has {len(true_labels)} labels for {row_count} rows.")
        return true_labels

    def transform_values(self, outputs: Outputs, label: object, values: Floats) -> Floats:
        """Return `output` of the raw `values`, of shape (inputs, outputs). Only a log loss uses the true `label`."""
        if callable(self.output):
            return validate_outputs(self.output(values.copy()), len(values), "The output function")
        if self.output == "log_loss":
            return _compute_log_loss(outputs, label, values)
        return compute_probabilities(outputs, values) if self.output else values


def compute_probabilities(outputs: Outputs, values: Floats) -> Floats:
    """Return the probabilities for the raw `values` of shape (inputs, outputs), or raise if the model has none."""
    from scipy.special import expit, softmax

    if outputs.activation == "sigmoid":
        return np.asarray(expit(outputs.multiplier * values))
    if outputs.activation == "softmax":
        return np.asarray(softmax(outputs.multiplier * values, axis=1))
    if outputs.activation is None and outputs.scale != "output":
        raise _create_no_probability_error(outputs)
    if values.min() < -_PROBABILITY_TOLERANCE or values.max() > 1 + _PROBABILITY_TOLERANCE:
        raise WhysoError(
            f"The model returned {_find_most_extreme(values):.3g}, which is not a probability. "
            "Pass a function that turns its outputs into probabilities as output=."
        )
    return values


def compute_logit(values: Floats) -> Floats:
    """Return the log-odds of `values`, which must be probabilities strictly between 0 and 1."""
    if values.min() <= 0 or values.max() >= 1:
        raise WhysoError(
            f"link='logit' needs probabilities strictly between 0 and 1; got {_find_most_extreme(values):.3g}."
        )
    return np.asarray(np.log(values) - np.log1p(-values))


def _compute_log_loss(outputs: Outputs, label: object, values: Floats) -> Floats:
    """Return the negative log-probability of the class `label`, with shape (inputs, 1)."""
    from scipy.special import log_softmax

    output_count = values.shape[1]
    classes = outputs.classes or tuple(range(max(output_count, 2)))
    class_index = find_class_index(classes, label, "y")
    if outputs.activation == "sigmoid" and output_count == 1:
        sign = 1 - 2 * class_index
        return np.asarray(np.logaddexp(0, sign * outputs.multiplier * values))
    if outputs.activation == "softmax":
        log_probabilities = log_softmax(outputs.multiplier * values, axis=1)
        return np.asarray(-log_probabilities[:, [class_index]])

    class_probabilities = compute_probabilities(outputs, values)
    if output_count < len(classes):
        class_probabilities = np.hstack([1 - class_probabilities, class_probabilities])
    label_probabilities = np.maximum(class_probabilities[:, [class_index]], _MIN_PROBABILITY)
    return np.asarray(-np.log(label_probabilities))


def _find_most_extreme(values: Floats) -> float:
    """Return the value that is farthest from 0.5."""
    return float(values.flat[np.abs(values - 0.5).argmax()])


def _create_no_probability_error(outputs: Outputs) -> WhysoError:
    return WhysoError(f"This model's {outputs.scale} has no probability. Pass a function of it as output=.")
