"""Copying values from one layout to another. With `adds`, they are added to what is there."""

from edgefl_kernels.training.kernels.intrinsics import filled, load, load_bytes, prefetch, registers, store, transpose
from edgefl_kernels.training.kernels.language import LANES, Bytes, Floats, Pair, Plane, Vectors, native

_AHEAD = 512  # floats


@native
def clear(y: Vectors, width: int) -> None:
    for v in range(width):
        y[v] = filled(0)


@native
def move(y: Floats, y_strides: Pair, x: Floats, x_strides: Pair, grid: Pair, adds: int) -> None:
    whole = grid[1] - grid[1] % LANES if 0 <= x_strides[1] <= 1 and y_strides[1] == 1 else 0
    for i in range(grid[0]):
        to, source = i * y_strides[0], i * x_strides[0]
        for j in range(0, whole, LANES):
            prefetch(y, to + j + _AHEAD)
            values = load(x, source + j) if x_strides[1] else filled(x[source])
            store(y, to + j, load(y, to + j) + values if adds else values)
        for j in range(whole, grid[1]):
            value = x[source + j * x_strides[1]]
            y[to + j * y_strides[1]] = y[to + j * y_strides[1]] + value if adds else value


@native
def turn(y: Plane, x: Plane, rows: int, width: int, adds: int) -> None:
    """Transpose `rows` rows of `width` vectors, a square at a time."""
    square = registers()
    for top in range(0, rows, LANES):
        for v in range(width):
            for n in range(LANES):
                square[n] = x[top + n, 0, v]
            transpose(square)
            for n in range(LANES):
                at = (v * LANES + n, 0, top // LANES)
                y[at] = y[at] + square[n] if adds else square[n]


@native
def standardise(
    y: Floats,
    y_step: int,
    floats: Floats,
    pixels: Bytes,
    step: int,
    mean: Floats,
    inverse: Floats,
    count: int,
    size: int,
) -> None:
    """Raw samples lie `step` bytes apart, at one address that comes in two types. The step tells which is meant."""
    whole = size - size % LANES
    for n in range(count):
        for j in range(0, whole, LANES):
            raw = load_bytes(pixels, n * size + j) if step == size else load(floats, n * size + j)
            store(y, n * y_step + j, (raw - load(mean, j)) * load(inverse, j))
        for j in range(whole, size):
            value = float(pixels[n * size + j]) if step == size else floats[n * size + j]
            y[n * y_step + j] = (value - mean[j]) * inverse[j]
