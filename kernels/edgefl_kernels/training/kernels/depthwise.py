"""A convolution of each channel with its own kernel. `x` steps from window to window, and `taps` within one."""

from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.intrinsics import filled, load, prefetch, registers
from edgefl_kernels.training.kernels.language import LANES, Floats, Pair, Plane, Vectors, native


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
                for row in range(window[0]):  # a sum for each, so that none waits long for the last
                    own = kernel[row * window[1]] * load(x, corner + row * taps[0])
                    for column in range(1, window[1]):
                        own += kernel[row * window[1] + column] * load(x, corner + row * taps[0] + column * taps[1])
                    total += own
                prefetch(y, (i + 1, j, v))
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
                for row in range(window[0]):
                    for column in range(window[1]):
                        sums[row * window[1] + column] += slope * load(x, corner + row * taps[0] + column * taps[1])
        for n in range(size):
            totals[v * size + n] = sums[n]


@native
def input_slopes(
    totals: Plane,
    slopes: Plane,
    kernels: Vectors,
    size: Pair,
    grid: Pair,
    width: int,
    window: Pair,
    stride: Pair,
    dilation: Pair,
    adds: int,
) -> None:
    """For an x of this size, margins included, a block of one stride at a time: each tap reaches one place in it."""
    kernel, sums, count = registers(), registers(), window[0] * window[1]
    for i in range((size[0] + stride[0] - 1) // stride[0]):
        for v in range(width):
            for n in range(count):
                kernel[n] = kernels[v * count + n]
            for j in range((size[1] + stride[1] - 1) // stride[1]):
                for n in range(stride[0] * stride[1]):
                    sums[n] = filled(0)
                for ky in range(window[0]):
                    up, down = divmod(ky * dilation[0], stride[0])
                    for kx in range(window[1]):
                        back, across = divmod(kx * dilation[1], stride[1])
                        if 0 <= i - up < grid[0] and 0 <= j - back < grid[1]:
                            sums[down * stride[1] + across] += slopes[i - up, j - back, v] * kernel[ky * window[1] + kx]
                for down in range(stride[0]):
                    for across in range(stride[1]):
                        at, total = (i * stride[0] + down, j * stride[1] + across, v), sums[down * stride[1] + across]
                        prefetch(totals, (at[0] + stride[0], at[1], v))
                        if at[0] < size[0] and at[1] < size[1]:
                            totals[at] = totals[at] + total if adds else total
