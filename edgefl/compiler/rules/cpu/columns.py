"""Unfolds a tensor into a matrix with a column for each window and sample, and folds such a matrix back."""

import math

import numpy as np

from edgefl.compiler.graph import Graph, Shape, Value
from edgefl.compiler.rules.convolution import Window
from edgefl.compiler.tensor import Tensor


def batch_last(rank: int) -> Shape:
    return (1, *range(rank - 1, 1, -1), 0)


def as_matrix(x: Tensor) -> Tensor:
    """[channels, positions and samples]"""
    return x.like(x.stored(batch_last(x.rank))).reshape([x.shape[1], math.prod(x.shape) // x.shape[1]])


def from_matrix(matrix: Tensor, shape: Shape) -> Tensor:
    order = batch_last(len(shape))
    return matrix.like(matrix.reshape([shape[axis] for axis in order]).stored(), order)


def tiling(window: Window, output: Shape) -> tuple[Window, Shape]:
    """The window that covers a 2×2 tile of an unstrided convolution's output, and the tiles down and across."""
    wider = Window(tuple(size + 1 for size in window.kernel), (2, 2), window.padding, (1, 1))
    return wider, (output[2] // 2, output[3] // 2)


def as_tiles(x: Tensor) -> Tensor:
    """[4 places in a 2×2 tile, channels, tiles and samples]"""
    batch, channels, height, width = x.shape
    tiles = x.reshape([batch, channels, height // 2, 2, width // 2, 2]).permute(3, 5, 1, 4, 2, 0)
    return tiles.like(tiles.stored()).reshape([4, channels, height * width // 4 * batch])


def from_tiles(tiles: Tensor, shape: Shape) -> Tensor:
    batch, channels, height, width = shape
    return from_windows(tiles.reshape([2, 2, channels, width // 2, height // 2, batch]).permute(5, 2, 4, 0, 3, 1))


def from_windows(x: Tensor) -> Tensor:
    """A picture, from [batch, channels, windows down, a window's height, windows across, a window's width]."""
    return x.merged([*x.shape[:2], math.prod(x.shape[2:4]), math.prod(x.shape[4:])], (1, 4, 5, 2, 3, 0))


def grid(graph: Graph, *axes: tuple[int, int]) -> Value:
    """Σ index·step over a grid of (count, step) axes. The sum is left to the runtime, to keep the program small."""
    terms = [
        Tensor.of(graph, graph.constant(np.arange(count).reshape(-1, *[1] * (len(axes) - 1 - axis)) * step, np.int32))
        for axis, (count, step) in enumerate(axes)
    ]
    return sum(terms[1:], terms[0]).stored()


def gather(x: Value, graph: Graph, groups: int, rows: int, *axes: tuple[int, int]) -> Value:
    """From [groups, rows, run], the rows that the grid names."""
    run, index = math.prod(x.shape) // groups // rows, grid(graph, *axes)
    return graph.add("Gather", graph.reshape(x, [groups, rows, run]), index, shape=[groups, *index.shape, run], axis=1)


def unfold(x: Tensor, window: Window, output: Shape, *, kernel_first: bool = False) -> Tensor:
    """[channels and kernel positions, output positions and samples]: first by height, then by width in longer runs.

    With `kernel_first`, a picture's rows go by kernel position and then by channel.
    """
    graph, channels = x.graph, x.shape[1]
    if all(size == 1 for size in window.kernel + window.stride) and not any(window.padding):
        return as_matrix(x)
    order = batch_last(x.rank) if x.lies_in(batch_last(x.rank)) else (*range(1, x.rank), 0)
    x = x.like(x.stored(order), order).pad([(pad, pad) for pad in window.padding])
    steps = {axis: math.prod(x.shape[each] for each in order[order.index(axis) + 1 : -1]) for axis in order[1:-1]}
    kernel, positions = (window.kernel[0], window.dilation[0] * steps[2]), (output[0], window.stride[0] * steps[2])
    columns = [(x.shape[3], steps[3])] if x.rank == 4 else []
    value = gather(x.stored(order), graph, channels, math.prod(x.shape[2:]), kernel, *columns, positions)
    if x.rank == 4:
        rows = window.kernel[0] * x.shape[3]
        axes = [(window.kernel[0], x.shape[3]), (window.kernel[1], window.dilation[1]), (output[1], window.stride[1])]
        if kernel_first:
            value = gather(value, graph, 1, channels * rows, *axes[:2], (channels, rows), axes[2])
        else:
            value = gather(value, graph, channels, rows, *axes)
    return x.like(value).reshape([channels * math.prod(window.kernel), math.prod(output) * x.shape[0]])


def fold_axis(x: Tensor, window: Window, axis: int, size: int) -> Tensor:
    """[groups, kernel, positions, run] to [groups, size, run], adding up where windows overlap."""
    groups, kernel, positions, run = x.shape
    stride, padding, dilation = window.stride[axis], window.padding[axis], window.dilation[axis]
    if (kernel, stride, padding) == (1, 1, 0):
        return x.reshape([groups, size, run])
    graph = x.graph
    inputs = (
        x.reshape([1, groups * kernel, positions * run]).stored(),
        graph.sizes([size, run]),
        graph.sizes([kernel, 1]),
    )
    settings = {"strides": [stride, 1], "pads": [padding, 0] * 2, "dilations": [dilation, 1]}
    return x.like(graph.add("Col2Im", *inputs, shape=[1, groups, size, run], **settings)).reshape([groups, size, run])


def fold(matrix: Tensor, window: Window, output: Shape, shape: Shape) -> Tensor:
    """The gradient of unfolding."""
    batch, channels, *size = shape
    tall, run = window.kernel[0], output[0] * batch
    if len(size) == 2:
        matrix = fold_axis(matrix.reshape([channels * tall, window.kernel[1], output[1], run]), window, 1, size[1])
        matrix = matrix.reshape([channels, tall, size[1], run]).permute(0, 2, 1, 3)
    matrix = matrix.like(matrix.stored()).reshape([channels * math.prod(size[1:]), tall, output[0], batch])
    return from_matrix(fold_axis(matrix, window, 0, size[0]), shape)
