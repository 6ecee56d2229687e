"""A convolution of each channel with its own kernel. `x` steps from window to window, and `taps` within one."""

from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.language import (
    LANES,
    Floats,
    Pair,
    Plane,
    Vectors,
    load,
    native,
    registers,
    store,
)


@native
def _tap(number: int, window: Pair, taps: Pair) -> int:
    return number // window[1] * taps[0] + number % window[1] * taps[1]


@native
def depthwise(
    y: Plane,
    x: Floats,
    strides: Pair,
    kernels: Vectors,
    bias: Vectors,
    grid: Pair,
    width: int,
    window: Pair,
    taps: Pair,
    low: float,
    high: float,
) -> None:
    kernel, size = registers(), window[0] * window[1]
    for v in range(width):
        for n in range(size):
            kernel[n] = kernels[v * size + n]
        for i in range(grid[0]):
            for j in range(grid[1]):
                total, corner = bias[v], i * strides[0] + j * strides[1] + v * LANES
                for n in range(size):
                    total += kernel[n] * load(x, corner + _tap(n, window, taps))
                y[i, j, v] = clamp(total, low, high)


@native
def kernel_slopes(
    slopes: Plane, x: Floats, strides: Pair, totals: Vectors, grid: Pair, width: int, window: Pair, taps: Pair
) -> None:
    sums, size = registers(), window[0] * window[1]
    for v in range(width):
        for n in range(size):
            sums[n] = totals[v * size + n]
        for i in range(grid[0]):
            for j in range(grid[1]):
                slope, corner = slopes[i, j, v], i * strides[0] + j * strides[1] + v * LANES
                for n in range(size):
                    sums[n] += slope * load(x, corner + _tap(n, window, taps))
        for n in range(size):
            totals[v * size + n] = sums[n]


@native
def input_slopes(
    slopes: Plane, totals: Floats, strides: Pair, kernels: Vectors, grid: Pair, width: int, window: Pair, taps: Pair
) -> None:
    kernel, size = registers(), window[0] * window[1]
    for v in range(width):
        for n in range(size):
            kernel[n] = kernels[v * size + n]
        for i in range(grid[0]):
            for j in range(grid[1]):
                slope, corner = slopes[i, j, v], i * strides[0] + j * strides[1] + v * LANES
                for n in range(size):
                    at = corner + _tap(n, window, taps)
                    store(totals, at, load(totals, at) + slope * kernel[n])
