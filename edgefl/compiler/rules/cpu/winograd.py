"""3×3 convolution with 16 multiplications for each 2×2 tile of output in place of 36 (Lavin and Gray, 2016)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from edgefl.compiler.graph import Shape
from edgefl.compiler.rules.convolution import Window
from edgefl.compiler.rules.cpu.columns import as_tiles, fold, tiling, unfold
from edgefl.compiler.rules.products import product, products
from edgefl.compiler.tensor import Tensor

# The paper's Bᵀ, G and Aᵀ, each applied along both axes.
_INPUT, _KERNEL, _OUTPUT = (
    np.kron(np.array(matrix), np.array(matrix))
    for matrix in (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    )
)


def pays(weight: Tensor, window: Window, groups: int, output: Shape) -> bool:
    """The transforms cost more than they save with few channels, or with few tiles to share a kernel's."""
    fits = (window.kernel, window.stride, window.dilation, groups) == ((3, 3), (1, 1), (1, 1), 1)
    return fits and min(weight.shape[:2]) >= 32 and all(size % 2 == 0 and size >= 8 for size in output[2:])


def convolve(x: Tensor, weight: Tensor, window: Window, shape: Shape) -> Tensor:
    """The output, as tiles."""
    return _transform(_OUTPUT, products(_kernels(weight), _patches(x, window, shape)))


def gradients(gradient: Tensor, x: Tensor, weight: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """Those of the input and of the weight: each step of `convolve`, transposed."""
    spread = _transform(_OUTPUT.T, as_tiles(gradient))
    patches = _transform(_INPUT.T, products(_kernels(weight).permute(0, 2, 1), spread)).permute(1, 0, 2)
    x_gradient = fold(patches.like(patches.stored()), *tiling(window, gradient.shape), x.shape)
    kernels = _transform(_KERNEL.T, products(spread, _patches(x, window, gradient.shape).permute(0, 2, 1)))
    return x_gradient, kernels.permute(1, 2, 0).reshape(weight.shape)


def _patches(x: Tensor, window: Window, output: Shape) -> Tensor:
    """[16, channels, tiles and samples]"""
    columns = unfold(x, *tiling(window, output), kernel_first=True)
    return _transform(_INPUT, columns.reshape([16, x.shape[1], columns.shape[1]]))


def _kernels(weight: Tensor) -> Tensor:
    """[16, output channels, input channels]"""
    return _transform(_KERNEL, weight.reshape([*weight.shape[:2], 9]).permute(2, 0, 1))


def _transform(matrix: ArrayLike, x: Tensor) -> Tensor:
    """matrix @ x along x's first axis."""
    left = x.like(x.graph.constant(matrix, np.float32))
    return product(left, x.reshape([x.shape[0], math.prod(x.shape[1:])])).reshape([left.shape[0], *x.shape[1:]])
