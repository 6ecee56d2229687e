"""Max and average pooling of one sample. Windows may pass the edges, and then hold only what lies within."""

import math

from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.intrinsics import filled, if_less, registers
from edgefl_kernels.training.kernels.language import Pair, Plane, native


@native
def _span(index: int, size: int, count: int, window: int, stride: int, padding: int) -> Pair:
    """A window's start, and its end, within an axis of this size that has `count` windows."""
    start = index * stride - padding
    if padding == 0 and (count - 1) * stride + window <= size:
        return start, start + window
    return max(start, 0), min(start + window, size)


@native
def maximum(
    y: Plane,
    x: Plane,
    marks: Plane,
    grid: Pair,
    width: int,
    size: Pair,
    window: Pair,
    stride: Pair,
    padding: Pair,
    mark: Pair,
    marked: int,
    low: float,
    high: float,
) -> None:
    """The first largest value wins. Its mark is mark · (its row, its column), from the window's first value."""
    for i in range(grid[0]):
        top, bottom = _span(i, size[0], grid[0], window[0], stride[0], padding[0])
        for j in range(grid[1]):
            left, right = _span(j, size[1], grid[1], window[1], stride[1], padding[1])
            for v in range(width):
                best, winner = filled(-math.inf), filled(0)
                for row in range(bottom - top):
                    for column in range(right - left):
                        value = x[top + row, left + column, v]
                        winner = if_less(best, value, row * mark[0] + column * mark[1], winner)
                        best = if_less(value, best, best, value)
                y[i, j, v] = clamp(best, low, high)
                if marked:
                    marks[i, j, v] = winner


@native
def maximum_back(
    slopes: Plane,
    totals: Plane,
    marks: Plane,
    grid: Pair,
    width: int,
    size: Pair,
    window: Pair,
    stride: Pair,
    padding: Pair,
) -> None:
    """For marks that count a window's values row by row."""
    for i in range(grid[0]):
        top, bottom = _span(i, size[0], grid[0], window[0], stride[0], padding[0])
        for j in range(grid[1]):
            left, right = _span(j, size[1], grid[1], window[1], stride[1], padding[1])
            for v in range(width):
                slope, winner = slopes[i, j, v], marks[i, j, v]
                for row in range(bottom - top):
                    for column in range(right - left):
                        miss = winner - (row * window[1] + column)
                        totals[top + row, left + column, v] += if_less(miss * miss, 1, slope, 0)


@native
def average(
    y: Plane, x: Plane, grid: Pair, width: int, size: Pair, window: Pair, stride: Pair, padding: Pair, divisor: float
) -> None:
    """Without a divisor, each sum is divided by its number of values."""
    sums = registers()
    for i in range(grid[0]):
        top, bottom = _span(i, size[0], grid[0], window[0], stride[0], padding[0])
        for j in range(grid[1]):
            left, right = _span(j, size[1], grid[1], window[1], stride[1], padding[1])
            for v in range(width):
                sums[v] = filled(0)
            for row in range(bottom - top):
                for column in range(right - left):
                    for v in range(width):
                        sums[v] += x[top + row, left + column, v]
            for v in range(width):
                y[i, j, v] = sums[v] * (1 / (divisor or float((bottom - top) * (right - left))))


@native
def average_back(
    slopes: Plane,
    totals: Plane,
    grid: Pair,
    width: int,
    size: Pair,
    window: Pair,
    stride: Pair,
    padding: Pair,
    divisor: float,
) -> None:
    for i in range(grid[0]):
        top, bottom = _span(i, size[0], grid[0], window[0], stride[0], padding[0])
        for j in range(grid[1]):
            left, right = _span(j, size[1], grid[1], window[1], stride[1], padding[1])
            share = 1 / (divisor or float((bottom - top) * (right - left)))
            for row in range(bottom - top):
                for column in range(right - left):
                    for v in range(width):
                        totals[top + row, left + column, v] += slopes[i, j, v] * share
