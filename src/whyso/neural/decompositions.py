"""PyTorch's composite operations, decomposed into those for which Deep SHAP has rules.

Each decomposition has the arguments and the results of the ATen operation that it replaces, whose schema names its
keyword parameters. It returns None for arguments that it does not support.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Dim = int | Sequence[int] | None
_BAG_MODE_MEAN, _BAG_MODE_MAX = 1, 2  # 0 is the sum


def _resolve_axes(x: Tensor, dim: Dim) -> list[int]:
    """Return `dim` as nonnegative axes. None and an empty sequence select all axes."""
    axes = [dim] if isinstance(dim, int) else dim
    if not axes:
        return list(range(x.ndim))
    return [axis % x.ndim for axis in axes]


def _apply_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing_axis_count: int = 0) -> Tensor:
    """Return `x * weight + bias`, broadcast over the last `trailing_axis_count` axes of `x`."""
    trailing_shape = [1] * trailing_axis_count
    if weight is not None:
        x = x * weight.view(*weight.shape, *trailing_shape)
    if bias is not None:
        x = x + bias.view(*bias.shape, *trailing_shape)
    return x


def _standardize(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the standardized values, the mean, and the inverse of the standard deviation."""
    mean = x.mean(tuple(axes), keepdim=True)
    centered = x - mean
    variance = centered.square().mean(tuple(axes), keepdim=True)
    scale = (variance + eps).rsqrt()
    return centered * scale, mean, scale


def _apply_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    standardized, mean, scale = _standardize(x, range(-len(shape), 0), eps)
    return _apply_affine(standardized, weight, bias), mean, scale


def _apply_rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> tuple[Tensor, Tensor]:
    if eps is None:
        eps = torch.finfo(x.dtype).eps
    axes = tuple(range(-len(shape), 0))
    mean_square = x.square().mean(axes, keepdim=True)
    scale = (mean_square + eps).rsqrt()
    return _apply_affine(x * scale, weight, None), scale


def _apply_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    row_count: int,
    channel_count: int,
    area: int,
    group_count: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    groups = x.reshape(row_count, group_count, -1)
    standardized, mean, scale = _standardize(groups, [2], eps)
    result = _apply_affine(standardized.view(x.shape), weight, bias, x.ndim - 2)
    return result, mean[..., 0], scale[..., 0]


