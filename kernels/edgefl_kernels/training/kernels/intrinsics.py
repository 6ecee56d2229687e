"""What kernels can do with vectors besides arithmetic: each is a few LLVM instructions."""

from typing import Any

from llvmlite import ir

from edgefl_kernels.training.kernels.language import (
    ADDRESS,
    BYTE,
    DOUBLE,
    FLOAT,
    INTEGER,
    VECTOR,
    WORD,
    Builder,
    Intrinsic,
    Pointer,
    Rows,
)

_MOST_REGISTERS = 64


@Intrinsic
def load(builder: Builder, floats: Pointer, index: Any) -> Any:
    return builder.load(builder.past(floats, index), align=4, typ=builder.floats)


@Intrinsic
def load_bytes(builder: Builder, pixels: Pointer, index: Any) -> Any:
    raw = builder.load(builder.past(pixels, index), align=1, typ=ir.VectorType(BYTE, builder.lanes))
    return builder.uitofp(raw, builder.floats)


@Intrinsic
def store(builder: Builder, floats: Pointer, index: Any, vector: Any) -> None:
    builder.store(builder.cast(vector, VECTOR), builder.past(floats, index), align=4)


@Intrinsic
def prefetch(builder: Builder, floats: Pointer | Rows, index: Any) -> None:
    """Ask for floats[index] to be brought into the cache. Any address is harmless."""
    if isinstance(floats, Rows):
        i, j, v = map(builder.mul, index, (floats.row, floats.column, INTEGER(builder.lanes)))
        floats, index = floats.data, builder.add(builder.add(i, j), v)
    name, arguments = "llvm.prefetch.p0", [builder.past(floats, index), WORD(0), WORD(3), WORD(1)]
    if name not in builder.module.globals:
        ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [ADDRESS, WORD, WORD, WORD]), name)
    builder.call(builder.module.globals[name], arguments)


@Intrinsic
def registers(builder: Builder, count: Any = None) -> Pointer:
    """Room for a tile of vectors. It stays in registers if the loops that index it have constant lengths."""
    return Pointer(builder.room(ir.ArrayType(builder.floats, count.constant if count else _MOST_REGISTERS)), VECTOR)


@Intrinsic
def filled(builder: Builder, number: Any) -> Any:
    return builder.cast(number, VECTOR)


@Intrinsic
def counting(builder: Builder) -> Any:
    """Each lane's number."""
    return builder.floats([float(lane) for lane in range(builder.lanes)])


@Intrinsic
def if_less(builder: Builder, *values: Any) -> Any:
    """(a, b, then, otherwise), in each lane. NaN is not less than anything."""
    a, b, then, otherwise = (builder.cast(value, VECTOR) for value in values)
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@Intrinsic
def root(builder: Builder, x: Any) -> Any:
    """Of a vector or a float64."""
    return builder.llvm("sqrt", x.type, x)


@Intrinsic
def lane_sum(builder: Builder, vector: Any) -> Any:
    return builder.cast(builder.llvm("vector.reduce.fadd", FLOAT, FLOAT(-0.0), vector, flags=("reassoc",)), DOUBLE)


@Intrinsic
def lane_max(builder: Builder, value: Any) -> Any:
    gap = builder.lanes // 2
    while gap:
        other = builder.shuffle_vector(value, value, builder.words([lane ^ gap for lane in range(builder.lanes)]))
        value, gap = builder.select(builder.fcmp_ordered("<", value, other), other, value), gap // 2
    return value


@Intrinsic
def into_exponent(builder: Builder, vector: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of these."""
    return builder.bitcast(builder.shl(builder.bitcast(vector, builder.words), _each(builder, 23)), builder.floats)


@Intrinsic
def exponent_field(builder: Builder, vector: Any) -> Any:
    return builder.sitofp(builder.lshr(builder.bitcast(vector, builder.words), _each(builder, 23)), builder.floats)


@Intrinsic
def draws(builder: Builder, seed: Pointer, first: Any, step: Any) -> Any:
    """The top 24 bits of draws first, first + step, … of docs/internals/programs.md, from a seed's pointer."""
    first, step = (builder.repeated(builder.cast(number, WORD)) for number in (first, step))
    numbers = builder.add(first, builder.mul(step, builder.words(list(range(builder.lanes)))))
    start = builder.repeated(builder.load(seed.address, typ=WORD))
    words = builder.add(start, builder.mul(numbers, _each(builder, 0x9E3779B9)))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        words = builder.mul(builder.xor(words, builder.lshr(words, _each(builder, shift))), _each(builder, factor))
    return builder.sitofp(builder.lshr(words, _each(builder, 8)), builder.floats)


@Intrinsic
def transpose(builder: Builder, square: Pointer) -> None:
    """Turn the first LANES registers about their diagonal, by swapping ever smaller blocks."""
    lanes = builder.lanes
    places = [builder.past(square, INTEGER(row)) for row in range(lanes)]
    rows, gap = [builder.load(place, typ=builder.floats) for place in places], lanes // 2
    while gap:
        upper = builder.words([lanes + lane - gap if lane & gap else lane for lane in range(lanes)])
        lower = builder.words([lanes + lane if lane & gap else lane + gap for lane in range(lanes)])
        rows = [
            builder.shuffle_vector(rows[row & ~gap], rows[row | gap], lower if row & gap else upper)
            for row in range(lanes)
        ]
        gap //= 2
    for row, place in zip(rows, places, strict=True):
        builder.store(row, place)


@Intrinsic
def quotient(builder: Builder, a: Any, b: Any) -> Any:
    """a // b, for numbers that fit 32 bits, which takes fewer instructions."""
    return builder.zext(builder.udiv(builder.cast(a, WORD), builder.cast(b, WORD)), INTEGER)


def _each(builder: Builder, word: int) -> Any:
    return builder.words([word] * builder.lanes)
