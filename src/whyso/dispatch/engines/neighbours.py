"""Values from the nearest training rows."""

from whyso.core.errors import WhysoError
from whyso.dispatch.context import Context
from whyso.dispatch.engines.protocol import NOT_REQUESTED, AttributionOutput
from whyso.dispatch.inputs import Input, TableInput
from whyso.dispatch.methods import AttributionRequest


class NeighboursEngine:
    """Answers every request for a `surrogates.Neighbours` model, which no other engine can evaluate."""

    def find_incompatibility(self, context: Context, data: Input, request: AttributionRequest) -> str | None:
        """Accept a `Neighbours` model."""
        return None if context.model.neighbours else NOT_REQUESTED

    def run_request(self, context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
        """Return the leave-one-out values of the neighbours' mean score."""
        neighbours = context.model.neighbours
        assert neighbours is not None and isinstance(data, TableInput)
        is_default = request.method_name == "auto" and request.index_name == "shapley" and not request.has_pairs
        if not is_default or not context.explains_raw_outputs(neighbours.outputs):
            raise WhysoError("The neighbours' values take no method, index, output or fixed columns.")
        arrays = neighbours.compute_attributions(data.model_table, data.layout, context.workers)
        return AttributionOutput(arrays, "leave-one-out", neighbours.outputs, data.layout.players)
