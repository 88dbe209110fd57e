"""A vector of float32 lanes for Numba, and the few instructions that it does not expose.

Numba keeps an array that a loop accumulates into in memory. A ``Vector`` is a value, so it
stays in registers, and LLVM lowers it to whatever the host's vector width is.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FLOATS_PER_CACHE_LINE = 16


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of ``args[0].flat[args[1]]``, for a contiguous array."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]])


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(ir.FloatType(), lanes), None)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, lanes), None))


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(lanes.literal_value)(lanes), build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, args), pointer)
        return builder.load(address, align=4)

    return Vector(lanes.literal_value)(array, types.int64, lanes), build


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=4)

    return types.void(array, types.int64, vector), build


@intrinsic
def multiply_add(_: Any, scalar: Any, vector: Any, total: Any) -> Any:
    """``scalar * vector + total``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scale = _broadcast(builder, args[0], vector.lanes)
        product = builder.fmul(scale, args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return vector(types.float32, vector, total), build


@intrinsic
def reaches(_: Any, vector: Any, threshold: Any) -> Any:
    """Whether any lane is at least ``threshold``, or is NaN."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fcmp_unordered(">=", args[0], _broadcast(builder, args[1], vector.lanes))
        bits = ir.IntType(vector.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(lanes, bits), bits(0))

    return types.boolean(vector, types.float32), build


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = _address(context, builder, signature, args)
        for lane in range(0, lanes.literal_value, _FLOATS_PER_CACHE_LINE):
            line = builder.bitcast(builder.gep(start, [_I64(lane)]), cgutils.voidptr_t)
            builder.call(hint, [line, _I32(0), _I32(3), _I32(1)])  # Read, keep, data.

    return types.void(array, types.int64, lanes), build


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """``array.flat[offset]``, without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, types.int64), build


@intrinsic
def claim(_: Any, counter: Any, tasks: Any) -> Any:
    """Take the next ``tasks`` tasks from a counter that threads share; returns the first."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, args[1], "monotonic")

    return types.int64(counter, types.int64), build
