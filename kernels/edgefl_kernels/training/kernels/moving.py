"""Copying values from one layout to another. With `adds`, they are added to what is there."""

from edgefl_kernels.training.kernels.language import (
    LANES,
    Floats,
    Pair,
    Plane,
    Vectors,
    filled,
    load,
    native,
    registers,
    store,
    transpose,
)


@native
def clear(y: Vectors, width: int) -> None:
    for v in range(width):
        y[v] = filled(0)


@native
def move(y: Floats, y_strides: Pair, x: Floats, x_strides: Pair, grid: Pair, adds: int) -> None:
    whole = grid[1] - grid[1] % LANES if x_strides[1] == 1 and y_strides[1] == 1 else 0
    for i in range(grid[0]):
        to, source = i * y_strides[0], i * x_strides[0]
        for j in range(0, whole, LANES):
            store(y, to + j, load(y, to + j) + load(x, source + j) if adds else load(x, source + j))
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
def standardise(y: Floats, x: Floats, mean: Floats, inverse: Floats, size: int) -> None:
    whole = size - size % LANES
    for j in range(0, whole, LANES):
        store(y, j, (load(x, j) - load(mean, j)) * load(inverse, j))
    for j in range(whole, size):
        y[j] = (x[j] - mean[j]) * inverse[j]
