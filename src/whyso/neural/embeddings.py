"""Token ids have no gradient, so expected gradients interpolate between their embeddings instead."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from whyso.neural.tape import list_tensors
from whyso.neural.torch_internals import tree_flatten, tree_leaves, tree_unflatten

_REARRANGEMENTS = frozenset(
    {
        *("__getitem__", "__get__", "select", "narrow", "index_select", "split", "chunk", "unbind"),
        *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "repeat"),
        *("t", "transpose", "permute", "movedim", "flip", "roll"),
    }
)
_POINTWISE_ON_IDS = frozenset(
    {
        *("to", "long", "int", "type", "type_as", "cpu", "cuda", "clone", "contiguous", "detach"),
        *("add", "sub", "mul", "remainder", "__mod__", "clamp"),
    }
)


class _Trace(NamedTuple):
    """For each cell of a tensor: the index of its input cell, and its value for the background row and for the row."""

    cell_indices: Tensor
    start: Tensor
    end: Tensor


# Calls an intercepted function again, with each traced argument replaced by the selected field of its trace.
_Replay = Callable[[Callable[[_Trace], Tensor]], Any]


class EmbeddingInterpolator(TorchFunctionMode):
    """Traces input cells to embedding layers, whose results it replaces by points between two rows' embeddings.

    Integers that reach other operations, as masks do, keep the row's values.

    Attributes
    ----------
    embeddings : list of Tensor
        The interpolated embeddings, which are leaves of the autograd graph.
    is_discontinuous : Tensor of shape (points * cells,)
        The cells at which the row's integers act differently from the background row's in another operation.
    unsupported_operation : str
        The name of an operation for which those cells cannot be determined, or "".
    """

    def __init__(
        self,
        inputs: list[Tensor],
        cell_indices: list[Tensor],
        start_inputs: list[Tensor],
        end_inputs: list[Tensor],
        cell_fractions: Tensor,
    ) -> None:
        super().__init__()
        self.embeddings: list[Tensor] = []
        self.is_discontinuous = torch.zeros_like(cell_fractions, dtype=torch.bool)
        self.unsupported_operation = ""
        self._cell_fractions = cell_fractions
        self._embedding_changes: list[tuple[Tensor, Tensor]] = []  # each with its cell indices
        self._traces: dict[int, _Trace] = {}
        self._traced_tensors: list[Tensor] = []  # prevents the reuse of their `id`s
        for tensor, *fields in zip(inputs, cell_indices, start_inputs, end_inputs):
            self._set_trace(tensor, _Trace(*fields))

    def add_contributions(self, gradients: Sequence[Tensor | None], contributions: Tensor) -> None:
        """Add the gradient of each of `embeddings`, times its change, to the cell of its token id."""
        for (cell_indices, change), gradient in zip(self._embedding_changes, gradients):
            if gradient is not None:
                token_contributions = (gradient * change).sum(-1).reshape(-1).to(contributions.dtype)
                contributions.view(-1).index_add_(0, cell_indices.reshape(-1), token_contributions)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = kwargs or {}
        arguments, structure = tree_flatten((args, kwargs))
        traces = {
            position: self._traces[id(argument)]
            for position, argument in enumerate(arguments)
            if id(argument) in self._traces
        }
        if not traces:
            return func(*args, **kwargs)

        def replay(select_field: Callable[[_Trace], Tensor]) -> Any:
            replaced = list(arguments)
            for position, trace in traces.items():
                replaced[position] = select_field(trace)
            replaced_args, replaced_kwargs = tree_unflatten(replaced, structure)
            return func(*replaced_args, **replaced_kwargs)

        if list(traces) == [0]:
            if func is functional.embedding:
                return self._interpolate_embedding(traces[0], lambda ids: func(ids, *args[1:], **kwargs))
            if func is functional.embedding_bag:
                return self._interpolate_bags(traces[0], args[1], kwargs)
        return self._trace_result(getattr(func, "__name__", ""), func(*args, **kwargs), traces, replay)

    def _set_trace(self, tensor: Tensor, trace: _Trace) -> None:
        self._traces[id(tensor)] = trace
        self._traced_tensors.append(tensor)

    def _trace_result(self, name: str, result: Any, traces: dict[int, _Trace], replay: _Replay) -> object:
        """Extend `traces`, which are keyed by argument position, to an operation's result, and return that."""
        tensors = list_tensors(result)
        if not tensors:
            return result
        is_unary = list(traces) == [0]
        if is_unary and name in _REARRANGEMENTS:
            cell_indices = tree_leaves(replay(lambda trace: trace.cell_indices))
            starts = tree_leaves(replay(lambda trace: trace.start))
            ends = tree_leaves(replay(lambda trace: trace.end))
            for tensor, *fields in zip(tensors, cell_indices, starts, ends):
                self._set_trace(tensor, _Trace(*fields))
        elif is_unary and name in _POINTWISE_ON_IDS and _may_hold_ids(traces[0], result):
            end = replay(lambda trace: trace.end)
            start = replay(lambda trace: trace.start)
            if not result.is_floating_point():
                result = end.clone()
            self._set_trace(result, _Trace(traces[0].cell_indices, start, end))
        else:
            integer_traces = [trace for trace in traces.values() if not trace.end.is_floating_point()]
            self._mark_discontinuities(name, integer_traces, tensors[0], replay)
        return result

    def _mark_discontinuities(self, name: str, integer_traces: list[_Trace], result: Tensor, replay: _Replay) -> None:
        for cell_indices, start, end in integer_traces:
            is_pointwise = len(integer_traces) == 1 and result.shape == cell_indices.shape
            if is_pointwise:
                start_result = tree_leaves(replay(lambda trace: trace.start))[0]
                self.is_discontinuous[cell_indices[result != start_result]] = True
            elif cell_indices.ndim == 1 or ((end == 0) | (end == 1)).all():  # lengths, or a mask
                self.is_discontinuous[cell_indices[end != start]] = True
            elif not name.startswith("new_"):
                self.unsupported_operation = name

    def _interpolate_embedding(self, ids: _Trace, embed: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.no_grad():
            start = embed(ids.start)
            change = embed(ids.end) - start
            fractions = self._cell_fractions[ids.cell_indices].unsqueeze(-1).to(start.dtype)
            point = start + fractions * change
        self._embedding_changes.append((ids.cell_indices, change))
        self.embeddings.append(point.requires_grad_())
        return point.clone()  # the network may change its result in place

    def _interpolate_bags(self, ids: _Trace, table: Tensor, options: dict[str, Any]) -> Tensor:
        """Build the bags from a new table, which has a row for each token and a last row for padding."""
        points = self._interpolate_embedding(ids, lambda token_ids: functional.embedding(token_ids, table))
        points = points.flatten(0, -2)
        token_rows = torch.arange(len(points), device=points.device).view_as(ids.end)
        options = options | {"sparse": False}
        padding_id = options.get("padding_idx")
        if padding_id is not None:
            is_padding = ids.end == padding_id
            self.is_discontinuous[ids.cell_indices[is_padding != (ids.start == padding_id)]] = True
            token_rows = token_rows.masked_fill(is_padding, len(points))
            options["padding_idx"] = len(points)
        return functional.embedding_bag(token_rows, functional.pad(points, (0, 0, 0, 1)), **options)


def _may_hold_ids(trace: _Trace, result: Tensor) -> bool:
    """Return whether `result` may still reach an embedding: it is no mask, and no integers have become floats."""
    became_float = result.is_floating_point() and not trace.end.is_floating_point()
    return result.shape == trace.cell_indices.shape and result.dtype != torch.bool and not became_float
