"""The gradients of a convolution that max pooling follows. Only the winners have a slope, so only they are visited."""

from edgefl_kernels.training.kernels.intrinsics import load, registers, store
from edgefl_kernels.training.kernels.language import LANES, Floats, Integers, Pair, native


@native
def winners_back(
    kernel_slopes: Floats,
    x_slopes: Floats,
    x: Floats,
    kernels: Floats,
    slopes: Floats,
    marks: Floats,
    places: Integers,
    found: Floats,
    channels: int,
    grid: Pair,
    slope_strides: Pair,
    mark_strides: Pair,
    x_strides: Pair,
    patch: Pair,
    patch_stride: int,
    tile: Pair,
    trains: int,
    passes_back: int,
) -> None:
    """`marks` say where in x each winner's patch starts: rows of vectors, as each channel's kernel is laid out."""
    held = registers()
    for channel in range(channels):
        count = 0
        for i in range(grid[0]):
            for j in range(grid[1]):
                mark = marks[i * mark_strides[0] + j * mark_strides[1] + channel]
                places[count] = i * x_strides[0] + j * x_strides[1] + int(mark)
                found[count] = slope = slopes[i * slope_strides[0] + j * slope_strides[1] + channel]
                count += slope != 0
        for top in range(0, patch[0], tile[0]):
            for left in range(0, patch[1], tile[1]):
                start, corner = (
                    ((channel * patch[0] + top) * patch[1] + left) * LANES,
                    top * patch_stride + left * LANES,
                )
                if trains:
                    _gather(kernel_slopes, start, x, corner, places, found, count, patch[1], patch_stride, tile)
                if passes_back:
                    for n in range(tile[0] * tile[1]):
                        held[n] = load(kernels, start + _within(n, tile[1], patch[1] * LANES))
                    for winner in range(count):
                        slope, place = found[winner], corner + places[winner]
                        for n in range(tile[0] * tile[1]):
                            at = place + _within(n, tile[1], patch_stride)
                            store(x_slopes, at, load(x_slopes, at) + slope * held[n])


@native
def _gather(
    total: Floats,
    start: int,
    x: Floats,
    corner: int,
    places: Integers,
    found: Floats,
    count: int,
    run: int,
    patch_stride: int,
    tile: Pair,
) -> None:
    sums = registers()
    for n in range(tile[0] * tile[1]):
        sums[n] = load(total, start + _within(n, tile[1], run * LANES))
    for winner in range(count):
        slope, place = found[winner], corner + places[winner]
        for n in range(tile[0] * tile[1]):
            sums[n] += slope * load(x, place + _within(n, tile[1], patch_stride))
    for n in range(tile[0] * tile[1]):
        store(total, start + _within(n, tile[1], run * LANES), sums[n])


@native
def _within(vector: int, width: int, stride: int) -> int:
    return vector // width * stride + vector % width * LANES
