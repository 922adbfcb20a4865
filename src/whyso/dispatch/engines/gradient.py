"""Values from a network's derivatives along the paths from the background to the input."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from whyso import frameworks, maskers
from whyso.core.errors import WhysoError
from whyso.core.imports import is_imported
from whyso.data.background import Background
from whyso.data.mixing import Mixture, build_constant_row
from whyso.data.tables.stack import Stack
from whyso.dispatch.context import Context
from whyso.dispatch.engines.protocol import NOT_REQUESTED, AttributionOutput
from whyso.dispatch.inputs import Input, ItemInput, TableInput
from whyso.dispatch.methods import AttributionRequest
from whyso.estimators.paths import Paths
from whyso.frameworks.detection import find_jax_model
from whyso.games.players import Players
from whyso.models.libraries import detect_library
from whyso.models.output_transform import compute_probabilities
from whyso.models.outputs import Outputs
from whyso.models.predictor import Predictor
from whyso.results.arrays import AttributionArrays

if TYPE_CHECKING:
    from whyso.estimators.gradient_sampling import GradientProvider

_DEFAULT_BATCH_CELLS = 1 << 20  # for a user's gradient function
_NOT_DIFFERENTIABLE = (
    "method='gradient' is for a PyTorch network, a JAX function or a Keras model. For another framework, pass "
    "method=whyso.methods.Gradient(gradient), or subclass whyso.frameworks.Model."
)
_NO_MULTIPLIERS = "method='deep' is for a PyTorch network, or a whyso.frameworks.Model with compute_multipliers."


class GradientEngine:
    """Estimates expected gradients, from a framework's automatic differentiation or from a user's gradient function."""

    def find_incompatibility(self, context: Context, data: Input, request: AttributionRequest) -> str | None:
        """Accept `method="gradient"` or a `Gradient`."""
        if request.method_name != "gradient":
            return NOT_REQUESTED
        if incompatibility := _find_option_incompatibility(context, "gradient"):
            return incompatibility
        if getattr(request.method, "gradient", None) is None:
            return None if _is_network(context, ("torch", "jax")) else _NOT_DIFFERENTIABLE
        if context.transform.output:
            return "With a gradient of your own, the model itself must give the output to explain."
        return None

    def run_request(self, context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
        """Return the Aumann-Shapley values of each row."""
        from whyso.estimators.gradients import DEFAULT_GRADIENT_PRECISION, UserGradientProvider
        from whyso.frameworks.paths import create_gradient_provider, select_batch_size

        index = request.resolve_index(("aumann-shapley",))
        paths, players = _build_paths(context, data, "gradient")
        if gradient_function := getattr(request.method, "gradient", None):
            predictor = context.model.calling_adapter.get_predictor(probabilities=False)
            batch_size = context.batch_size or 1 + _DEFAULT_BATCH_CELLS // len(paths.column_to_player)
            arrays = _integrate(context, request, paths, UserGradientProvider(predictor, gradient_function, batch_size))
            outputs = predictor.outputs
        elif model := _find_framework_model(context, paths):
            predictor = model.to_predictor()
            provider = create_gradient_provider(model, predictor, context.batch_size or select_batch_size(paths))
            arrays = _integrate(context, request, paths, provider)
            outputs = _describe_framework_outputs(context, predictor, arrays)
        else:
            from whyso.neural.gradients import NetworkGradientProvider

            arrays = _integrate(
                context, request, paths, NetworkGradientProvider(context.network, paths, context.batch_size)
            )
            outputs = _describe_network_outputs(context, arrays)
        return AttributionOutput(arrays, index, outputs, players, precision=DEFAULT_GRADIENT_PRECISION)


class DeepEngine:
    """Averages the DeepLIFT multipliers of a PyTorch network or a `frameworks.Model` over the background."""

    def find_incompatibility(self, context: Context, data: Input, request: AttributionRequest) -> str | None:
        """Accept `method="deep"`."""
        if request.method_name != "deep":
            return NOT_REQUESTED
        if incompatibility := _find_option_incompatibility(context, "deep"):
            return incompatibility
        return None if _is_network(context, ("torch",)) else _NO_MULTIPLIERS

    def run_request(self, context: Context, data: Input, request: AttributionRequest) -> AttributionOutput:
        """Return the Deep SHAP values of each row."""
        from whyso.estimators.gradients import DEFAULT_GRADIENT_PRECISION
        from whyso.frameworks.paths import compute_multiplier_values, select_batch_size

        index = request.resolve_index(("deep",))
        paths, players = _build_paths(context, data, "deep")
        budget = request.criteria.budget
        if budget is not None and budget < len(paths.background):
            raise WhysoError(
                f"budget={budget} is too small for method='deep', which uses all {len(paths.background):,} "
                "background rows."
            )
        if model := _find_framework_model(context, paths, prefers_torch=True):
            predictor = model.to_predictor()
            batch_size = context.batch_size or select_batch_size(paths)
            arrays = compute_multiplier_values(model, predictor, paths, batch_size, context.workers)
            outputs = _describe_framework_outputs(context, predictor, arrays)
        else:
            from whyso.neural.deep import compute_deep_values

            arrays = compute_deep_values(context.network, paths, context.workers)
            outputs = _describe_network_outputs(context, arrays)
        return AttributionOutput(arrays, index, outputs, players, precision=DEFAULT_GRADIENT_PRECISION)


def _find_option_incompatibility(context: Context, method_name: str) -> str | None:
    if context.transform.link or context.transform.output == "log_loss":
        return f"The {method_name} method does not take a link or output='log_loss'."
    if context.resolver.fixed is not None:
        return f"The {method_name} method cannot hold players fixed. Use method='auto'."
    return None


def _is_network(context: Context, libraries: tuple[str, ...]) -> bool:
    """Return whether the model is a `frameworks.Model`, or can be a function of the arrays of one of `libraries`."""
    source = context.model.source
    if isinstance(source, frameworks.Model):
        return True
    return callable(source) and detect_library(source) is None and any(map(is_imported, libraries))


def _find_framework_model(context: Context, paths: Paths, prefers_torch: bool = False) -> frameworks.Model | None:
    """Return the model, followed by the user's output function, or None if it is PyTorch's.

    With `prefers_torch`, a plain function is taken for a function of tensors unless the data is JAX arrays.
    """
    source = context.model.source
    has_jax_data = isinstance(paths.rows, Stack) and paths.rows.structure.is_jax
    model: frameworks.Model | None = None
    if isinstance(source, frameworks.Model):
        model = source
    elif has_jax_data or not prefers_torch:
        example = paths.rows.select_rows(slice(0, 1)) if len(paths.rows) else paths.background.first_row
        model = find_jax_model(source, example)
    output = context.transform.output
    return model.compose_output(output) if model and callable(output) else model


def _describe_framework_outputs(context: Context, predictor: Predictor, arrays: AttributionArrays) -> Outputs:
    if context.transform.needs_probabilities and len(arrays.base):
        # Raises unless the outputs are probabilities.
        compute_probabilities(predictor.outputs, np.vstack([arrays.prediction, arrays.base]))
    return context.transform.describe_outputs(predictor.outputs, arrays.base.shape[1])


def _describe_network_outputs(context: Context, arrays: AttributionArrays) -> Outputs:
    network = context.network
    return context.transform.describe_outputs(network.describe_outputs(network.output_count), arrays.base.shape[1])


def _integrate(
    context: Context, request: AttributionRequest, paths: Paths, provider: GradientProvider
) -> AttributionArrays:
    from whyso.estimators.gradients import DEFAULT_GRADIENT_PRECISION, compute_expected_gradients
    from whyso.estimators.timed import integrate_in_time

    integrate = partial(compute_expected_gradients, paths, provider, seed=context.seed, workers=context.workers)
    endpoint_count = 1 + len(paths.background)
    return integrate_in_time(integrate, request.criteria, endpoint_count, DEFAULT_GRADIENT_PRECISION)


def _build_paths(context: Context, data: Input, method_name: str) -> tuple[Paths, Players]:
    built = _build_table_paths(context, data) if isinstance(data, TableInput) else _build_image_paths(context, data)
    if built is None:
        raise WhysoError(
            f"The {method_name} method needs a background, or an image as an array or tensor whose absent regions "
            "take a colour or a blur. For a text, pass token ids and a background of token ids."
        )
    return built


def _build_table_paths(context: Context, data: TableInput) -> tuple[Paths, Players] | None:
    background = context.background
    if isinstance(context.masker, maskers.Constant):
        background = Background(build_constant_row(data.model_table, context.masker.value))
    if background is None:
        return None
    players = data.layout.players
    return Paths(data.model_table, background, data.layout.column_to_player, len(players)), players


def _build_image_paths(context: Context, data: ItemInput) -> tuple[Paths, Players] | None:
    """Return the path from the image in which every region is absent to the image itself."""
    from whyso.agnostic.inputs import build_item_inputs

    if not isinstance(data.masker, maskers.Image):
        return None
    masked = data.masker.split(data.item)
    players = build_item_inputs(Predictor(len), masked, context.resolver).players
    _, region_to_player = context.resolver.group_players(masked.players)
    full_coalition = np.ones((1, len(region_to_player)), bool)
    batch = masked.render(full_coalition, np.zeros(1, np.intp))
    if not isinstance(batch, Mixture) or not batch.cell_to_player:
        return None
    cell_to_player = region_to_player[batch.cell_to_player.native[0]]
    return Paths(batch.row, Background(batch.background), cell_to_player, len(players)), players
