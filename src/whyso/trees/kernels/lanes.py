"""SIMD intrinsics for Numba kernels, with one row in each lane.

They use LLVM's portable vectors, so each machine gets its widest instructions. A mask is an integer with one bit per
lane. Offsets count elements from the start of a contiguous array, whatever its shape, and are not bounds-checked.

Each definition receives the Numba types of its arguments, and returns a signature and a code generator. Kernels call
it without `typing_context`, and receive the type that its decorator names.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import addressof, c_char
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from whyso.core.arrays import Array
from whyso.trees.kernels.vectors import (
    INT32,
    LaneVector,
    VectorType,
    emit_broadcast,
    emit_shuffle,
    find_vector_type,
    resolve_lane_count,
)

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

    Definition = tuple[Signature, Callable[..., ir.Value | None]]

ResultT = TypeVar("ResultT")

LANES_8 = np.uint8(8)
LANES_16 = np.uint16(16)
LANES_32 = np.uint32(32)
LANES_64 = np.uint64(64)

PREFETCHED_CELLS = 64  # float64 values per call of `prefetch`
_CACHE_LINE_BYTES = 64


def allocate_aligned(size: int, dtype: type[np.generic] = np.float64, zeroed: bool = False) -> Array:
    """Return a flat array that starts on a cache line. A vector that straddles two lines costs double."""
    item_size = np.dtype(dtype).itemsize
    allocate = np.zeros if zeroed else np.empty
    buffer = allocate(size + _CACHE_LINE_BYTES // item_size, dtype)
    address = addressof(c_char.from_buffer(buffer.data))
    start = -address % _CACHE_LINE_BYTES // item_size
    return buffer[start : start + size]


class _Intrinsic(Generic[ResultT]):
    """A decorator that defines an intrinsic, which returns `ResultT` in a kernel."""

    def __call__(self, define: Callable[..., Definition | None]) -> Callable[..., ResultT]:
        return cast(Callable[..., ResultT], extending.intrinsic(prefer_literal=True)(define))


_returns_vector = _Intrinsic[LaneVector]()
_returns_vectors = _Intrinsic[tuple[LaneVector, ...]]()
_returns_integer = _Intrinsic[int]()
_returns_element = _Intrinsic[Any]()  # its type is the array's dtype
_returns_nothing = _Intrinsic[None]()


def _emit_address(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
    """Emit the address of `args[0][args[1]]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [offset], inbounds=True)


@_returns_integer
def get_lane_count(typing_context: object, lanes: types.Type) -> Definition:
    """Return a `LaneCount` as an int64 constant."""
    return types.int64(lanes), lambda context, *_: context.get_constant(types.int64, resolve_lane_count(lanes))


@_returns_element
def load_scalar(typing_context: object, array: types.Array, offset: types.Integer) -> Definition:
    """Return `array[offset]`, without the test for a negative index."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        return builder.load(_emit_address(context, builder, signature, args))

    return array.dtype(array, offset), emit


@_returns_vector
def load(typing_context: object, array: types.Array, offset: types.Integer, lanes: types.Type) -> Definition:
    """Return `array[offset : offset + lanes]`."""
    vector_type = VectorType(array.dtype, resolve_lane_count(lanes))

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        address = _emit_address(context, builder, signature, args)
        pointer = builder.bitcast(address, context.get_value_type(vector_type).as_pointer())
        return builder.load(pointer, align=1)

    return vector_type(array, offset, lanes), emit


@_returns_vector
def gather(typing_context: object, array: types.Array, offsets: VectorType) -> Definition:
    """Return `array[offsets]` for a vector of offsets."""
    vector_type = VectorType(array.dtype, offsets.count)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        data = context.make_array(array)(context, builder, args[0]).data
        vector = context.get_value_type(vector_type)(None)
        for lane in map(INT32, range(offsets.count)):
            offset = context.cast(builder, builder.extract_element(args[1], lane), offsets.dtype, types.intp)
            value = builder.load(builder.gep(data, [offset]))
            vector = builder.insert_element(vector, value, lane)
        return vector

    return vector_type(array, offsets), emit


@_returns_nothing
def store(typing_context: object, array: types.Array, offset: types.Integer, vector: VectorType) -> Definition | None:
    """Write `vector` to `array`, starting at `offset`. Their dtypes must be equal."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> None:
        address = _emit_address(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return (types.void(array, offset, vector), emit) if vector.dtype == array.dtype else None


@_returns_nothing
def prefetch(typing_context: object, array: types.Array, offset: types.Integer) -> Definition:
    """Request that `PREFETCHED_CELLS` values, starting at `offset`, be loaded into the cache."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> None:
        start = builder.bitcast(_emit_address(context, builder, signature, args), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        hints = [INT32(0), INT32(2), INT32(1)]  # for reading, with moderate locality, into the data cache
        for byte_offset in range(0, 8 * PREFETCHED_CELLS, _CACHE_LINE_BYTES):
            builder.call(function, [builder.gep(start, [INT32(byte_offset)]), *hints])

    return types.void(array, offset), emit


@_returns_vector
def splat(typing_context: object, scalar: types.Number, lanes: types.Type) -> Definition:
    """Return a vector with `scalar` in every lane."""
    vector_type = VectorType(types.unliteral(scalar), resolve_lane_count(lanes))

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        return emit_broadcast(context, builder, vector_type, signature.args[:1], args)[0]

    return vector_type(scalar, lanes), emit


@_returns_vector
def fma(typing_context: object, a: types.Type, b: types.Type, c: types.Type) -> Definition | None:
    """Return `a * b + c`, in one instruction where the machine has one."""
    vector_type = find_vector_type(a, b, c)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        llvm_type = context.get_value_type(signature.return_type)
        function_type = ir.FunctionType(llvm_type, [llvm_type] * 3)
        function_name = f"llvm.fmuladd.v{llvm_type.count}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
        return builder.call(function, emit_broadcast(context, builder, vector_type, signature.args, args))

    return None if vector_type is None else (vector_type(a, b, c), emit)


@_returns_vector
def select(typing_context: object, mask: types.Integer, if_set: types.Type, if_clear: types.Type) -> Definition | None:
    """Return `if_set` in the lanes whose bit of `mask` is set, and `if_clear` in the others."""
    vector_type = find_vector_type(if_set, if_clear)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        lane_count = signature.return_type.count
        bits = builder.trunc(context.cast(builder, args[0], mask, types.uint64), ir.IntType(lane_count))
        condition = builder.bitcast(bits, ir.VectorType(ir.IntType(1), lane_count))
        return builder.select(condition, *emit_broadcast(context, builder, vector_type, signature.args[1:], args[1:]))

    return None if vector_type is None else (vector_type(mask, if_set, if_clear), emit)


def _define_comparison(instruction: str, relation: str) -> Callable[..., int]:
    """Return an intrinsic that compares a vector with a vector or a scalar, and returns a mask."""

    def compare(typing_context: object, left: VectorType, right: types.Type) -> Definition:
        def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
            operands = emit_broadcast(context, builder, left, signature.args, args)
            condition = getattr(builder, instruction)(relation, *operands)
            return builder.zext(builder.bitcast(condition, ir.IntType(left.count)), ir.IntType(64))

        return types.int64(left, right), emit

    return _returns_integer(compare)


is_at_most = _define_comparison("fcmp_ordered", "<=")
is_at_most_or_nan = _define_comparison("fcmp_unordered", "<=")
is_equal = _define_comparison("icmp_unsigned", "==")


@_returns_vector
def truncate_floats(typing_context: object, vector: VectorType) -> Definition:
    """Convert floats to uint64, rounding toward zero. They must be within its range."""
    vector_type = VectorType(types.uint64, vector.count)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        return builder.fptoui(args[0], context.get_value_type(vector_type))

    return vector_type(vector), emit


@_returns_vectors
def transpose(typing_context: object, rows: types.UniTuple) -> Definition:
    """Return the 4 columns of a tuple of 8 vectors of 4 lanes."""
    result_type = types.UniTuple(VectorType(rows.dtype.dtype, 8), 4)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        row_vectors = cgutils.unpack_tuple(builder, args[0])
        # Concatenate rows i and i + 4, then transpose both 4 x 4 halves in two rounds of exchanges.
        vectors = [emit_shuffle(builder, row_vectors[row], row_vectors[row + 4], list(range(8))) for row in range(4)]
        for span in (1, 2):
            low_lanes = [lane + 8 - span if lane & span else lane for lane in range(8)]
            high_lanes = [lane + span for lane in low_lanes]
            exchanged = []
            for row in range(4):
                lane_indices = high_lanes if row & span else low_lanes
                exchanged.append(emit_shuffle(builder, vectors[row & ~span], vectors[row | span], lane_indices))
            vectors = exchanged
        return context.make_tuple(builder, result_type, vectors)

    return result_type(rows), emit


@_returns_integer
def count_bits(typing_context: object, word: types.Integer) -> Definition:
    """Return the number of set bits in `word`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        return context.cast(builder, builder.ctpop(args[0]), word, types.int64)

    return types.int64(word), emit


@_returns_integer
def find_lowest_bit(typing_context: object, word: types.Integer) -> Definition:
    """Return the index of the lowest set bit of `word`, or its bit width if it is 0."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        return context.cast(builder, builder.cttz(args[0], cgutils.false_bit), word, types.int64)

    return types.int64(word), emit
