"""Activations, arithmetic and dropout, which work in whatever order the values lie."""

import math
from functools import partial

import torch
from torch import Tensor

from edgefl.compiler.native.functions import FUNCTIONS, covers, is_ids, only_if
from edgefl.compiler.native.sketch import SECOND, Sketch
from edgefl_device.engines.native.layers import Activation, Add, Dropout, Multiply


def _apply(function: str, sketch: Sketch, input: Tensor, a: float = 0.0, b: float = 0.0) -> Tensor:
    x, ids = sketch.settled(input)
    return sketch.moved(ids, x, sketch.add(Activation(sources=(x,), function=function, a=float(a), b=float(b))))


def _plain(function: str, a: float, b: float, sketch: Sketch, input: Tensor, inplace: bool = False) -> Tensor:
    return _apply(function, sketch, input, a, b)


FUNCTIONS.update(
    {
        name: partial(_plain, name, 0, 0)
        for name in ("tanh", "sigmoid", "silu", "hardsigmoid", "hardswish", "square", "log", "sqrt")
    }
)
FUNCTIONS.update(
    relu=partial(_plain, "clamp", 0, math.inf),
    relu6=partial(_plain, "clamp", 0, 6),
    neg=partial(_plain, "affine", -1, 0),
)


@covers("hardtanh")
def hardtanh(sketch: Sketch, input: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Tensor:
    return _apply("clamp", sketch, input, min_val, max_val)


@covers("leaky_relu")
def leaky_relu(sketch: Sketch, input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _apply("leaky_relu", sketch, input, negative_slope)


@covers("elu")
def elu(sketch: Sketch, input: Tensor, alpha: float = 1, inplace: bool = False) -> Tensor:
    return _apply("elu", sketch, input, alpha)


@covers("gelu")
def gelu(sketch: Sketch, input: Tensor, approximate: str = "none") -> Tensor:
    return _apply("gelu" if approximate == "none" else "gelu_tanh", sketch, input)


@covers("log10")
def log10(sketch: Sketch, input: Tensor) -> Tensor:
    return _apply("affine", sketch, _apply("log", sketch, input), 1 / math.log(10))


@covers("pow")
def power(sketch: Sketch, input: Tensor, exponent: float) -> Tensor:
    only_if(isinstance(exponent, int | float) and exponent == 2, "raises values to a power")
    return _apply("square", sketch, input)


ARITHMETIC = ("add", "sub", "mul", "div", "truediv")  # whose first operand may be a tensor of the module's


def _both(sketch: Sketch, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """As ids."""
    if is_ids(sketch, first) and is_ids(sketch, second):
        return first, second
    a, b = torch.broadcast_tensors(first, second)  # type: ignore[no-untyped-call]
    return (a, sketch.beside(b, a)) if is_ids(sketch, first) else (sketch.beside(a, b), b)


def _combine(kind: type[Add | Multiply], sketch: Sketch, first: Tensor, second: Tensor) -> Tensor:
    first, second = torch.broadcast_tensors(*sorted(_both(sketch, first, second), key=torch.numel, reverse=True))  # type: ignore[no-untyped-call]
    x, ids = sketch.settled(first)
    only_if(torch.equal(ids >= SECOND, second >= SECOND), "mixes the samples of a batch")
    other = second[ids < SECOND][ids[ids < SECOND].argsort()].view(sketch.shapes[x])
    if kind is Multiply and bool((other == other[0, 0]).all()):
        other = other[:1, :1]
    return sketch.moved(ids, x, sketch.add(kind(sources=(x, sketch.tensor(other)))))


@covers("add", "radd", "iadd")
def add(sketch: Sketch, input: Tensor, other: Tensor | float) -> Tensor:
    return (
        _combine(Add, sketch, input, other) if isinstance(other, Tensor) else _apply("affine", sketch, input, 1, other)
    )


@covers("sub", "isub")
def subtract(sketch: Sketch, input: Tensor, other: Tensor | float) -> Tensor:
    if not isinstance(other, Tensor):
        return _apply("affine", sketch, input, 1, -other)
    input, other = _both(sketch, input, other)
    return _combine(Add, sketch, input, _apply("affine", sketch, other, -1))


@covers("rsub")
def subtract_from(sketch: Sketch, input: Tensor, other: float) -> Tensor:
    only_if(not isinstance(other, Tensor), "calls rsub with a tensor")
    return _apply("affine", sketch, input, -1, other)


@covers("mul", "rmul", "imul")
def multiply(sketch: Sketch, input: Tensor, other: Tensor | float) -> Tensor:
    return (
        _combine(Multiply, sketch, input, other)
        if isinstance(other, Tensor)
        else _apply("affine", sketch, input, other)
    )


@covers("div", "truediv", "itruediv")
def divide(sketch: Sketch, input: Tensor, other: Tensor | float) -> Tensor:
    if not isinstance(other, Tensor):
        only_if(other, "divides by zero")
        return _apply("affine", sketch, input, 1 / other)
    input, other = _both(sketch, input, other)
    return _combine(Multiply, sketch, input, _apply("reciprocal", sketch, other))


def _dropout(
    channels: bool, sketch: Sketch, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """A mask counts a sample's values in torch's order, or with `channels` only its channels."""
    if not (training and p):
        return input
    x, ids = sketch.settled(input)
    places = ids[ids < SECOND].argsort() // (input[0, 0].numel() if channels else 1)
    numbers = places.view(sketch.shapes[x])
    rows, columns, lanes = (
        int(numbers.movedim(axis, 0)[-1].flatten()[0]) // max(size - 1, 1) for axis, size in enumerate(numbers.shape)
    )
    grid = torch.meshgrid(*map(torch.arange, numbers.shape), indexing="ij")
    only_if(torch.equal(numbers, grid[0] * rows + grid[1] * columns + grid[2] * lanes), "drops rearranged values")
    sketch.masks += 1
    return sketch.moved(
        ids, x, sketch.add(Dropout(sources=(x,), mask=sketch.masks - 1, numbering=(rows, columns, lanes)))
    )


FUNCTIONS.update(dropout=partial(_dropout, False), dropout1d=partial(_dropout, True), dropout2d=partial(_dropout, True))
