"""Records a network's operations on a `Tape`.

Operations are intercepted where PyTorch dispatches them, below modules and functions. So it does not matter how an
activation was called, or how often. A change in place is recorded as a new value.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from whyso.neural.decompositions import DECOMPOSITIONS
from whyso.neural.inference import disable_fused_kernels
from whyso.neural.tape import Step, Tape, get_operation_name, list_tensors
from whyso.neural.torch_internals import EagerDispatchMode, Operation, get_schema_arguments, tree_flatten

_MIN_CONSTANT = -1e12  # masks attention as minus infinity does, and keeps differences finite


def record_tape(
    function: Callable[[list[Tensor]], Tensor], inputs: list[Tensor], state_tensors: Sequence[Tensor]
) -> Tape | None:
    """Record `function` on a batch of one row. Return None if its result does not depend on `inputs`.

    The tape refers to `state_tensors`, which the function must not change, and has copies of all other constants.
    """
    recorder = _Recorder(inputs, state_tensors)
    with torch.no_grad(), disable_fused_kernels(), _disable_fused_attention():
        with recorder:
            result = function(inputs)
        output_id = recorder.resolve_value_id(result)
    if output_id is None:
        return None
    return Tape(_remove_unused_steps(recorder.steps, output_id), recorder.examples, output_id)


def _remove_unused_steps(steps: list[Step], output_id: int) -> list[Step]:
    used_ids = {output_id}
    used_steps = []
    for step in reversed(steps):
        if used_ids.intersection(step.output_ids):
            used_ids.update(step.input_ids)
            used_steps.append(step)
    return used_steps[::-1]


@contextmanager
def _disable_fused_attention() -> Iterator[None]:
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


class _Write(NamedTuple):
    """An operation in place wrote the value `value_id` to `view`."""

    view: Tensor
    value_id: int


class _TensorState(NamedTuple):
    """A tensor's value, which includes the first `write_count` writes to its storage. A constant has no id."""

    value_id: int | None
    write_count: int


_CONSTANT = _TensorState(None, 0)


