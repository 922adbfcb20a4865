"""Selects the Deep SHAP rule for each recorded operation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from whyso.neural import multipliers
from whyso.neural.multipliers import LinearPropagator, Multipliers, Values, create_unsupported_error
from whyso.neural.tape import Step
from whyso.neural.torch_internals import get_schema_arguments, tree_leaves, tree_unflatten

# Linear in all of their tensors, except for the arguments in `_INDEX_ARGUMENTS`.
_LINEAR = frozenset(
    {
        *("add", "sub", "rsub", "neg", "sum", "mean", "cumsum", "trace", "copy_cells", "overlay_cells", "copy"),
        *("expand", "repeat", "t", "transpose", "permute", "flip", "roll", "unfold", "as_strided"),
        *("select", "slice", "split", "unsafe_split", "split_with_sizes", "unsafe_split_with_sizes", "unbind"),
        *("cat", "stack", "tril", "triu", "diagonal", "diag_embed", "constant_pad_nd"),
        *("im2col", "col2im", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
        *("index", "index_select", "gather", "index_put", "index_add", "index_copy", "scatter", "scatter_add"),
        *("where", "fill", "masked_fill"),
    }
)
_LINEAR_PREFIXES = ("avg_pool", "adaptive_avg_pool", "upsample_", "reflection_pad", "replication_pad")
_INDEX_ARGUMENTS = ("index", "indices", "condition", "mask")
_RESHAPES = ("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "clone", "alias", "detach", "lift_fresh")
_PRODUCTS = ("mul", "mm", "bmm", "mv", "dot", "_convolution", "_trilinear")
_PRODUCTS_WITH_BIAS = ("addmm", "addmv", "baddbmm", "convolution")
_CONSTANTS = ("zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty")
_UNTAGGED_POINTWISE = (
    "_to_copy",
    "hardswish",
    "hardsigmoid",
    "_prelu_kernel",
    "softshrink",
    "hardshrink",
    "threshold",
    "leaky_relu",
    "log_sigmoid_forward",
)


class Rule(NamedTuple):
    """`propagate(multipliers, row_values, background_values)` reads the values with `required_ids`."""

    propagate: Callable[[Multipliers, Values, Values], Multipliers]
    required_ids: Sequence[int] = ()


def select_rule(step: Step, examples: Sequence[Tensor]) -> Rule:
    """Return the rule for `step`, or raise if there is none. `examples` has a tensor for each value id."""
    name = step.name
    inputs = [examples[input_id] for input_id in step.input_ids]
    output = examples[step.output_ids[0]]
    all_ids = [*step.input_ids, *step.output_ids]
    is_float = all(tensor.is_floating_point() for tensor in (*inputs, output))

    if name in _CONSTANTS:
        return Rule(partial(multipliers.propagate_constant, step))
    if _is_dense_layer(step):
        return Rule(partial(multipliers.propagate_dense_layer, step.arguments[-1]))
    if name in _RESHAPES and inputs[0].dtype == output.dtype:
        return Rule(partial(multipliers.propagate_reshape, inputs[0].shape))
    if is_float and _is_product(step):
        if len(inputs) == 1:
            return Rule(LinearPropagator(step, inputs))
        return Rule(partial(multipliers.propagate_product, step), step.input_ids)
    if _is_linear(step) and (is_float or not _is_pointwise(step)):
        return Rule(LinearPropagator(step, inputs))
    if name == "relu":
        return Rule(partial(multipliers.propagate_relu, step), step.input_ids)
    if _is_pointwise(step) or name == "masked_fill":
        return Rule(partial(multipliers.propagate_pointwise, step), all_ids)
    if name == "_log_softmax":
        negative_axis = step.arguments[1] % output.ndim - output.ndim
        return Rule(partial(multipliers.propagate_log_softmax, step, negative_axis), step.output_ids)
    if "max_pool" in name and len(step.output_ids) == 2:
        axis_count = 3 if "3d" in name else 2
        return Rule(partial(multipliers.propagate_max_pool, step, axis_count), all_ids)
    if _is_embedding(step, inputs[0], output):
        return Rule(partial(multipliers.propagate_embedding, step), all_ids)
    raise create_unsupported_error(name)


def _is_dense_layer(step: Step) -> bool:
    """Return whether `step` is `mm(x, weight)` or `addmm(bias, x, weight)`, where only `x` is a value."""
    signature = step.name, step.input_positions, len(step.arguments)
    return signature in (("mm", [0], 2), ("addmm", [1], 3))


def _is_product(step: Step) -> bool:
    """Return whether `step` multiplies at most two values, and possibly adds a third."""
    if step.name in _PRODUCTS_WITH_BIAS:
        return len(step.input_ids) <= 3
    return step.name in _PRODUCTS and len(step.input_ids) <= 2


def _is_linear(step: Step) -> bool:
    name = step.name
    divides_by_constant = name == "div" and step.input_positions == [0] and len(step.arguments) == 2
    is_scaling = name == "_to_copy" or divides_by_constant
    is_listed = name in _LINEAR or name.lstrip("_").startswith(_LINEAR_PREFIXES)
    return (is_scaling or is_listed) and not _has_variable_indices(step)


def _is_pointwise(step: Step) -> bool:
    return step.name in _UNTAGGED_POINTWISE or torch.Tag.pointwise in getattr(step.operation, "tags", ())


def _is_embedding(step: Step, ids: Tensor, output: Tensor) -> bool:
    """Return whether `step` selects rows of a constant table by `ids`."""
    if step.name not in ("embedding", "index") or step.input_positions != [1] or ids.dtype == torch.bool:
        return False
    table = step.arguments[0]
    return bool(output.shape == ids.shape + table.shape[1:])


def _has_variable_indices(step: Step) -> bool:
    """Return whether an index or a mask of `step` depends on the network's input."""
    positions_by_argument, _ = tree_unflatten(list(range(len(step.arguments))), step.structure)
    index_positions = [
        positions
        for positions, argument in zip(positions_by_argument, get_schema_arguments(step.operation))
        if argument.name in _INDEX_ARGUMENTS
    ]
    return not set(tree_leaves(index_positions)).isdisjoint(step.input_positions)
