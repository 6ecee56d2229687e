"""A convolution of each channel with its own kernel. `x` steps from window to window, and `taps` within one."""

from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.intrinsics import filled, load, prefetch, registers
from edgefl_kernels.training.kernels.language import LANES, Floats, Pair, Plane, Vectors, native

_COLUMNS, _SUMS = 8, 14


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
    """Several columns at a time, so that a kernel need not fit the registers. The last may overlap those before."""
    sums, tiles = registers(), (grid[1] + _COLUMNS - 1) // _COLUMNS
    tile = (grid[1] + tiles - 1) // tiles
    for v in range(width):
        for i in range(grid[0]):
            for n in range(tiles):
                j = min(n * tile, grid[1] - tile)
                for t in range(tile):
                    sums[t] = bias[v]
                for row in range(window[0]):
                    for column in range(window[1]):
                        weight = kernels[(v * window[0] + row) * window[1] + column]
                        at = i * strides[0] + j * strides[1] + v * LANES + row * taps[0] + column * taps[1]
                        for t in range(tile):
                            sums[t] += weight * load(x, at + t * strides[1])
                for t in range(tile):
                    prefetch(y, (i + 1, j + t, v))
                    y[i, j + t, v] = clamp(sums[t], low, high)


@native
def kernel_slopes(
    slopes: Plane, x: Floats, strides: Pair, totals: Vectors, grid: Pair, width: int, window: Pair, taps: Pair
) -> None:
    """As many of a kernel's rows at a time as fit the registers."""
    sums, rows = registers(), window[0] if window[0] * window[1] <= _SUMS else 1
    for v in range(width):
        for top in range(0, window[0], rows):
            first = (v * window[0] + top) * window[1]
            for n in range(rows * window[1]):
                sums[n] = totals[first + n]
            for i in range(grid[0]):
                for j in range(grid[1]):
                    slope, corner = slopes[i, j, v], i * strides[0] + j * strides[1] + v * LANES + top * taps[0]
                    for row in range(rows):
                        for column in range(window[1]):
                            sums[row * window[1] + column] += slope * load(x, corner + row * taps[0] + column * taps[1])
            for n in range(rows * window[1]):
                totals[first + n] = sums[n]


@native
def input_slopes(
    totals: Plane,
    slopes: Plane,
    kernels: Vectors,
    first: Pair,
    size: Pair,
    grid: Pair,
    width: int,
    window: Pair,
    stride: Pair,
    dilation: Pair,
    adds: int,
) -> None:
    """From `first` to `size`, counting margins, a block of one stride at a time: each tap reaches one place in it."""
    kernel, sums, count = registers(), registers(), window[0] * window[1]
    for i in range(first[0] // stride[0], (size[0] + stride[0] - 1) // stride[0]):
        for v in range(width):
            for n in range(count):
                kernel[n] = kernels[v * count + n]
            for j in range(first[1] // stride[1], (size[1] + stride[1] - 1) // stride[1]):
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
