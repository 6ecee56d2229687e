"""Addresses, calls and counters that threads share."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import types

from edgefl_kernels.training import frame as slots
from edgefl_kernels.training.kernels.language import Doubles, Floats, Function, Integers, Vectors, native

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_SPINS = 2000  # before a waiting thread offers its core to others


def _pointer(kind: Any) -> Callable[..., Any]:
    def at(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(kind))

        return kind(types.int64), emit

    return _intrinsic(at)


doubles_at, floats_at, function_at, integers_at, vectors_at = map(
    _pointer, (Doubles, Floats, Function, Integers, Vectors)
)


@_intrinsic
def invoke(_: Any, function: Any, frame: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.bitcast(args[0], ir.FunctionType(ir.VoidType(), [args[1].type]).as_pointer()), args[1:])

    return types.void(Function, Integers), emit


@_intrinsic
def _count_up(_: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], ir.IntType(64)(1), "acq_rel")

    return types.int64(Integers), emit


@_intrinsic
def _latest(_: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(args[0], "acquire", 8)

    return types.int64(Integers), emit


@native
def meet(frame: Integers) -> None:
    """Wait until every thread has come this far."""
    threads, arrivals = frame[slots.THREADS], integers_at(frame[slots.MEETING])
    if threads > 1:
        everyone, spins = (_count_up(arrivals) // threads + 1) * threads, 0
        while _latest(arrivals) < everyone:
            spins += 1
            if spins > _SPINS:
                invoke(function_at(frame[slots.YIELD]), frame)
