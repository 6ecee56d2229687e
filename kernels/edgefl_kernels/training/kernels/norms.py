"""Group and batch normalisation: two sweeps forward and two back, joined by a little arithmetic for each channel.

A table holds what lies between the sweeps. Forward, y = f(SCALE·x + SHIFT). Back, with g the slope that passes
the activation f, x's slope is SCALE·g + TILT·(x − CENTRE) + LEVEL.
"""

import math

from edgefl_kernels.training.frame import CENTRE, DOT, INVERSE, LEVEL, MEAN, SCALE, SHIFT, SQUARES, SUM, TILT
from edgefl_kernels.training.kernels.activations import slope_of, value_of
from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.intrinsics import filled, registers, root
from edgefl_kernels.training.kernels.language import Floats, Pair, Plane, Vectors, native


@native
def moments(x: Plane, table: Plane, grid: Pair, width: int) -> None:
    """Each channel's mean, and its summed squares about that. They are taken about its first value, for precision."""
    pivots, sums, squares = registers(), registers(), registers()
    for v in range(width):
        pivots[v], sums[v], squares[v] = x[0, 0, v], filled(0), filled(0)
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                gap = x[i, j, v] - pivots[v]
                sums[v] += gap
                squares[v] += gap * gap
    for v in range(width):
        mean = sums[v] * (1 / (grid[0] * grid[1]))
        table[MEAN, 0, v], table[SQUARES, 0, v] = pivots[v] + mean, squares[v] - sums[v] * mean


@native
def scale_and_shift(y: Plane, x: Plane, table: Plane, grid: Pair, width: int, kind: int, a: float, b: float) -> None:
    scales, shifts = registers(), registers()
    for v in range(width):
        scales[v], shifts[v] = table[SCALE, 0, v], table[SHIFT, 0, v]
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                y[i, j, v] = value_of(x[i, j, v] * scales[v] + shifts[v], kind, a, b)


@native
def slope_sums(
    slopes: Plane, x: Plane, table: Plane, own: Plane, grid: Pair, width: int, kind: int, a: float, b: float
) -> None:
    """Leaves g in place of the slopes, and Σ g and Σ g·(x − CENTRE) in the sample's own table."""
    sums, dots, scales, shifts, centres = registers(), registers(), registers(), registers(), registers()
    for v in range(width):
        sums[v] = dots[v] = filled(0)
        scales[v], shifts[v], centres[v] = table[SCALE, 0, v], table[SHIFT, 0, v], table[CENTRE, 0, v]
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                value = x[i, j, v]
                z = value * scales[v] + shifts[v]
                slopes[i, j, v] = slope = slopes[i, j, v] * slope_of(z, value_of(z, kind, a, b), kind, a, b)
                sums[v] += slope
                dots[v] += slope * (value - centres[v])
    for v in range(width):
        own[SUM, 0, v], own[DOT, 0, v] = sums[v], dots[v]


@native
def input_slopes(totals: Plane, slopes: Plane, x: Plane, table: Plane, grid: Pair, width: int, adds: int) -> None:
    scales, tilts, centres, levels = registers(), registers(), registers(), registers()
    for v in range(width):
        scales[v], tilts[v] = table[SCALE, 0, v], table[TILT, 0, v]
        centres[v], levels[v] = table[CENTRE, 0, v], table[LEVEL, 0, v]
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                slope = slopes[i, j, v] * scales[v] + ((x[i, j, v] - centres[v]) * tilts[v] + levels[v])
                totals[i, j, v] = totals[i, j, v] + slope if adds else slope


@native
def group_scales(
    table: Floats, row: int, gamma: Floats, beta: Floats, groups: int, size: int, positions: int, epsilon: float
) -> None:
    for first in range(0, groups * size, size):
        mean = squares = 0.0
        for c in range(first, first + size):
            mean += table[MEAN * row + c]
        mean *= 1 / size
        for c in range(first, first + size):
            gap = table[MEAN * row + c] - mean
            squares += table[SQUARES * row + c] + positions * gap * gap
        inverse = 1 / root(max(squares, 0.0) * (1 / (size * positions)) + epsilon)
        for c in range(first, first + size):
            scale = gamma[c] * inverse
            table[SCALE * row + c], table[SHIFT * row + c] = scale, beta[c] - mean * scale
            table[CENTRE * row + c], table[INVERSE * row + c] = mean, inverse


@native
def group_slopes(table: Floats, row: int, gamma: Floats, groups: int, size: int, positions: int) -> None:
    for first in range(0, groups * size, size):
        total = dot = 0.0
        for c in range(first, first + size):
            total += gamma[c] * table[SUM * row + c]
            dot += gamma[c] * table[DOT * row + c]
        inverse = table[INVERSE * row + first]
        share = -inverse * (1 / (size * positions))
        for c in range(first, first + size):
            table[TILT * row + c], table[LEVEL * row + c] = share * inverse * inverse * dot, share * total


@native
def batch_moments(
    table: Plane,
    each: Plane,
    mean: Vectors,
    variance: Vectors,
    count: int,
    width: int,
    positions: int,
    momentum: float,
    thread: int,
) -> None:
    """The batch's MEAN, and its variance as SQUARES, from the tables of its samples. The running ones follow."""
    values = count * positions
    for v in range(width):
        centre = squares = filled(0)
        for sample in range(count):
            centre += each[MEAN, sample, v]
        centre *= 1 / count
        for sample in range(count):
            gap = each[MEAN, sample, v] - centre
            squares += each[SQUARES, sample, v] + gap * gap * positions
        squares = clamp(squares, 0.0, math.inf)
        table[MEAN, 0, v], table[SQUARES, 0, v] = centre, squares * (1 / values)
        if momentum and thread == 0 and values > 1:  # one value has no variance
            mean[v] += (centre - mean[v]) * momentum
            variance[v] += (squares * (1 / (values - 1)) - variance[v]) * momentum


@native
def batch_scales(
    table: Plane, mean: Vectors, variance: Vectors, gamma: Vectors, beta: Vectors, width: int, epsilon: float
) -> None:
    for v in range(width):
        inverse = 1 / root(variance[v] + epsilon)
        table[SCALE, 0, v], table[SHIFT, 0, v] = gamma[v] * inverse, beta[v] - mean[v] * gamma[v] * inverse
        table[CENTRE, 0, v], table[INVERSE, 0, v] = mean[v], inverse


@native
def batch_slopes(table: Plane, each: Plane, count: int, width: int, positions: int) -> None:
    for v in range(width):
        total = dot = filled(0)
        for sample in range(count):
            total += each[SUM, sample, v]
            dot += each[DOT, sample, v]
        share, inverse = table[SCALE, 0, v] * (-1 / (count * positions)), table[INVERSE, 0, v]
        table[TILT, 0, v], table[LEVEL, 0, v] = share * inverse * inverse * dot, share * total


@native
def affine_slopes(gamma: Vectors, beta: Vectors, table: Plane, each: Plane, count: int, width: int) -> None:
    for sample in range(count):
        for v in range(width):
            gamma[v] += each[DOT, sample, v] * table[INVERSE, sample, v]
            beta[v] += each[SUM, sample, v]


@native
def count_batch(counter: Floats, thread: int) -> None:
    if thread == 0:
        counter[0] += 1
