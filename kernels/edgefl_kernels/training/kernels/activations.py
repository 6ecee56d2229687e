"""Functions of each value alone, and their slopes. `a` and `b` are the function's own numbers."""

import math

from edgefl_kernels.training import frame as kinds
from edgefl_kernels.training.kernels.functions import PEAK, clamp, exp, log, normal_share, sigmoid, tanh, unclamped
from edgefl_kernels.training.kernels.intrinsics import filled, if_less, root
from edgefl_kernels.training.kernels.language import Pair, Plane, Vector, native

_TWICE, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715  # of GELU's approximation


@native
def value_of(x: Vector, kind: int, a: float, b: float) -> Vector:
    if kind == kinds.CLAMP:
        return clamp(x, a, b)
    if kind == kinds.AFFINE:
        return x * a + b
    if kind == kinds.LEAKY_RELU:
        return if_less(0, x, x, x * a)
    if kind == kinds.ELU:
        return if_less(0, x, x, (exp(x) - 1) * a)
    if kind == kinds.TANH:
        return tanh(x)
    if kind == kinds.SIGMOID:
        return sigmoid(x)
    if kind == kinds.SILU:
        return x * sigmoid(x)
    if kind == kinds.GELU:
        return x * normal_share(x)
    if kind == kinds.GELU_TANH:
        return x * sigmoid(_TWICE * x * (1 + _CUBIC * x * x))
    if kind == kinds.HARDSIGMOID:
        return clamp(x * (1 / 6) + 0.5, 0.0, 1.0)
    if kind == kinds.HARDSWISH:
        return x * clamp(x * (1 / 6) + 0.5, 0.0, 1.0)
    if kind == kinds.SQUARE:
        return x * x
    if kind == kinds.RECIPROCAL:
        return 1 / x
    return log(x) if kind == kinds.LOG else root(x)


@native
def slope_of(x: Vector, y: Vector, kind: int, a: float, b: float) -> Vector:
    if kind == kinds.CLAMP:
        return unclamped(filled(1), x, a, b)
    if kind == kinds.AFFINE:
        return filled(a)
    if kind == kinds.LEAKY_RELU:
        return if_less(0, x, 1, a)
    if kind == kinds.ELU:
        return if_less(0, x, 1, y + a)
    if kind == kinds.TANH:
        return 1 - y * y
    if kind == kinds.SIGMOID:
        return y * (1 - y)
    if kind == kinds.SILU:
        return y + sigmoid(x) * (1 - y)
    if kind == kinds.GELU:
        return normal_share(x) + x * exp(-0.5 * x * x) * PEAK
    if kind == kinds.GELU_TANH:
        share = sigmoid(_TWICE * x * (1 + _CUBIC * x * x))
        return share + y * (1 - share) * _TWICE * (1 + 3 * _CUBIC * x * x)
    if kind == kinds.HARDSIGMOID:
        return unclamped(filled(1 / 6), x, -3.0, 3.0)
    if kind == kinds.HARDSWISH:
        return if_less(x, 3, if_less(-3, x, x * (1 / 3) + 0.5, 0), 1)
    if kind == kinds.SQUARE:
        return x + x
    if kind == kinds.RECIPROCAL:
        return 0 - y * y
    return 1 / x if kind == kinds.LOG else 0.5 / y


@native
def activate(y: Plane, x: Plane, present: Plane, grid: Pair, width: int, kind: int, a: float, b: float) -> None:
    """Padding, where `present` is 0, stays 0."""
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                y[i, j, v] = if_less(0, present[0, 0, v], value_of(x[i, j, v], kind, a, b), 0)


@native
def activate_back(
    totals: Plane,
    slopes: Plane,
    x: Plane,
    y: Plane,
    present: Plane,
    grid: Pair,
    width: int,
    kind: int,
    a: float,
    b: float,
    adds: int,
) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                slope = if_less(0, present[0, 0, v], slopes[i, j, v] * slope_of(x[i, j, v], y[i, j, v], kind, a, b), 0)
                totals[i, j, v] = totals[i, j, v] + slope if adds else slope