class _Recorder(EagerDispatchMode):  # type: ignore[no-untyped-call]
    """Appends a step for each operation that reads a value."""

    def __init__(self, inputs: list[Tensor], state_tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.examples = list(inputs)  # also prevents the reuse of the `id`s in `_states`
        self._state_storages = set(map(_get_storage_key, state_tensors))
        self._writes: defaultdict[int, list[_Write]] = defaultdict(list)
        self._states = {id(tensor): _TensorState(value_id, 0) for value_id, tensor in enumerate(inputs)}

    def __torch_dispatch__(
        self, func: Operation, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = kwargs or {}
        if all(self.resolve_value_id(tensor) is None for tensor in list_tensors((args, kwargs))):
            return func(*args, **kwargs)
        decompose = DECOMPOSITIONS.get(get_operation_name(func), func.decompose)
        with self:
            result = decompose(*args, **kwargs)
        if result is None or result is NotImplemented:
            return self._record_operation(func, args, kwargs)
        return result

    def resolve_value_id(self, tensor: Tensor) -> int | None:
        """Return the id of the tensor's current value, or None for a constant.

        This first records the writes that have changed the tensor through other views of its storage.
        """
        value_id, write_count = self._states.get(id(tensor), _CONSTANT)
        writes = self._writes[_get_storage_key(tensor)]
        for write in writes[write_count:]:
            value_id = self._record_overlay(tensor, value_id, write)
        if value_id is not None:
            self._states[id(tensor)] = _TensorState(value_id, len(writes))
        return value_id

    def _record_operation(self, operation: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> object:
        name = get_operation_name(operation)
        is_in_place = name.endswith("_") and not name.endswith("__")
        changes_shape = is_in_place and torch.Tag.inplace_view in operation.tags
        step = self._create_step(_find_out_of_place(operation) if is_in_place else operation, args, kwargs)
        result = operation(*args, **kwargs)

        previous_id = self._states.get(id(result), _CONSTANT).value_id
        if changes_shape and previous_id is not None:
            self.examples[previous_id] = step.arguments[0]  # a detached view, which still has the previous shape
        for tensor in list_tensors(result):
            value_id = len(self.examples)
            writes = self._writes[_get_storage_key(tensor)]
            if is_in_place and not changes_shape:
                writes.append(_Write(tensor, value_id))
            self._states[id(tensor)] = _TensorState(value_id, len(writes))
            self.examples.append(tensor)
            step.output_ids.append(value_id)
        self.steps.append(step)
        return result

    def _create_step(self, operation: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> Step:
        """Return a step that has no outputs yet."""
        arguments, structure = tree_flatten((args, kwargs))
        step = Step(operation, [], structure, [], [], [])
        for position, argument in enumerate(arguments):
            value_id = self.resolve_value_id(argument) if isinstance(argument, Tensor) else None
            if value_id is None:
                step.arguments.append(self._freeze_constant(argument))
                continue
            step.arguments.append(argument.detach())
            step.input_positions.append(position)
            step.input_ids.append(value_id)
        return step

    def _freeze_constant(self, argument: object) -> object:
        """Return a copy of `argument` that later operations cannot change, with no item below `_MIN_CONSTANT`."""
        if isinstance(argument, float):
            return max(argument, _MIN_CONSTANT)
        if not isinstance(argument, Tensor):
            return argument
        if _get_storage_key(argument) in self._state_storages:
            return argument.detach()
        if argument.is_floating_point():
            return argument.clamp(min=max(_MIN_CONSTANT, torch.finfo(argument.dtype).min))
        return argument.clone()

    def _record_overlay(self, tensor: Tensor, value_id: int | None, write: _Write) -> int | None:
        """Return the id of the tensor's value after `write`, with a new step if the two share any cell."""
        sources_by_offset = torch.full((_count_storage_cells(tensor),), -1, device=tensor.device)
        sources_by_offset[_compute_storage_offsets(write.view)] = torch.arange(write.view.numel(), device=tensor.device)
        source_indices = sources_by_offset[_compute_storage_offsets(tensor)].view(tensor.shape)
        if not (source_indices >= 0).any():
            return value_id

        arguments, structure = tree_flatten(((tensor.clone(), write.view, source_indices), {}))
        input_positions = [1] if value_id is None else [0, 1]
        input_ids = [write.value_id] if value_id is None else [value_id, write.value_id]
        output_id = len(self.examples)
        self.steps.append(Step(overlay_cells, arguments, structure, input_positions, input_ids, [output_id]))
        self.examples.append(tensor)
        return output_id


def _find_out_of_place(operation: Operation) -> Operation:
    """Return the equivalent of an operation in place that returns a new tensor, or `operation` if there is none."""
    name = get_operation_name(operation).removesuffix("_")
    if name == "copy":
        return copy_cells
    if name == "zero":
        return torch.zeros_like
    packet = getattr(torch.ops.aten, name, None)
    for overload_name in packet.overloads() if packet else []:
        overload = getattr(packet, overload_name)
        if _list_argument_types(overload) == _list_argument_types(operation):
            return overload
    return operation


def _list_argument_types(operation: Operation) -> list[str]:
    return [str(argument.type) for argument in get_schema_arguments(operation)]


def copy_cells(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """Return the value of `target` after `target.copy_(source)`."""
    return source.to(target.dtype).expand(target.shape)


def overlay_cells(previous: Tensor, written: Tensor, source_indices: Tensor) -> Tensor:
    """Return the cells of the flattened `written` at `source_indices`, and `previous` where the index is -1."""
    return torch.where(source_indices >= 0, written.reshape(-1)[source_indices], previous)


def _get_storage_key(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _count_storage_cells(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.itemsize


def _compute_storage_offsets(tensor: Tensor) -> Tensor:
    """Return the offset in its storage of each cell of the flattened tensor."""
    offsets = torch.arange(_count_storage_cells(tensor), device=tensor.device)
    return offsets.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).reshape(-1)
