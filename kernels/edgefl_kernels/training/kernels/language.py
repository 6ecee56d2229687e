"""What kernels are written in: whole numbers, float64, a register's worth of float32, and bare pointers.

A kernel is Python's syntax for loops over `range`, `while`, `if`, arithmetic and calls. A variable keeps the type of
its first value, `//` and `%` are for numbers that are not negative, and a number that meets a vector fills one.
`translate` turns that into LLVM's code. Numba takes longer over the same than all the rest of compiling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from llvmlite import ir

F = TypeVar("F", bound=Callable[..., Any])

FLAG, BYTE, WORD, INTEGER = map(ir.IntType, (1, 8, 32, 64))
FLOAT, DOUBLE, ADDRESS = ir.FloatType(), ir.DoubleType(), ir.PointerType()
VECTOR = "vector"  # stands for the target's type


@dataclass(frozen=True)
class Pointer:
    address: Any
    element: Any


class Rows(NamedTuple):
    """rows[i, j, v] is the v-th vector at row i, column j."""

    data: Pointer
    row: Any
    column: Any


if TYPE_CHECKING:
    LANES: int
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
else:  # a type is a value with the types of its parts in their places
    LANES, Vector, Function = object(), VECTOR, ADDRESS
    Vectors, Bytes, Floats, Doubles, Integers = (Pointer(ADDRESS, of) for of in (VECTOR, BYTE, FLOAT, DOUBLE, INTEGER))
    Plane, Pair, Triple = Rows(Floats, INTEGER, INTEGER), (INTEGER,) * 2, (INTEGER,) * 3


def native(function: F) -> F:
    """Marks a kernel, or a function for kernels to call. Its annotations give its types."""
    return function


@dataclass(frozen=True)
class Intrinsic:
    """A function that writes its own instructions, given a `Builder` and the arguments."""

    emit: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("only a kernel can call this")


class Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, block: Any, lanes: int) -> None:
        super().__init__(block)
        self.lanes, self.floats, self.words = lanes, ir.VectorType(FLOAT, lanes), ir.VectorType(WORD, lanes)

    def cast(self, value: Any, kind: Any) -> Any:
        have, kind = value.type, self.floats if kind is VECTOR else kind
        if have == kind:
            return value
        if kind == self.floats:
            return self.repeated(self.cast(value, FLOAT))
        if kind == FLAG:
            return (self.fcmp_unordered if have == DOUBLE else self.icmp_signed)("!=", value, have(0))
        if have in (FLAG, BYTE):
            return self.cast(self.zext(value, INTEGER), kind)
        casts = {(INTEGER, FLOAT): self.sitofp, (INTEGER, DOUBLE): self.sitofp, (INTEGER, WORD): self.trunc}
        casts |= {(DOUBLE, FLOAT): self.fptrunc, (FLOAT, DOUBLE): self.fpext}
        if (have, kind) not in casts:
            raise TypeError(f"{have} cannot become {kind}")
        return casts[have, kind](value, kind)

    def common(self, *values: Any) -> Any:
        """The type that they are all computed in."""
        kinds = [value.type for value in values]
        return next((kind for kind in (self.floats, DOUBLE) if kind in kinds), INTEGER)

    def repeated(self, value: Any) -> Any:
        first = self.insert_element(ir.VectorType(value.type, self.lanes)(ir.Undefined), value, WORD(0))
        return self.shuffle_vector(first, first, self.words(None))

    def past(self, pointer: Pointer, index: Any) -> Any:
        element = self.floats if pointer.element is VECTOR else pointer.element
        return self.gep(pointer.address, [self.cast(index, INTEGER)], source_etype=element)

    def room(self, kind: Any) -> Any:
        with self.goto_block(self.function.blocks[0]):
            place = self.alloca(kind)
        place.type = ADDRESS
        return place

    def llvm(self, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
        name = f"llvm.{name}.{'f64' if arguments[-1].type == DOUBLE else f'v{self.lanes}f32'}"
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [each.type for each in arguments]), name)
        return self.call(self.module.globals[name], arguments, fastmath=flags)
