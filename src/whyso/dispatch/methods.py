"""The request for an attribution, and the estimator that its `method` names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from whyso.core.deadline import Deadline
from whyso.core.errors import WhysoError, require_choice
from whyso.core.imports import is_imported
from whyso.estimators.estimate import Estimator, Routes, StoppingCriteria
from whyso.games.evaluator import Evaluator

if TYPE_CHECKING:
    from whyso.methods import Gradient, Linear

Method: TypeAlias = "str | Estimator | Linear | Gradient"

# Each of these has an engine of its own.
FAMILY_METHODS = ("tree", "saabas", "linear", "gradient", "deep")
_DEFAULT_CRITERIA = StoppingCriteria(None, None)


class AttributionRequest(NamedTuple):
    """The options of `attribute`, or of `interactions` if `has_pairs` is true.

    `method_name` is `get_method_name(method)`.
    """

    method: Method
    method_name: str
    index_name: str
    criteria: StoppingCriteria
    y: Any = None
    base_margin: Any = None
    has_pairs: bool = False

    def resolve_index(self, supported_indices: Sequence[str]) -> str:
        """Return the index that is computed. A method without Shapley values gives its own index by default."""
        if self.index_name in supported_indices:
            return self.index_name
        if self.index_name != "shapley":
            raise WhysoError(f"The {self.method_name} method does not give {self.index_name.capitalize()} values.")
        return supported_indices[0]

    def replace_method(self, method: Method) -> "AttributionRequest":
        """Return this request with another method."""
        return self._replace(method=method, method_name=get_method_name(method))


def create_attribution_request(
    method: Method,
    index: str,
    budget: int | None,
    precision: float | None,
    timeout: float | None = None,
    y: object = None,
    base_margin: object = None,
    has_pairs: bool = False,
) -> AttributionRequest:
    """Validate the options of `attribute`, and start the timeout."""
    criteria = _DEFAULT_CRITERIA  # constructing one is a measurable part of a one-row call
    if budget is not None or precision is not None or timeout is not None:
        criteria = StoppingCriteria(budget, precision, Deadline(timeout))
    return AttributionRequest(method, get_method_name(method), index, criteria, y, base_margin, has_pairs)


def get_method_name(method: object) -> str:
    """Return the name by which engines and error messages know `method`."""
    if isinstance(method, str):
        return method
    if is_imported("whyso.methods"):
        from whyso.methods import Gradient, Linear

        # A subclass of these only holds the options of that method.
        if isinstance(method, Linear):
            return "linear"
        if isinstance(method, Gradient):
            return "gradient"
    from whyso.estimators.methods import ESTIMATORS_BY_NAME
    from whyso.estimators.permutation_methods import Causal

    for name, estimator_class in [*ESTIMATORS_BY_NAME.items(), ("causal", Causal)]:
        if type(method) is estimator_class:
            return name
    return f"custom {type(method).__name__}"


def resolve_estimator(request: AttributionRequest) -> tuple[Callable[[Evaluator], Routes], str]:
    """Return a function from a game to the routes of the requested method, and the index that they compute."""
    from whyso.estimators.methods import ESTIMATORS_BY_NAME
    from whyso.estimators.pairs import create_pair_routes

    method: Any = request.method
    if request.has_pairs:
        return partial(create_pair_routes, index=request.index_name, method=method), request.index_name
    if not isinstance(method, Estimator):
        require_choice("method", method, (*ESTIMATORS_BY_NAME, *FAMILY_METHODS))
        method = ESTIMATORS_BY_NAME[method]()
    index = request.resolve_index(method.indices)
    return partial(method.create_routes, index=index), index
