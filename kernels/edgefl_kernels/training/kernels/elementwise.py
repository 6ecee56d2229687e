"""Sums, products and dropout of whole tensors. With `adds`, the result is added to what is there."""

from edgefl_kernels.training.kernels.functions import clamp, unclamped
from edgefl_kernels.training.kernels.intrinsics import draws, filled, if_less, registers
from edgefl_kernels.training.kernels.language import LANES, Floats, Pair, Plane, Triple, Vectors, native

_DRAWS = 1 << 24


@native
def add(y: Plane, a: Plane, b: Plane, grid: Pair, width: int, low: float, high: float) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                y[i, j, v] = clamp(a[i, j, v] + b[i, j, v], low, high)


@native
def multiply(y: Plane, a: Plane, b: Plane, grid: Pair, width: int, adds: int) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                y[i, j, v] = y[i, j, v] + a[i, j, v] * b[i, j, v] if adds else a[i, j, v] * b[i, j, v]


@native
def unclamp(slopes: Plane, y: Plane, grid: Pair, width: int, low: float, high: float) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                slopes[i, j, v] = unclamped(slopes[i, j, v], y[i, j, v], low, high)


@native
def channel_sums(x: Plane, totals: Vectors, grid: Pair, width: int) -> None:
    sums = registers()
    for v in range(width):
        sums[v] = filled(0)
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                sums[v] += x[i, j, v]
    for v in range(width):
        totals[v] += sums[v]


@native
def dropout(
    y: Plane, x: Plane, seed: Floats, grid: Pair, width: int, numbering: Triple, keep: float, adds: int
) -> None:
    """One sample's. `numbering` has the strides by which the program's mask counts rows, columns and channels."""
    limit = float(int(keep * _DRAWS))
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                drawn = draws(seed, i * numbering[0] + j * numbering[1] + v * LANES * numbering[2], numbering[2])
                value = if_less(drawn, limit, x[i, j, v] * (1 / keep), 0)
                y[i, j, v] = y[i, j, v] + value if adds else value
