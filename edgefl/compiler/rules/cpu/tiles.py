"""A convolution with few output channels, as one with four times as many: those of each 2×2 tile of its output.

The tile's windows overlap, so unfolding them together writes less than half as much, and the product is not so thin.
"""

import math

import numpy as np

from edgefl.compiler.graph import Shape
from edgefl.compiler.rules.convolution import Window
from edgefl.compiler.rules.cpu.columns import as_tiles, fold, tiling, unfold
from edgefl.compiler.rules.products import product, products
from edgefl.compiler.tensor import Tensor

_MOST_CHANNELS = 16


def pays(weight: Tensor, window: Window, groups: int, output: Shape) -> bool:
    fits = (window.stride, window.dilation, groups) == ((1, 1), (1, 1), 1) and not any(size % 2 for size in output[2:])
    return fits and weight.shape[0] <= _MOST_CHANNELS and all(3 <= size <= 7 for size in window.kernel)


def convolve(x: Tensor, weight: Tensor, window: Window, shape: Shape) -> Tensor:
    """The output, as tiles."""
    y = product(_kernels(weight), unfold(x, *tiling(window, shape)))
    return y.reshape([4, shape[1], y.shape[1]])


def gradients(gradient: Tensor, x: Tensor, weight: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """Those of the input and of the weight."""
    wider, tiles = tiling(window, gradient.shape)
    kernels, columns = _kernels(weight), unfold(x, wider, tiles)
    rows = as_tiles(gradient).reshape([kernels.shape[0], columns.shape[1]])
    shifted = product(columns, rows.permute(1, 0)).permute(1, 0)
    shifted = shifted.reshape([4, math.prod(weight.shape[:2]), math.prod(wider.kernel)])
    weight_gradient = products(shifted, _shifts(weight).permute(0, 2, 1)).reduce("ReduceSum", [0])
    return fold(product(kernels.permute(1, 0), rows), wider, tiles, x.shape), weight_gradient.reshape(weight.shape)


def _shifts(weight: Tensor) -> Tensor:
    """[4, kernel positions, tile window positions]: 1 where a weight lies for each place in the tile."""
    tall, wide = weight.shape[2:]
    shifts = [
        np.kron(np.eye(tall, tall + 1, down), np.eye(wide, wide + 1, across)) for down, across in np.ndindex(2, 2)
    ]
    return weight.like(weight.graph.constant(shifts, np.bool_)).cast(np.float32)


def _kernels(weight: Tensor) -> Tensor:
    """[4 places and output channels, input channels and tile window positions]"""
    outputs, inputs, tall, wide = weight.shape
    flat, shifts = weight.reshape([outputs * inputs, tall * wide]).stored(), _shifts(weight)
    shape = [4, outputs * inputs, shifts.shape[2]]
    kernels = weight.like(weight.graph.add("MatMul", flat, shifts.stored(), shape=shape))
    return kernels.reshape([4 * outputs, inputs * shifts.shape[2]])
