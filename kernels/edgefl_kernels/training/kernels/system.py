"""Addresses, calls and counters that threads share."""

from typing import Any

from llvmlite import ir

from edgefl_kernels.training import frame as slots
from edgefl_kernels.training.kernels.language import (
    ADDRESS,
    DOUBLE,
    FLOAT,
    INTEGER,
    VECTOR,
    Builder,
    Integers,
    Intrinsic,
    Pointer,
    native,
)

_SPINS = 2000  # before a waiting thread offers its core to others


def _pointer(element: Any) -> Intrinsic:
    return Intrinsic(lambda builder, address: Pointer(builder.inttoptr(address, ADDRESS), element))


doubles_at, floats_at, integers_at, vectors_at = map(_pointer, (DOUBLE, FLOAT, INTEGER, VECTOR))
function_at = Intrinsic(lambda builder, address: builder.inttoptr(address, ADDRESS))


@Intrinsic
def invoke(builder: Builder, function: Any, frame: Pointer) -> None:
    typed = builder.inttoptr(
        builder.ptrtoint(function, INTEGER), ir.FunctionType(ir.VoidType(), [ADDRESS]).as_pointer()
    )
    builder.call(typed, [frame.address])


@Intrinsic
def _count_up(builder: Builder, counter: Pointer) -> Any:
    return builder.atomic_rmw("add", counter.address, INTEGER(1), "acq_rel")


@Intrinsic
def _latest(builder: Builder, counter: Pointer) -> Any:
    return builder.load_atomic(counter.address, "acquire", 8, typ=INTEGER)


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
