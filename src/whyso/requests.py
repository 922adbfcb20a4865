"""The validated options of `reason`, `contrast` and the other requests that select parts of an input."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from whyso.core.arrays import Floats
from whyso.core.deadline import require_timeout
from whyso.core.errors import WhysoError, require_choice, require_count
from whyso.models.outputs import find_class_index
from whyso.results.conditions import Interval

PlayerSelection: TypeAlias = str | int | Iterable[Any]
PlayerWeights: TypeAlias = Mapping[Any, float] | ArrayLike
IntervalOption: TypeAlias = float | Sequence[float | None]
OutputFunction: TypeAlias = Callable[[Floats], ArrayLike]

_DEFAULT_INTERVAL_FRACTION = 0.25  # of the model's standard deviation, on each side of a regression's prediction
_PROOF_METHODS = ("auto", "direct", "per-tree")
_SEARCH_OPTIONS = ("rel_tol", "abs_tol", "feasible", "score", "budget")
_PROOF_OPTIONS = ("missing", "smallest", "weights", "widen", "ranges", "blank")
_BOOLEAN_OPTIONS = ("missing", "smallest", "widen", "blank")
_CRITERION_OPTIONS = ("rel_tol", "abs_tol", "interval", "feasible")  # each defines what counts as the same prediction


@dataclass(frozen=True, eq=False)
class SelectionRequest:
    """The options of `Explainer.reason`, or of `Explainer.contrast` if `is_contrast` is true.

    None means that an option was not passed. `excluded` holds a reason's `exclude` or a contrast's `frozen`.
    """

    is_contrast: bool
    method: Any = "auto"  # a name, or a `Search` of a higher layer
    target: object = None
    interval: IntervalOption | None = None
    excluded: PlayerSelection | None = None
    timeout: float | None = None
    rel_tol: float | None = None
    abs_tol: float | None = None
    feasible: OutputFunction | None = None
    score: OutputFunction | None = None
    budget: int | None = None
    missing: bool | None = None
    smallest: bool | None = None
    weights: PlayerWeights | None = None
    widen: bool | None = None
    ranges: Mapping[Any, object] | None = None
    blank: bool | None = None
    output: int | str | None = None

    def __post_init__(self) -> None:
        if self.budget is not None:
            require_count("budget", self.budget)
        require_timeout(self.timeout)
        for name in _BOOLEAN_OPTIONS:
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_ | None):
                raise WhysoError(f"{name} must be True or False; got {value!r}.")
        self._validate_criterion()

    @property
    def verb(self) -> str:
        """The name of the `Explainer` method, for error messages."""
        return "contrast" if self.is_contrast else "reason"

    @property
    def exclusion_option(self) -> str:
        """The name of the option that `excluded` came from, for error messages."""
        return "frozen" if self.is_contrast else "exclude"

    def find_passed_options(self, *names: str) -> list[str]:
        """Return the options among `names` that were passed."""
        return [name for name in names if getattr(self, name) is not None]

    def reject_options(self, names: Sequence[str], context: str) -> None:
        """Raise if any of these options was passed, since it would have no effect in `context`."""
        if passed_names := self.find_passed_options(*names):
            raise WhysoError(f"{passed_names[0]}= does not apply to {context}.")

    def require_search_options(self, cause: str) -> None:
        """Raise if an option applies only to a proof. `cause` says why a tree model is searched."""
        for name in self.find_passed_options(*_PROOF_OPTIONS):
            if getattr(self, name) is not False:
                raise WhysoError(f"{name}= is for a proof, which needs a tree model and no masker. {cause}".strip())

    def require_proof_options(self) -> None:
        """Raise if an option applies only to a search, or not to the requested kind of proof."""
        if names := self.find_passed_options(*_SEARCH_OPTIONS):
            raise WhysoError(f"{names[0]}= is for a search. A tree model is searched only if it is given a masker.")
        require_choice("method", self.method, ("auto",) if self.is_contrast else _PROOF_METHODS)
        if self.smallest and self.method != "auto":
            raise WhysoError(f"smallest=True needs method='auto'; got method={self.method!r}.")
        if self.method == "direct":
            self.reject_options(("weights",), "method='direct', which keeps every condition on the row's paths")

    def resolve_target(self, classes: Sequence[object], predicted_index: int) -> int | None:
        """Return the index of the class that a contrast must reach, if any. A reason's `target` is only validated."""
        if self.target is None:
            return None
        target_index = find_class_index(classes, self.target, "target")
        prediction = classes[predicted_index]
        if self.is_contrast and target_index == predicted_index:
            raise WhysoError(f"The model predicts {prediction!r} already.")
        if not self.is_contrast and target_index != predicted_index:
            raise WhysoError(f"The model predicts {prediction!r}, so there is no reason for {classes[target_index]!r}.")
        return target_index if self.is_contrast else None

    def resolve_interval(self, prediction: float, standard_deviation: float) -> Interval:
        """Return the interval in which a regression counts as unchanged. It always contains `prediction`."""
        option = self.interval
        if option is None:
            if not standard_deviation:
                raise WhysoError("The model's spread is not known here. Pass interval=(low, high) for a regression.")
            option = _DEFAULT_INTERVAL_FRACTION * standard_deviation
        try:
            interval = _parse_interval(option, prediction)
        except (TypeError, ValueError):
            raise WhysoError(f"interval must be (low, high) or a distance; got {option!r}.") from None
        if not interval.low <= prediction <= interval.high:
            raise WhysoError(f"The prediction, {prediction:.6g}, is not {interval}.")
        return interval

    def _validate_criterion(self) -> None:
        criteria = self.find_passed_options(*_CRITERION_OPTIONS)
        if len(criteria) > 1:
            raise WhysoError(f"Pass {criteria[0]} or {criteria[1]}, not both.")
        for name in self.find_passed_options("feasible", "score"):
            if not callable(getattr(self, name)):
                raise WhysoError(f"{name} must be a function of the outputs; got {getattr(self, name)!r}.")
        if self.feasible:
            self.reject_options(("target", "output"), "a search with feasible=, which defines the whole test")
        elif self.score:
            raise WhysoError("score= guides a search by a custom test, so it needs feasible= too.")


def _parse_interval(option: Any, prediction: float) -> Interval:
    """Return the interval for a distance from `prediction`, or for `(low, high)` with None as no bound."""
    low, high = option if np.ndim(option) else (prediction - option, prediction + option)
    return Interval(-math.inf if low is None else float(low), math.inf if high is None else float(high))
