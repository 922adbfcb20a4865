"""The Numba type of a short vector, its arithmetic operators, and the LLVM helpers that `lanes.py` builds on.

`LaneCount` and `LaneVector` are for annotations only.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from llvmlite import ir
from numba import extending, types

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.datamodel import DataModelManager
    from numba.core.typing import Signature

# A constant, or an unsigned integer whose bit width is the count. A kernel is compiled for each such type.
LaneCount = int | np.uint8 | np.uint16 | np.uint32 | np.uint64

INT32 = ir.IntType(32)


class LaneVector(Protocol):
    """One value per lane. A scalar operand is broadcast to every lane."""

    def __add__(self, other: LaneVector | float) -> LaneVector: ...
    def __sub__(self, other: LaneVector | float) -> LaneVector: ...
    def __rsub__(self, other: float) -> LaneVector: ...
    def __mul__(self, other: LaneVector | float) -> LaneVector: ...
    def __rtruediv__(self, other: float) -> LaneVector: ...
    def __and__(self, other: LaneVector | int) -> LaneVector: ...
    def __or__(self, other: LaneVector | int) -> LaneVector: ...
    def __lshift__(self, other: LaneVector | int) -> LaneVector: ...
    def __rshift__(self, other: LaneVector | int) -> LaneVector: ...


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of `count` lanes of `dtype`."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype}, {count})")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    """Represents a `VectorType` as an LLVM vector."""

    def __init__(self, manager: DataModelManager, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


extending.register_model(VectorType)(_VectorModel)


def find_vector_type(*operand_types: types.Type) -> types.Type | None:
    """Return the first of `operand_types` that is a vector, or None."""
    return next((operand_type for operand_type in operand_types if isinstance(operand_type, VectorType)), None)


def resolve_lane_count(count_type: types.Type) -> int:
    """Return the number that the Numba type of a `LaneCount` encodes."""
    if isinstance(count_type, types.Literal):
        return int(count_type.literal_value)
    if count_type.signed:
        raise TypeError(f"A lane count must be a constant or unsigned; got {count_type}. Name the parameter `lanes`.")
    return int(count_type.bitwidth)


def emit_shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lane_indices: list[int]) -> ir.Value:
    """Emit a selection of lanes from the concatenation of two vectors."""
    mask = ir.Constant(ir.VectorType(INT32, len(lane_indices)), lane_indices)
    return builder.shuffle_vector(first, second, mask)


def emit_broadcast(
    context: BaseContext,
    builder: ir.IRBuilder,
    vector_type: types.Type,
    operand_types: Sequence[types.Type],
    operands: Sequence[ir.Value],
) -> list[ir.Value]:
    """Return the operands, with each scalar broadcast to `vector_type`."""
    vectors = []
    for operand_type, operand in zip(operand_types, operands):
        if isinstance(operand_type, VectorType):
            vectors.append(operand)
            continue
        scalar = context.cast(builder, operand, operand_type, vector_type.dtype)
        undefined = context.get_value_type(vector_type)(ir.Undefined)
        first_lane = builder.insert_element(undefined, scalar, INT32(0))
        vectors.append(emit_shuffle(builder, first_lane, first_lane, [0] * vector_type.count))
    return vectors


def _register_operator(
    operation: Callable[..., object], float_instruction: str | None, integer_instruction: str | None
) -> None:
    def create_typer(typing_context: object) -> Callable[..., types.Type | None]:
        return lambda left, right: find_vector_type(left, right)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        vector_type = signature.return_type
        instruction = float_instruction if isinstance(vector_type.dtype, types.Float) else integer_instruction
        operands = emit_broadcast(context, builder, vector_type, signature.args, args)
        return getattr(builder, str(instruction))(*operands)

    extending.type_callable(operation)(create_typer)
    for operand_types in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        extending.lower_builtin(operation, *operand_types)(emit)


_register_operator(operator.add, "fadd", "add")
_register_operator(operator.sub, "fsub", "sub")
_register_operator(operator.mul, "fmul", "mul")
_register_operator(operator.truediv, "fdiv", None)
_register_operator(operator.and_, None, "and_")
_register_operator(operator.or_, None, "or_")
_register_operator(operator.lshift, None, "shl")
_register_operator(operator.rshift, None, "lshr")
