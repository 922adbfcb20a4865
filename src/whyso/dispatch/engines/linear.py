"""Values of a linear model, in closed form."""

from functools import partial

from whyso.dispatch.context import Context
from whyso.dispatch.engines.protocol import NOT_REQUESTED, AttributionOutput
from whyso.dispatch.inputs import Input, TableInput
from whyso.dispatch.methods import AttributionRequest


class LinearEngine:
    """Explains a scikit-learn linear model, alone or at the end of a pipeline, against a background."""

    def find_incompatibility(self, context: Context, data: Input, request: AttributionRequest) -> str | None:
        """Accept a table if the explained output is linear in the model's features."""
        name = request.method_name
        if name not in ("auto", "linear"):
            return NOT_REQUESTED
        if isinstance(data, TableInput) and context.linear and context.explains_raw_outputs(context.linear.outputs):
            return None
        if name == "auto":
            return NOT_REQUESTED
        return (
            "method='linear' is for the raw output of a scikit-learn linear model with a background. Use method='auto'."
        )

    def run_request(self, context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
        """Return interventional values, or conditional ones for `Linear(correlated=True)`."""
        from whyso.linear.explain import Linear

        linear = context.linear
        assert linear is not None and isinstance(data, TableInput)
        method = request.method if isinstance(request.method, Linear) else Linear()
        index = request.resolve_index(("shapley",)) if method.correlated else request.index_name
        value_maps = None
        if method.correlated:
            prepare_maps = partial(linear.prepare_value_maps, data.layout, method.orders, context.seed)
            value_maps = context.cache.get_or_create(("linear", data.layout, method.orders), prepare_maps)
        arrays = linear.compute_attributions(data.model_table, data.layout, value_maps)
        outputs = context.model.proxy.outputs if context.model.proxy else linear.outputs
        absence = "conditional" if method.correlated else None
        return AttributionOutput(arrays, index, outputs, data.layout.players, absence)
