"""How operations propagate multipliers from their outputs to their inputs (Shrikumar, Greenside and Kundaje, 2017).

A multiplier is the change in the network's output per change in a value, between a row and a background row. Every
rule keeps `sum(multipliers * change)` the same on both sides of its operation, so the attributions add up.

Multipliers have the leading axes (outputs, rows, background rows), of which the last two may have length 1. Row values
have the leading axes (rows, 1), and background values (1, background rows). In formulas, `x` is a row's value and `r`
the background row's.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from whyso.core.errors import WhysoError
from whyso.neural.inference import multiply_transposed
from whyso.neural.tape import Step

Values = Mapping[int, Tensor]  # by value id
Multipliers = Sequence[Tensor | None]  # one for each input or output of a step; None stands for zeros

_VALUE_AXES = 2  # the number of leading axes of a value
_MULTIPLIER_AXES = 3


def create_unsupported_error(operation_name: str) -> WhysoError:
    """Return the error for an operation that has no rule."""
    return WhysoError(
        f"Deep SHAP has no rule for the operation {operation_name!r} with these arguments. Use method='gradient'."
    )


class LinearPropagator:
    """Multiplies by the Jacobian of a linear operation, which is the same at every point."""

    def __init__(self, step: Step, input_examples: Sequence[Tensor]) -> None:
        self.inputs = []
        for example in input_examples:
            dtype = example.dtype if example.is_floating_point() else torch.float32
            self.inputs.append(torch.zeros(example.shape, dtype=dtype, device=example.device, requires_grad=True))
        with torch.enable_grad():
            self.outputs = step(*self.inputs)

    def __call__(self, multipliers: Multipliers, row_values: Values, background_values: Values) -> Multipliers:
        """Return the multipliers of the inputs."""
        reached = [
            (output, multiplier)
            for output, multiplier in zip(self.outputs, multipliers)
            if multiplier is not None and output.requires_grad
        ]
        if not reached:
            return [None] * len(self.inputs)
        leading_shape = np.broadcast_shapes(*(multiplier.shape[:_MULTIPLIER_AXES] for _, multiplier in reached))
        flat_multipliers = [
            multiplier.expand(*leading_shape, *output.shape).flatten(0, _MULTIPLIER_AXES - 1).to(output.dtype)
            for output, multiplier in reached
        ]
        outputs = [output for output, _ in reached]
        backpropagate = partial(torch.autograd.grad, outputs, self.inputs, retain_graph=True, materialize_grads=True)
        gradients = torch.vmap(backpropagate)(flat_multipliers)
        return [torch.unflatten(gradient, 0, leading_shape) for gradient in gradients]


def propagate_constant(
    step: Step, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Return no multipliers, for an operation that reads only the shapes and dtypes of its inputs."""
    return [None] * len(step.input_ids)


