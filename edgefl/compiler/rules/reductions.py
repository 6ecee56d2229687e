"""Operators that combine the numbers along an axis."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from edgefl.compiler.rules.registry import RULES, Result, rule
from edgefl.compiler.tensor import Tensor, resized


def _reduce(op: str, result: Result, x: Tensor, axes: Sequence[int] | None = None, *_: Any, **__: Any) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return (
        x.cast(np.float32)
        .reduce(op, axes, keepdims=len(result.shape) == x.rank)
        .reshape(result.shape)
        .cast(result.dtype)
    )


def _extreme(kind: str, result: Result, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
    if axis is None:
        return _reduce(f"Reduce{kind}", result, x)
    value, place = x.stored(x.order), x.order.index(axis % x.rank)
    index = x.graph.add(f"Arg{kind}", value, shape=resized(value.shape, place, 1), dtype=np.int64, axis=place)
    return _reduce(f"Reduce{kind}", result, x, [axis]), x.like(index, x.order).reshape(result.shape)


_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "amax": "Max", "amin": "Min", "any": "Max", "all": "Min"}
RULES.update({name: partial(_reduce, f"Reduce{kind}") for name, kind in _REDUCTIONS.items()})
RULES.update(max=partial(_extreme, "Max"), min=partial(_extreme, "Min"))


@rule("_softmax", "_safe_softmax")
def softmax(_: Result, x: Tensor, axis: int, *__: Any) -> Tensor:
    return x.like(x.stored()).along("Softmax", axis)


@rule("_log_softmax")
def log_softmax(_: Result, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return x.like(x.stored()).along("LogSoftmax", axis)


@rule("topk")
def topk(result: Result, x: Tensor, count: int, axis: int = -1, largest: bool = True, *_: Any) -> list[Tensor]:
    kinds = [(result.shape, x.dtype), (result.shape, np.dtype(np.int64))]
    inputs = x.stored(), x.graph.constant([count])
    return [x.like(each) for each in x.graph.add_many("TopK", *inputs, outputs=kinds, axis=axis, largest=int(largest))]


@rule("cumsum")
def cumsum(result: Result, x: Tensor, axis: int, **_: Any) -> Tensor:
    return x.like(x.graph.add("CumSum", x.cast(result.dtype).stored(), x.graph.constant(axis), shape=x.shape))
