"""A 16-lane vector type for numba.

LLVM maps it onto whatever the processor has (AVX-512, AVX2, NEON). Arrays are indexed as if flat, without
bounds checks. A uint16 array holds bfloat16 and is computed on as float32; float64 is there for `gradcheck`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, overload, register_model

LANES = 16
_FLAGS = ("contract", "reassoc", "nsz")  # not `nnan`: a diverged model must still show its NaNs
INT = ir.IntType(32)
INTS = ir.VectorType(INT, LANES)

intrinsic: Any = numba.extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = types.float64 if dtype == types.float64 else types.float32
        super().__init__(f"Vector({self.dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * LANES)


def broadcast(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, INT(0))
    return builder.shuffle_vector(single, single, constant(INTS, 0))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def address_of(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> tuple[Any, Any]:
    element = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    stored = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(element, stored.as_pointer()), stored


def _lanes_below(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INTS(list(range(LANES))), broadcast(builder, builder.trunc(count, INT)))


def store_lanes(builder: Any, value: Any, address: Any, count: Any) -> None:
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, tail):
        with whole:
            builder.store(value, address, align=1)
        with tail:
            name = f"llvm.masked.store.{_suffix(value.type)}.p0"
            call(builder, name, ir.VoidType(), value, address, INT(1), _lanes_below(builder, count))


def rounded_to_bf16(builder: Any, value: Any) -> Any:
    """The upper half of each lane's bits, rounded to nearest with ties to even, in the lower half."""
    bits = builder.bitcast(value, INTS)
    sixteen = constant(INTS, 16)
    odd = builder.and_(builder.lshr(bits, sixteen), constant(INTS, 1))
    return builder.lshr(builder.add(bits, builder.add(odd, constant(INTS, 0x7FFF))), sixteen)


@intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Up to `count` values from `index` on; the other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, stored = address_of(context, builder, array, *arguments[:2])
        slot = cgutils.alloca_once(builder, stored)
        with builder.if_else(builder.icmp_signed(">=", arguments[2], arguments[2].type(LANES))) as (whole, tail):
            with whole:
                builder.store(builder.load(address, align=1), slot)
            with tail:
                mask = _lanes_below(builder, arguments[2])
                name = f"llvm.masked.load.{_suffix(stored)}.p0"
                builder.store(call(builder, name, stored, address, INT(1), mask, stored(None)), slot)
        value = builder.load(slot)
        if array.dtype == types.uint16:
            value = builder.shl(builder.zext(value, INTS), constant(INTS, 16))
        return builder.bitcast(value, context.get_value_type(signature.return_type))

    return Vector(array.dtype)(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address, stored = address_of(context, builder, array, *arguments[:2])
        value = arguments[3]
        if array.dtype == types.uint16:
            value = builder.trunc(rounded_to_bf16(builder, value), stored)
        store_lanes(builder, value, address, arguments[2])

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def transpose(_: Any, array: Any, source: Any, target: Any, stride: Any) -> Any:
    """Copy a 16 x 16 block of a float matrix, flipped. Four perfect shuffles of its rows do that."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def rows_from(start: Any) -> list[Any]:
            places = (builder.add(start, builder.mul(arguments[3], start.type(row))) for row in range(LANES))
            return [address_of(context, builder, array, arguments[0], place)[0] for place in places]

        rows = [builder.load(address, align=1) for address in rows_from(arguments[1])]
        halves = [INTS([first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, 8)]
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[row], rows[row + 8], half) for row in range(8) for half in halves]
        for row, address in zip(rows, rows_from(arguments[2]), strict=True):
            builder.store(row, address, align=1)

    return types.void(array, types.intp, types.intp, types.intp), emit


@intrinsic
def repeat(_: Any, array: Any, index: Any) -> Any:
    """One value of a float array in every lane."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return broadcast(builder, builder.load(builder.gep(data, [arguments[1]])))

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.bitcast(address_of(context, builder, array, *arguments)[0], cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(1), INT(3), INT(1))

    return types.void(array, types.intp), emit


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, at the precision of the array or vector `like`."""
    kind = Vector(like.dtype)
    return kind(like, kind.dtype), lambda context, builder, _, arguments: broadcast(builder, arguments[1])


@intrinsic
def head(_: Any, vector: Any, count: Any, rest: Any) -> Any:
    """The first `count` lanes, then `rest`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(_lanes_below(builder, arguments[1]), arguments[0], broadcast(builder, arguments[2]))

    return vector(vector, types.intp, vector.dtype), emit


@intrinsic
def any_above(_: Any, vector: Any, limit: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", arguments[0], broadcast(builder, arguments[1]))
        return builder.icmp_unsigned("!=", builder.bitcast(above, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(vector, vector.dtype), emit


@intrinsic
def dropped(_: Any, vector: Any, key: Any, rate: Any) -> Any:
    """Dropout whose mask is a hash of `key` plus the lane, so the backward pass can make it again."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values, key, rate = arguments
        bits = builder.add(broadcast(builder, builder.trunc(key, INT)), INTS(list(range(LANES))))
        for shift, factor in ((16, 0x7FEB352D), (15, 0x2C1B3C6D), (16, 0x297A2D39)):
            mixed = builder.xor(bits, builder.lshr(bits, constant(INTS, shift)))
            bits = builder.mul(mixed, constant(INTS, factor))
        threshold = builder.fptoui(builder.fmul(rate, rate.type(2.0**24)), INT)
        kept = builder.icmp_unsigned(">=", builder.lshr(bits, constant(INTS, 8)), broadcast(builder, threshold))
        scale = broadcast(builder, builder.fdiv(rate.type(1), builder.fsub(rate.type(1), rate)))
        return builder.select(kept, builder.fmul(values, scale), values.type(None))

    return vector(vector, types.intp, vector.dtype), emit


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """For arguments of at most 0. In float32 they are floored at -50, which keeps slow subnormals away."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        if vector.dtype == types.float64:
            return call(builder, f"llvm.exp.{_suffix(kind)}", kind, arguments[0])
        twos = builder.fmul(_larger(builder, constant(kind, -50.0), arguments[0]), constant(kind, 1 / math.log(2)))
        whole = call(builder, f"llvm.rint.{_suffix(kind)}", kind, twos)
        fraction, series = builder.fsub(twos, whole), kind(None)
        for power in range(6, -1, -1):
            term = constant(kind, math.log(2) ** power / math.factorial(power))
            series = builder.fadd(builder.fmul(series, fraction, flags=_FLAGS), term, flags=_FLAGS)
        exponent = builder.shl(builder.add(builder.fptosi(whole, INTS), constant(INTS, 127)), constant(INTS, 23))
        return builder.fmul(series, builder.bitcast(exponent, kind))

    return vector(vector), emit


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _where_positive(builder: Any, test: Any, value: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, test.type(None)), value, value.type(None))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=_FLAGS)


def _lane_by_lane(combine: Callable[..., Any]) -> Any:
    """An operation on a vector and either a vector or a number."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            second = arguments[1] if right == left else broadcast(builder, arguments[1])
            return combine(builder, arguments[0], second)

        return left(left, right if right == left else left.dtype), emit

    return operation


def _across_lanes(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            value = arguments[0]
            for half in (8, 4, 2, 1):
                picks = (ir.VectorType(INT, half)(list(range(start, start + half))) for start in (0, half))
                value = combine(builder, *(builder.shuffle_vector(value, value, pick) for pick in picks))
            return builder.extract_element(value, INT(0))

        return vector.dtype(vector), emit

    return operation


def _define(symbol: Any, name: str) -> None:
    operation = _lane_by_lane(_arithmetic(name))

    @overload(symbol)
    def _(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return operation(left, right)

        return implementation if isinstance(left, Vector) else None


maximum = _lane_by_lane(_larger)
where_positive = _lane_by_lane(_where_positive)
total = _across_lanes(_arithmetic("fadd"))
largest = _across_lanes(_larger)
for _symbol, _name in (("add", "fadd"), ("iadd", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(getattr(operator, _symbol), _name)
