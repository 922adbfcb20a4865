"""The interface of an engine, and the selection among engines."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from whyso.core.errors import WhysoError
from whyso.dispatch.context import Context
from whyso.dispatch.inputs import Input
from whyso.estimators.estimate import DEFAULT_PRECISION
from whyso.games.players import Players
from whyso.models.outputs import Outputs
from whyso.results.arrays import AttributionArrays

RequestT = TypeVar("RequestT", contravariant=True)
OutputT = TypeVar("OutputT", covariant=True)

# The incompatibility of an engine that the request does not ask for, which is not worth reporting.
NOT_REQUESTED = ""


class Engine(Protocol[RequestT, OutputT]):
    """Answers the requests that suit one family of algorithms. It never ignores an option."""

    def find_incompatibility(self, context: Context, data: Input, request: RequestT) -> str | None:
        """Return None if this engine can answer `request`. Otherwise return the cause, or `NOT_REQUESTED`."""

    def run_request(self, context: Context, data: Input, request: RequestT) -> OutputT:
        """Answer a request for which `find_incompatibility` returned None."""


class AttributionOutput(NamedTuple):
    """The arrays that an attribution engine computed, with the facts that label them.

    `absence` replaces the masker's word for what an absent player is. `notes` follow those of the context.
    `precision` is the default standard error, as a fraction of the largest value, that counts as converged.
    """

    arrays: AttributionArrays
    index_name: str
    outputs: Outputs
    players: Players
    absence: str | None = None
    notes: tuple[str, ...] = ()
    precision: float = DEFAULT_PRECISION


def select_engine(
    engines: Sequence[Engine[RequestT, OutputT]], context: Context, data: Input, request: RequestT
) -> Engine[RequestT, OutputT]:
    """Return the first of `engines` that can answer `request`, or raise with their incompatibilities."""
    incompatibilities = []
    for engine in engines:
        incompatibility = engine.find_incompatibility(context, data, request)
        if incompatibility is None:
            return engine
        incompatibilities.append(incompatibility)
    raise WhysoError(" ".join(filter(None, incompatibilities)))