def propagate_dense_layer(
    weight: Tensor, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Propagate through a product with the constant matrix `weight`, faster than `LinearPropagator` does."""
    return [multiply_transposed(_get_first(multipliers), weight)]


def propagate_reshape(
    input_shape: Sequence[int], multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Reshape the multipliers to `input_shape`."""
    multiplier = _get_first(multipliers)
    return [multiplier.reshape(*multiplier.shape[:_MULTIPLIER_AXES], *input_shape)]


def propagate_product(
    step: Step, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Multiply by the Jacobian at the midpoint, which gives each of two factors its Shapley value."""
    midpoints = [(row_values[input_id] + background_values[input_id]) / 2 for input_id in step.input_ids]
    multiplier = _get_first(multipliers)
    if step.name == "mul":
        return [
            _sum_to_shape(multiplier * _align_axes(other_factor, multiplier.ndim - 1), factor)
            for factor, other_factor in zip(midpoints, midpoints[::-1])
        ]

    def propagate_pair(pair_multipliers: Tensor, *factors: Tensor) -> Sequence[Tensor]:
        backpropagate = torch.func.vjp(lambda *inputs: step(*inputs)[0], *factors)[1]
        factor_multipliers: Sequence[Tensor] = torch.vmap(backpropagate)(pair_multipliers)
        return factor_multipliers

    pair_shape = midpoints[0].shape[:_VALUE_AXES]
    flat_multiplier = multiplier.expand(-1, *pair_shape, *multiplier.shape[_MULTIPLIER_AXES:]).flatten(1, 2)
    flat_midpoints = [midpoint.flatten(0, 1) for midpoint in midpoints]
    propagate_pairs = torch.vmap(propagate_pair, in_dims=(1, *[0] * len(midpoints)), out_dims=1)
    return [torch.unflatten(result, 1, pair_shape) for result in propagate_pairs(flat_multiplier, *flat_midpoints)]


def propagate_relu(step: Step, multipliers: Multipliers, row_values: Values, background_values: Values) -> Multipliers:
    """Apply the rescale rule in a form without cancellation: `(max(x, 0) + max(r, 0)) / (|x| + |r|)`."""
    x = row_values[step.input_ids[0]]
    r = background_values[step.input_ids[0]]
    magnitudes = x.abs().clamp_(min=torch.finfo(x.dtype).tiny) + r.abs()
    slopes = (x.relu() + r.relu()).div_(magnitudes)
    multiplier = _get_first(multipliers)
    if len(multiplier) == 1:  # with one output, the product fits in `slopes`
        return [slopes[None].mul_(multiplier)]
    return [slopes * multiplier]


def propagate_pointwise(
    step: Step, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Apply the rescale rule: the change of the output, divided by that of the input.

    Several inputs change one at a time. The result is the mean over their order and its reverse.
    """
    multiplier = _get_first(multipliers)
    dtype = multiplier.dtype
    (output_id,) = step.output_ids
    row_output = row_values[output_id].to(dtype)
    background_output = background_values[output_id].to(dtype)
    row_inputs = [_align_axes(row_values[input_id], row_output.ndim) for input_id in step.input_ids]
    background_inputs = [_align_axes(background_values[input_id], row_output.ndim) for input_id in step.input_ids]

    forward = [background_output, *_compute_mixed_outputs(step, background_inputs, row_inputs, dtype), row_output]
    backward = [row_output, *_compute_mixed_outputs(step, row_inputs, background_inputs, dtype), background_output]
    derivatives = _compute_derivatives(step, row_inputs, row_output)
    rounding_error = 2 * torch.finfo(dtype).eps * row_output.abs().nan_to_num(posinf=0)

    input_multipliers = []
    for index, (x, r, derivative) in enumerate(zip(row_inputs, background_inputs, derivatives)):
        output_change = forward[index + 1] - forward[index]
        if len(row_inputs) > 1:
            output_change = (output_change + backward[index] - backward[index + 1]) / 2
        input_change = x - r if x.is_floating_point() else (x.long() - r.long()).to(dtype)
        # Where the derivative accounts for the change, the quotient would only add rounding noise.
        residual = torch.addcmul(output_change, derivative, input_change, value=-1).abs_()
        quotients = (output_change / input_change).nan_to_num_(0, 0, 0)
        slopes = torch.where(residual > rounding_error, quotients, derivative)
        input_multipliers.append(_sum_to_shape(multiplier * slopes, row_values[step.input_ids[index]]))
    return input_multipliers


def propagate_log_softmax(
    step: Step, axis: int, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Attribute the normalizer's change to the inputs, weighted by the logarithmic means of their probabilities."""
    x = row_values[step.output_ids[0]]
    r = background_values[step.output_ids[0]]
    distance = (x - r).abs_().clamp_(min=math.sqrt(torch.finfo(x.dtype).tiny))
    logarithmic_means = torch.maximum(x.exp(), r.exp()) * -torch.expm1(-distance) / distance
    weights = logarithmic_means / logarithmic_means.sum(axis, keepdim=True)
    multiplier = _get_first(multipliers)
    return [multiplier - weights * multiplier.sum(axis, keepdim=True)]


def propagate_max_pool(
    step: Step, axis_count: int, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Attribute each window's change to the cell that holds the larger of its two maxima."""
    if multipliers[1] is not None:
        raise create_unsupported_error("argmax")
    value_ids = *step.input_ids, *step.output_ids
    x, row_maxima, row_indices = (row_values[value_id].flatten(-axis_count) for value_id in value_ids)
    r, background_maxima, background_indices = (
        background_values[value_id].flatten(-axis_count) for value_id in value_ids
    )
    output_change = row_maxima - background_maxima
    indices = torch.where(output_change >= 0, row_indices, background_indices)
    flat_shape = (*output_change.shape[:-1], x.shape[-1])
    input_change = x.expand(flat_shape).gather(-1, indices) - r.expand(flat_shape).gather(-1, indices)
    slopes = output_change.div_(input_change).nan_to_num_(1.0)

    window_multipliers = _get_first(multipliers).flatten(-axis_count) * slopes
    cell_multipliers = window_multipliers.new_zeros(len(window_multipliers), *flat_shape)
    cell_multipliers.scatter_add_(-1, indices.expand(window_multipliers.shape), window_multipliers)
    spatial_shape = row_values[step.input_ids[0]].shape[-axis_count:]
    return [torch.unflatten(cell_multipliers, -1, spatial_shape)]


def propagate_embedding(
    step: Step, multipliers: Multipliers, row_values: Values, background_values: Values
) -> Multipliers:
    """Treat a token id as a number, whose change receives the whole contribution of its embedding."""
    input_id = step.input_ids[0]
    output_id = step.output_ids[0]
    id_change = row_values[input_id] - background_values[input_id]
    contributions = _get_first(multipliers) * (row_values[output_id] - background_values[output_id])
    token_contributions = contributions.reshape(len(contributions), *id_change.shape, -1).sum(-1)
    return [token_contributions / torch.where(id_change == 0, 1, id_change)]


def _get_first(multipliers: Multipliers) -> Tensor:
    """Return the multipliers of a step's first output. A step that no multiplier reaches is never propagated."""
    multiplier = multipliers[0]
    assert multiplier is not None
    return multiplier


def _align_axes(value: Tensor, axis_count: int) -> Tensor:
    """Insert axes after the leading two, so that `value` broadcasts as it did in the network."""
    new_axes = [1] * (axis_count - value.ndim)
    return value.reshape(*value.shape[:_VALUE_AXES], *new_axes, *value.shape[_VALUE_AXES:])


def _sum_to_shape(multiplier: Tensor, value: Tensor) -> Tensor:
    """Sum `multiplier` over the axes along which the network broadcast `value`."""
    leading_shape = multiplier.shape[:_MULTIPLIER_AXES]
    aligned_shape = _align_axes(value, multiplier.ndim - 1).shape[_VALUE_AXES:]
    summed = multiplier.sum_to_size(*leading_shape, *aligned_shape)
    return summed.reshape(*leading_shape, *value.shape[_VALUE_AXES:])


def _compute_mixed_outputs(
    step: Step, start_inputs: list[Tensor], end_inputs: list[Tensor], dtype: torch.dtype
) -> list[Tensor]:
    """Return the step's output after the first 1, 2, ..., n - 1 of its n inputs have changed to `end_inputs`."""
    return [
        step(*end_inputs[:changed_count], *start_inputs[changed_count:])[0].to(dtype)
        for changed_count in range(1, len(start_inputs))
    ]


def _compute_derivatives(step: Step, inputs: list[Tensor], output: Tensor) -> list[Tensor]:
    """Return the partial derivatives of a pointwise step, with 0 wherever one is undefined."""
    with torch.enable_grad():
        leaves = [tensor.expand(output.shape).clone().requires_grad_(tensor.is_floating_point()) for tensor in inputs]
        float_leaves = [leaf for leaf in leaves if leaf.requires_grad]
        total = step(*leaves)[0].sum()
        gradients = torch.autograd.grad(total, float_leaves, materialize_grads=True) if total.requires_grad else ()
    derivatives = {
        id(leaf): gradient.nan_to_num(0, 0, 0).to(output.dtype) for leaf, gradient in zip(float_leaves, gradients)
    }
    return [derivatives.get(id(leaf), output.new_zeros(())) for leaf in leaves]
