"""What kernels can do with vectors besides arithmetic: each is a few LLVM instructions."""

# mypy: allow-untyped-calls, allow-untyped-decorators

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from edgefl_kernels.training.kernels import language
from edgefl_kernels.training.kernels.language import LANES, VECTOR, WORD, WORDS, Bytes, Floats, Vector, Vectors

_MOST_REGISTERS = 64
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def _call(builder: Any, name: str, result: Any, *args: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [each.type for each in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{LANES}f32"), args, fastmath=flags
    )


@_intrinsic
def load(_: Any, floats: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(args[0], [args[1]]), VECTOR.as_pointer()), align=4)

    return Vector(Floats, types.int64), emit


@_intrinsic
def load_bytes(_: Any, pixels: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), ir.VectorType(ir.IntType(8), LANES).as_pointer())
        return builder.uitofp(builder.load(address, align=1), VECTOR)

    return Vector(Bytes, types.int64), emit


@_intrinsic
def store(_: Any, floats: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], builder.bitcast(builder.gep(args[0], [args[1]]), VECTOR.as_pointer()), align=4)

    return types.void(Floats, types.int64, Vector), emit


@_intrinsic
def registers(_: Any) -> Any:
    """Room for a tile of vectors. It stays in registers if the loops that index it have constant lengths."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            return builder.bitcast(builder.alloca(ir.ArrayType(VECTOR, _MOST_REGISTERS)), VECTOR.as_pointer())

    return Vectors(), emit


@_intrinsic
def filled(_: Any, number: Any) -> Any:
    return Vector(number), lambda *call: language.as_vectors(*call)[0]


@_intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane. NaN is not less than anything."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, then, otherwise = language.as_vectors(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return Vector(a, b, then, otherwise), emit


@_intrinsic
def root(_: Any, x: Any) -> Any:
    """Of a vector or a float64. `math.sqrt` would call the C library."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if x == Vector:
            return _call(builder, "llvm.sqrt", VECTOR, *args)
        return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [args[0].type]), args)

    return (Vector(Vector) if x == Vector else types.float64(types.float64)), emit


@_intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(
            builder, "llvm.vector.reduce.fadd", language.FLOAT, language.FLOAT(-0.0), *args, flags=("reassoc",)
        )

    return types.float32(Vector), emit


@_intrinsic
def lane_max(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, gap = args[0], LANES // 2
        while gap:
            other = builder.shuffle_vector(value, value, WORDS([lane ^ gap for lane in range(LANES)]))
            value, gap = builder.select(builder.fcmp_ordered("<", value, other), other, value), gap // 2
        return value

    return Vector(Vector), emit


@_intrinsic
def into_exponent(_: Any, vector: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of these."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], WORDS), WORDS([23] * LANES)), VECTOR)

    return Vector(Vector), emit


@_intrinsic
def exponent_field(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.lshr(builder.bitcast(args[0], WORDS), WORDS([23] * LANES)), VECTOR)

    return Vector(Vector), emit


@_intrinsic
def draws(_: Any, seed: Any, first: Any, step: Any) -> Any:
    """The top 24 bits of draws first, first + step, … of docs/internals/programs.md, from a seed's pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(word: int) -> Any:
            return WORDS([word] * LANES)

        first, step = (language.broadcast(builder, builder.trunc(number, WORD)) for number in args[1:])
        numbers = builder.add(first, builder.mul(step, WORDS(list(range(LANES)))))
        seed = language.broadcast(builder, builder.load(builder.bitcast(args[0], WORD.as_pointer())))
        words = builder.add(seed, builder.mul(numbers, each(0x9E3779B9)))
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            words = builder.mul(builder.xor(words, builder.lshr(words, each(shift))), each(factor))
        return builder.sitofp(builder.lshr(words, each(8)), VECTOR)

    return Vector(Floats, types.int64, types.int64), emit


@_intrinsic
def transpose(_: Any, square: Any) -> Any:
    """Turn the first LANES registers about their diagonal, by swapping ever smaller blocks."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = [builder.gep(args[0], [WORD(row)]) for row in range(LANES)]
        rows, gap = [builder.load(place) for place in places], LANES // 2
        while gap:
            upper = WORDS([LANES + lane - gap if lane & gap else lane for lane in range(LANES)])
            lower = WORDS([LANES + lane if lane & gap else lane + gap for lane in range(LANES)])
            rows = [
                builder.shuffle_vector(rows[row & ~gap], rows[row | gap], lower if row & gap else upper)
                for row in range(LANES)
            ]
            gap //= 2
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place)

    return types.void(Vectors), emit


@_intrinsic
def quotient(_: Any, a: Any, b: Any) -> Any:
    """a // b, for numbers that are not negative and fit 32 bits. Python's rounding costs several instructions more."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.udiv(*(builder.trunc(each, WORD) for each in args)), args[0].type)

    return types.int64(types.int64, types.int64), emit