def _apply_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    uses_batch_statistics: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch also dispatches instance normalization to this operation, with `uses_batch_statistics`."""
    spatial_axis_count = x.ndim - 2
    if uses_batch_statistics:
        standardized, mean, scale = _standardize(x, [0, *range(2, x.ndim)], eps)
        return _apply_affine(standardized, weight, bias, spatial_axis_count), mean.reshape(-1), scale.reshape(-1)
    scale = _apply_affine((running_variance + eps).rsqrt(), weight, None)
    shift = _apply_affine(-running_mean * scale, None, bias)
    return _apply_affine(x, scale, shift, spatial_axis_count), running_mean[:0], running_mean[:0]


def _compute_variance_and_mean(
    x: Tensor, dim: Dim = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    if correction is None:
        correction = 1
    axes = _resolve_axes(x, dim)
    degrees_of_freedom = math.prod(x.shape[axis] for axis in axes) - correction
    centered = x - x.mean(axes, keepdim=True)
    variance = centered.square().sum(axes, keepdim) / degrees_of_freedom
    return variance, x.mean(axes, keepdim)


def _compute_vector_norm(
    x: Tensor, ord: float = 2, dim: Dim = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor | None:
    if not 0 < ord < math.inf:
        return None
    power_sum = x.abs().pow(ord).sum(_resolve_axes(x, dim), keepdim)
    return power_sum.pow(1 / ord)


def _compute_extremum(
    x: Tensor, dim: Dim | Tensor = None, keepdim: bool = False, *, is_maximum: bool, returns_indices: bool
) -> Tensor | tuple[Tensor, Tensor] | None:
    """Reduce `x` with a maximum pooling, so that the rule for poolings applies."""
    if isinstance(dim, Tensor) or not x.ndim:  # `max(x, y)` is pointwise
        return None
    axes = _resolve_axes(x, dim)
    window_size = math.prod(x.shape[axis] for axis in axes)
    signed = x if is_maximum else -x
    windows = signed.movedim(axes, list(range(-len(axes), 0))).reshape(-1, 1, window_size)
    if not x.is_floating_point():
        windows = windows.double()
    maxima, indices = torch.ops.aten.adaptive_max_pool2d(windows, [1, 1])

    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
    extrema: Tensor = maxima if is_maximum else -maxima
    extrema = extrema.view(shape).to(x.dtype)
    if returns_indices and dim is not None:
        return extrema, indices.view(shape)
    return extrema


def _compute_log_sum_exp(x: Tensor, dim: Dim, keepdim: bool = False) -> Tensor:
    axes = _resolve_axes(x, dim)
    maximum = x.amax(axes, keepdim=True)
    result = (x - maximum).exp().sum(axes, keepdim=True).log() + maximum
    return result if keepdim else result.squeeze(axes)


def _apply_softmax(x: Tensor, dim: int, *dtype_options: object) -> Tensor:
    return x.log_softmax(dim).exp()


def _apply_rrelu(x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, *options: object) -> Tensor:
    """In evaluation mode, the slope is the middle of its range."""
    return functional.leaky_relu(x, (lower + upper) / 2)


def _apply_glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


def _apply_embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    """Multiply a membership matrix of shape (bags, ids) with the embeddings."""
    if mode == _BAG_MODE_MAX:
        return None
    positions = torch.arange(len(ids), device=ids.device)
    bag_indices = torch.bucketize(positions, offsets, right=True) - 1
    bags = torch.arange(len(offsets) - include_last_offset, device=ids.device)
    membership = (bag_indices == bags[:, None]).to(table.dtype)
    if padding_idx >= 0:
        membership = membership * (ids != padding_idx).to(table.dtype)
    weights = membership if per_sample_weights is None else membership * per_sample_weights
    result = weights @ functional.embedding(ids, table)
    if mode == _BAG_MODE_MEAN:
        result = result / membership.sum(1, keepdim=True).clamp(min=1)
    # Only the backward pass reads the other three results.
    return result, bag_indices, bag_indices, bag_indices


def apply_lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the hidden state, the cell state and a workspace, as the fused CUDA kernel of an LSTM does."""
    gates = _apply_affine(input_gates, None, input_bias) + _apply_affine(hidden_gates, None, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, gates


def apply_gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    state: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the hidden state and a workspace, as the fused CUDA kernel of a GRU does."""
    input_gates = _apply_affine(input_gates, None, input_bias)
    hidden_gates = _apply_affine(hidden_gates, None, hidden_bias)
    input_reset, input_update, input_candidate = input_gates.chunk(3, 1)
    hidden_reset, hidden_update, hidden_candidate = hidden_gates.chunk(3, 1)
    reset_gate = (input_reset + hidden_reset).sigmoid()
    candidate = (input_candidate + reset_gate * hidden_candidate).tanh()
    update_gate = (input_update + hidden_update).sigmoid()
    return candidate + update_gate * (state - candidate), input_gates


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _apply_layer_norm,
    "_fused_rms_norm": _apply_rms_norm,
    "native_group_norm": _apply_group_norm,
    "native_batch_norm": _apply_batch_norm,
    "var_mean": _compute_variance_and_mean,
    "var": lambda *args, **kwargs: _compute_variance_and_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: _compute_variance_and_mean(*args, **kwargs)[0].sqrt(),
    "linalg_vector_norm": _compute_vector_norm,
    "max": partial(_compute_extremum, is_maximum=True, returns_indices=True),
    "min": partial(_compute_extremum, is_maximum=False, returns_indices=True),
    "amax": partial(_compute_extremum, is_maximum=True, returns_indices=False),
    "amin": partial(_compute_extremum, is_maximum=False, returns_indices=False),
    "logsumexp": _compute_log_sum_exp,
    "_softmax": _apply_softmax,
    "_safe_softmax": _apply_softmax,
    "log_sigmoid_forward": lambda x: (-functional.softplus(-x), x),
    "rrelu_with_noise": _apply_rrelu,
    "glu": _apply_glu,
    "_embedding_bag": _apply_embedding_bag,
    "_embedding_bag_forward_only": _apply_embedding_bag,
    "_thnn_fused_lstm_cell": apply_lstm_cell,
    "_thnn_fused_gru_cell": apply_gru_cell,
}
