"""What kernels are written in: a register's worth of floats, and bare pointers."""

# mypy: allow-untyped-calls, allow-untyped-decorators

import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending
from numba.core import types
from numba.core.typing import templates

F = TypeVar("F", bound=Callable[..., Any])

LANES = int(os.environ.get("EDGEFL_LANES", "8"))  # `library` sets it for the target
_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}

FLOAT, WORD = ir.FloatType(), ir.IntType(32)
VECTOR, WORDS = ir.VectorType(FLOAT, LANES), ir.VectorType(WORD, LANES)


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
        super().__init__(manager, kind, VECTOR)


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


def broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, WORD(0))
    return builder.shuffle_vector(first, first, WORDS([0] * LANES))


def as_vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each plain number repeated to fill a vector."""
    return [
        value if kind == Vector else broadcast(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(args, signature.args, strict=True)
    ]


def _define(functions: tuple[Any, ...], instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*as_vectors(context, builder, signature, args), flags=("contract",))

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
    return builder.bitcast(data, VECTOR.as_pointer())


extending.type_callable(operator.getitem)(lambda _: lambda plane, index: Vector if plane == Plane else None)
extending.type_callable(operator.setitem)(lambda _: lambda plane, index, value: types.void if plane == Plane else None)


@extending.lower_builtin(operator.getitem, _PlaneType, types.BaseTuple)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_element(context, builder, signature, args), align=4)


@extending.lower_builtin(operator.setitem, _PlaneType, types.BaseTuple, _VectorType)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _element(context, builder, signature, args), align=4)
    return context.get_dummy_value()
