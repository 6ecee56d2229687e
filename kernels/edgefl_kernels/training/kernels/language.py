"""What kernels are written in: a register's worth of floats, and bare pointers."""

# mypy: allow-untyped-calls, allow-untyped-decorators

import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.typing import templates

F = TypeVar("F", bound=Callable[..., Any])

LANES = int(os.environ.get("EDGEFL_LANES", "8"))  # `library` sets it for the target
_MOST_REGISTERS = 64
_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}

_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)
_VECTOR, _WORDS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_WORD, LANES)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _VectorType(types.Type):
    pass


class _PlaneType(types.Type):
    pass


if TYPE_CHECKING:
    Vector: TypeAlias = Any
    Plane: TypeAlias = Any
    Vectors: TypeAlias = Any
    Bytes: TypeAlias = Any
    Floats: TypeAlias = Any
    Doubles: TypeAlias = Any
    Integers: TypeAlias = Any
    Function: TypeAlias = Any
    Pair: TypeAlias = Any
    Triple: TypeAlias = Any
else:
    Vector = _VectorType("vector")
    Plane = _PlaneType("plane")  # an address and two strides: plane[i, j, v] is the v-th vector at row i, column j
    Vectors, Floats, Doubles, Integers = map(types.CPointer, (Vector, types.float32, types.float64, types.int64))
    Bytes, Function = types.CPointer(types.uint8), types.voidptr
    Pair, Triple = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@extending.register_model(_PlaneType)
class _PlaneModel(extending.models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("data", Floats), ("row", types.int64), ("column", types.int64)])


def native(function: F) -> F:
    """Compile a function for the types in its annotations, when it is first needed."""
    plain: dict[Any, Any] = {int: types.int64, float: types.float64, None: types.void}
    *arguments, result = (plain.get(kind, kind) for kind in function.__annotations__.values())
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    dispatcher.declared = templates.signature(result, *arguments)

    def typed(given: Any, keywords: Any) -> Any:  # Numba would compile afresh for each literal argument
        dispatcher.compile(dispatcher.declared)
        template = templates.make_concrete_template(function.__name__, function, dispatcher.nopython_signatures)
        return template, dispatcher._compiler.pysig, given, keywords

    dispatcher.get_call_template = typed
    return cast("F", dispatcher)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(first, first, _WORDS([0] * LANES))


def _vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each plain number repeated to fill a vector."""
    return [
        value if kind == Vector else _broadcast(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(args, signature.args, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *args: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [each.type for each in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{LANES}f32"), args, fastmath=flags
    )


def _define(functions: tuple[Any, ...], instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_vectors(context, builder, signature, args), flags=("contract",))

    for function in functions:
        extending.type_callable(function)(lambda _: lambda a, b: Vector if Vector in (a, b) else None)
        for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            extending.lower_builtin(function, *kinds)(emit)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data, row, column = (builder.extract_value(args[0], field) for field in range(3))
    index = context.cast(builder, args[1], signature.args[1], Triple)
    for axis, stride in enumerate((row, column, row.type(LANES))):
        data = builder.gep(data, [builder.mul(builder.extract_value(index, axis), stride)])
    return builder.bitcast(data, _VECTOR.as_pointer())


extending.type_callable(operator.getitem)(lambda _: lambda plane, index: Vector if plane == Plane else None)
extending.type_callable(operator.setitem)(lambda _: lambda plane, index, value: types.void if plane == Plane else None)


@extending.lower_builtin(operator.getitem, _PlaneType, types.BaseTuple)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_element(context, builder, signature, args), align=4)


@extending.lower_builtin(operator.setitem, _PlaneType, types.BaseTuple, _VectorType)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _element(context, builder, signature, args), align=4)
    return context.get_dummy_value()


@_intrinsic
def load(_: Any, floats: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(args[0], [args[1]]), _VECTOR.as_pointer()), align=4)

    return Vector(Floats, types.int64), emit


@_intrinsic
def load_bytes(_: Any, pixels: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), ir.VectorType(ir.IntType(8), LANES).as_pointer())
        return builder.uitofp(builder.load(address, align=1), _VECTOR)

    return Vector(Bytes, types.int64), emit


@_intrinsic
def store(_: Any, floats: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], builder.bitcast(builder.gep(args[0], [args[1]]), _VECTOR.as_pointer()), align=4)

    return types.void(Floats, types.int64, Vector), emit


@_intrinsic
def registers(_: Any) -> Any:
    """Room for a tile of vectors. It stays in registers if the loops that index it have constant lengths."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            return builder.bitcast(builder.alloca(ir.ArrayType(_VECTOR, _MOST_REGISTERS)), _VECTOR.as_pointer())

    return Vectors(), emit


@_intrinsic
def filled(_: Any, number: Any) -> Any:
    return Vector(number), lambda *call: _vectors(*call)[0]


@_intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane. NaN is not less than anything."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, then, otherwise = _vectors(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return Vector(a, b, then, otherwise), emit


@_intrinsic
def root(_: Any, x: Any) -> Any:
    """Of a vector or a float64. `math.sqrt` would call the C library."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if x == Vector:
            return _call(builder, "llvm.sqrt", _VECTOR, *args)
        return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [args[0].type]), args)

    return (Vector(Vector) if x == Vector else types.float64(types.float64)), emit


@_intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "llvm.vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), *args, flags=("reassoc",))

    return types.float32(Vector), emit


@_intrinsic
def lane_max(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, gap = args[0], LANES // 2
        while gap:
            other = builder.shuffle_vector(value, value, _WORDS([lane ^ gap for lane in range(LANES)]))
            value, gap = builder.select(builder.fcmp_ordered("<", value, other), other, value), gap // 2
        return value

    return Vector(Vector), emit


@_intrinsic
def into_exponent(_: Any, vector: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of these."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], _WORDS), _WORDS([23] * LANES)), _VECTOR)

    return Vector(Vector), emit


@_intrinsic
def exponent_field(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.lshr(builder.bitcast(args[0], _WORDS), _WORDS([23] * LANES)), _VECTOR)

    return Vector(Vector), emit


@_intrinsic
def draws(_: Any, seed: Any, first: Any, step: Any) -> Any:
    """The top 24 bits of draws first, first + step, … of docs/internals/programs.md, from a seed's pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(word: int) -> Any:
            return _WORDS([word] * LANES)

        first, step = (_broadcast(builder, builder.trunc(number, _WORD)) for number in args[1:])
        numbers = builder.add(first, builder.mul(step, _WORDS(list(range(LANES)))))
        seed = _broadcast(builder, builder.load(builder.bitcast(args[0], _WORD.as_pointer())))
        words = builder.add(seed, builder.mul(numbers, each(0x9E3779B9)))
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            words = builder.mul(builder.xor(words, builder.lshr(words, each(shift))), each(factor))
        return builder.sitofp(builder.lshr(words, each(8)), _VECTOR)

    return Vector(Floats, types.int64, types.int64), emit


@_intrinsic
def transpose(_: Any, square: Any) -> Any:
    """Turn the first LANES registers about their diagonal, by swapping ever smaller blocks."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = [builder.gep(args[0], [_WORD(row)]) for row in range(LANES)]
        rows, gap = [builder.load(place) for place in places], LANES // 2
        while gap:
            upper = _WORDS([LANES + lane - gap if lane & gap else lane for lane in range(LANES)])
            lower = _WORDS([LANES + lane if lane & gap else lane + gap for lane in range(LANES)])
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
        return builder.zext(builder.udiv(*(builder.trunc(each, _WORD) for each in args)), args[0].type)

    return types.int64(types.int64, types.int64), emit
