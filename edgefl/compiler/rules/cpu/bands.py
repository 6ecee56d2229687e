"""A depthwise convolution of a narrow picture, as a banded matrix for each channel that takes in whole rows.

Most of such a matrix is zeros. Multiplying by them is still faster than unfolding along the width, where each number
that is copied would be multiplied only once.
"""

import math

import numpy as np

from edgefl.compiler.graph import Shape
from edgefl.compiler.rules.convolution import Window
from edgefl.compiler.rules.cpu.columns import as_matrix, batch_last, fold_axis, from_matrix, gather, grid
from edgefl.compiler.rules.products import product, products
from edgefl.compiler.tensor import Tensor, elementwise

_MOST_WIDTH = 12  # in kernel widths
_MOST_ENTRIES = 1 << 17  # in all the bands, which take memory whatever the batch size


def pays(x: Tensor, weight: Tensor, window: Window, groups: int, output: Shape) -> bool:
    if not (x.rank == 4 and groups == x.shape[1] == weight.shape[0] > 1):
        return False
    (tall, wide), width = window.kernel, x.shape[3]
    entries = max(groups, tall * wide) * output[3] * width * tall
    return wide > 1 and width <= _MOST_WIDTH * wide and entries <= _MOST_ENTRIES


def convolve(x: Tensor, weight: Tensor, window: Window, shape: Shape) -> Tensor:
    return from_matrix(products(_bands(x, weight, window, shape), _rows(x, window, shape)), shape)


def gradients(gradient: Tensor, x: Tensor, weight: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """Those of the input and of the weight."""
    batch, channels, height, width = shape = gradient.shape
    matrices = as_matrix(gradient).reshape([channels, width, height * batch])
    rows = products(_bands(x, weight, window, shape).permute(0, 2, 1), matrices)
    rows = rows.reshape([channels * x.shape[3], window.kernel[0], height, batch])
    places = _places(x, window, shape)
    bands = products(matrices, _rows(x, window, shape).permute(0, 2, 1)).reshape([channels, places.shape[1]])
    x_gradient = from_matrix(fold_axis(rows, window, 0, x.shape[2]), x.shape)
    return x_gradient, product(bands, places.permute(1, 0)).reshape(weight.shape)


def _rows(x: Tensor, window: Window, output: Shape) -> Tensor:
    """[channels, input columns and kernel rows, output rows and samples]"""
    batch, channels, _, width = x.shape
    x = x.like(x.stored(batch_last(4)), batch_last(4)).pad([(window.padding[0],) * 2, (0, 0)])
    axes = (window.kernel[0], window.dilation[0]), (output[2], window.stride[0])
    rows = x.like(gather(x.stored(x.order), x.graph, channels * width, x.shape[2], *axes))
    return rows.reshape([channels, width * window.kernel[0], output[2] * batch])


def _places(x: Tensor, window: Window, output: Shape) -> Tensor:
    """[kernel positions, a band's entries]: 1 where the entry is that weight. The runtime works it out once."""
    graph, (tall, wide), width = x.graph, window.kernel, x.shape[3]
    # Each side numbers the pair of an input column's offset from the window's start, and a kernel row.
    weights = np.add.outer(np.arange(tall), tall * (np.arange(wide) * window.dilation[1] - window.padding[1]))
    entries = x.like(grid(graph, (output[3], -tall * window.stride[1]), (width * tall, 1)))
    numbers = x.like(graph.constant(weights.reshape(-1, 1), np.int32))
    return elementwise("Equal", numbers, entries.reshape([math.prod(entries.shape)])).cast(np.float32)


def _bands(x: Tensor, weight: Tensor, window: Window, output: Shape) -> Tensor:
    """[channels, output columns, input columns and kernel rows]"""
    bands = product(weight.reshape([x.shape[1], math.prod(window.kernel)]), _places(x, window, output))
    return bands.reshape([x.shape[1], output[3], x.shape[3] * window.kernel[0]])
