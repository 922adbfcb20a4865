"""The recorded operations that lead from one input of a network to its outputs, which can be run again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from whyso.neural.torch_internals import Operation, TreeSpec, tree_leaves, tree_structure, tree_unflatten


@dataclass(frozen=True, eq=False)
class Step:
    """One operation. Every tensor that depends on the network's input is a value, and has an id.

    `arguments` is the operation's `(args, kwargs)`, flattened according to `structure`. The argument at
    `input_positions[i]` is the value `input_ids[i]`, and all others are constants.
    """

    operation: Operation
    arguments: list[Any]
    structure: TreeSpec
    input_positions: list[int]
    input_ids: list[int]
    output_ids: list[int]

    @property
    def name(self) -> str:
        """The operation's name, without its overload."""
        return get_operation_name(self.operation)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the operation's output tensors for other values of its inputs."""
        arguments = list(self.arguments)
        for position, value in zip(self.input_positions, inputs):
            arguments[position] = value
        if self._has_flat_arguments:
            return list_tensors(self.operation(*arguments))
        args, kwargs = tree_unflatten(arguments, self.structure)
        return list_tensors(self.operation(*args, **kwargs))

    @cached_property
    def _has_flat_arguments(self) -> bool:
        flat_args = (0,) * len(self.arguments)
        return bool(self.structure == tree_structure((flat_args, {})))


class Tape(NamedTuple):
    """Steps in execution order. The network's inputs have the first value ids.

    `examples[value_id]` is the tensor that was recorded. Only its shape and dtype are reliable, since the network may
    have changed it in place afterwards.
    """

    steps: list[Step]
    examples: list[Tensor]
    output_id: int

    def compute_values(self, inputs: Sequence[Tensor], value_ids: Sequence[int]) -> dict[int, Tensor]:
        """Return the values with `value_ids` for each row of `inputs`, stacked along a new first axis."""
        last_readers = {
            input_id: step for step in self.steps for input_id in step.input_ids if input_id not in value_ids
        }

        def run_steps(*row_inputs: Tensor) -> list[Tensor]:
            values = dict(enumerate(row_inputs))
            for step in self.steps:
                outputs = step(*(values[input_id] for input_id in step.input_ids))
                values.update(zip(step.output_ids, outputs))
                for input_id in step.input_ids:
                    if last_readers.get(input_id) is step:
                        values.pop(input_id, None)
            return [values[value_id] for value_id in value_ids]

        if len(inputs[0]) == 1:
            results = [value[None] for value in run_steps(*inputs)]
        else:
            results = torch.vmap(run_steps)(*(tensor.unsqueeze(1) for tensor in inputs))
        return dict(zip(value_ids, results))


def get_operation_name(operation: Operation) -> str:
    """Return the name of an operation without its overload: "add" for `aten.add.Tensor`."""
    return str(operation.__name__).partition(".")[0]


def list_tensors(nested: object) -> list[Tensor]:
    """Return the tensors in nested tuples, lists and dicts."""
    if isinstance(nested, Tensor):
        return [nested]
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
