"""A vector value for kernels: `count` numbers that stay in registers and take arithmetic, abs, min and max together.

LLVM's loop vectoriser cannot keep a row of sums in registers across an outer loop, and guards each short loop with
overlap checks. These are LLVM's portable vectors instead, which it splits to fit the processor it runs on.
Nothing here checks bounds.
"""

# mypy: allow-untyped-calls

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

# What a kernel annotates a vector with. It exists only in compiled code.
Lanes = Any

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic(prefer_literal=True)


class _LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"lanes({dtype}, {count})")


@extending.register_model(_LanesType)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager[lanes.dtype].get_value_type(), lanes.count))


@_intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` elements of a contiguous array, from a flat index."""
    lanes = _LanesType(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], lanes), align=1)

    return lanes(array, types.intp, count), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], lanes), align=1)

    return (types.void(array, types.intp, lanes), emit) if array.mutable and array.dtype == lanes.dtype else None


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element to be brought into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], types.int8)
        for_reading, keep_close, as_data = map(cgutils.int32_t, (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, as_data)

    return types.void(array, types.intp), emit


@_intrinsic
def repeat(_: Any, value: Any, count: Any) -> Any:
    lanes = _LanesType(types.unliteral(value), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(context.get_value_type(lanes)(ir.Undefined), args[0], cgutils.int32_t(0))
        return _shuffle(builder, first, first, [0] * lanes.count)

    return lanes(lanes.dtype, count), emit


@_intrinsic
def widen(_: Any, lanes: Any, dtype: Any) -> Any:
    """int8 or float32 lanes as float32 or float64, exactly."""
    wide = _LanesType(dtype.dtype, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = context.get_value_type(wide)
        if isinstance(lanes.dtype, types.Float):
            return builder.fpext(args[0], floats)
        if wide.dtype == types.float32:
            return builder.sitofp(args[0], floats)
        # The byte plus 128 becomes the last digits of 2⁵², which x86 does faster than its conversion to float64.
        words = ir.VectorType(ir.IntType(64), lanes.count)
        biased = builder.xor(builder.zext(args[0], words), words([0x4330_0000_0000_0080] * lanes.count))
        return builder.fsub(builder.bitcast(biased, floats), floats([2.0**52 + 128] * lanes.count))

    return wide(lanes, dtype), emit


@_intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return then(a, b, then, otherwise), emit


@_intrinsic
def nibbles(_: Any, pairs: Any) -> Any:
    """Each byte as two signed 4-bit numbers, the low one first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        four = args[0].type([4] * pairs.count)
        low, high = builder.ashr(builder.shl(args[0], four), four), builder.ashr(args[0], four)
        return _shuffle(builder, low, high, [i // 2 + i % 2 * pairs.count for i in range(2 * pairs.count)])

    return _LanesType(pairs.dtype, 2 * pairs.count)(pairs), emit


@_intrinsic
def add_up(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = context.get_constant(lanes.dtype, -0.0)
        return _call(builder, f"llvm.vector.reduce.fadd.{_suffix(lanes)}", zero.type, zero, args[0], flags=("reassoc",))

    return lanes.dtype(lanes), emit


@_intrinsic
def add_up_each(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sums of four vectors of eight, as one vector. Far cheaper than four times `add_up`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(first: Any, second: Any, picks: list[int], gap: int) -> Any:
            return builder.fadd(*(_shuffle(builder, first, second, [p + step for p in picks]) for step in (0, gap)))

        pairs = [0, 2, 8, 10, 4, 6, 12, 14]  # stays within 128-bit halves, where shuffles are cheap
        halves = fold(fold(args[0], args[1], pairs, 1), fold(args[2], args[3], pairs, 1), pairs, 1)
        return fold(halves, halves, [0, 1, 2, 3], 4)

    return _LanesType(a.dtype, 4)(a, b, c, d), emit


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(pointee).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(picks))(picks))


def _suffix(lanes: _LanesType) -> str:
    return f"v{lanes.count}f{lanes.dtype.bitwidth}"


def _call(builder: Any, name: str, result: Any, *args: Any, flags: tuple[str, ...] = ()) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, fastmath=flags)


def _define(function: Callable[..., Any], instruction: str, arity: int = 2) -> None:
    def unary(a: Any) -> Any:
        return a if isinstance(a, _LanesType) else None

    def binary(a: Any, b: Any) -> Any:
        return unary(a) if a == b else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not instruction.startswith("llvm."):
            return getattr(builder, instruction)(*args)
        return _call(builder, f"{instruction}.{_suffix(signature.return_type)}", args[0].type, *args, flags=("nnan",))

    extending.type_callable(function)(lambda context: unary if arity == 1 else binary)
    extending.lower_builtin(function, *[_LanesType] * arity)(emit)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
_define(min, "llvm.minnum")
_define(max, "llvm.maxnum")
_define(abs, "llvm.fabs", arity=1)
