"""Convolution as matrix products."""

import math
from typing import Any

from edgefl.compiler.graph import BATCH
from edgefl.compiler.rules import convolution as plain
from edgefl.compiler.rules.convolution import Window, bias_gradient
from edgefl.compiler.rules.cpu import bands, tiles, winograd
from edgefl.compiler.rules.cpu.columns import as_matrix, as_tiles, fold, from_matrix, from_tiles, unfold
from edgefl.compiler.rules.products import product, products
from edgefl.compiler.rules.registry import CPU_RULES, Result, rule
from edgefl.compiler.tensor import Tensor

_BY_TILES = (winograd, tiles)


def _grouped(matrix: Tensor, groups: int) -> Tensor:
    return matrix.reshape([groups, matrix.shape[0] // groups, math.prod(matrix.shape[1:])])


@rule("convolution", table=CPU_RULES)
def convolution(result: Result, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = settings
    if transposed or x.rank > 4:
        return plain.convolution(result, x, weight, bias, *settings)
    window = Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    for method in _BY_TILES:
        if method.pays(weight, window, groups, result.shape):
            y = method.convolve(x, weight, window, result.shape)
            return from_tiles(y + bias.reshape([weight.shape[0], 1]) if bias else y, result.shape)
    if bands.pays(x, weight, window, groups, result.shape):
        y = bands.convolve(x, weight, window, result.shape)
    else:
        columns = _grouped(unfold(x, window, result.shape[2:]), groups)
        y = from_matrix(products(_grouped(weight, groups), columns), result.shape)
    return y + bias.reshape([weight.shape[0]] + [1] * (x.rank - 2)) if bias else y


@rule("convolution_backward", table=CPU_RULES)
def convolution_backward(result: Result, gradient: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> list[Tensor]:
    _, stride, padding, dilation, transposed, _, groups, _ = settings
    if transposed or x.rank > 4:
        return plain.convolution_backward(result, gradient, x, weight, *settings)
    window, output = Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation), gradient.shape[2:]
    for method in _BY_TILES:
        if method.pays(weight, window, groups, gradient.shape):
            sums = as_tiles(gradient).reduce("ReduceSum", [2]).reduce("ReduceSum", [0])  # in one node, it is slow
            return [*method.gradients(gradient, x, weight, window), sums.reshape(weight.shape[:1])]
    gradient = from_matrix(as_matrix(gradient), gradient.shape)
    if bands.pays(x, weight, window, groups, gradient.shape):
        return [*bands.gradients(gradient, x, weight, window), bias_gradient(gradient)]
    rows, columns = _grouped(as_matrix(gradient), groups), _grouped(unfold(x, window, output), groups)
    # The right-hand matrix gets repacked, so it should be the smaller one.
    weight_gradient = products(columns, rows.permute(0, 2, 1)).permute(0, 2, 1)
    x_gradient = fold(products(_grouped(weight, groups).permute(0, 2, 1), rows), window, output, x.shape)
    return [x_gradient, weight_gradient.reshape(weight.shape), bias_gradient(gradient)]


@rule("mm", table=CPU_RULES)
def mm(_: Result, left: Tensor, right: Tensor) -> Tensor:
    """A wide gradient on its way from a dense layer back to a convolution comes out with the batch last."""
    if left.shape[0] == BATCH and right.shape[1] > left.shape[1]:
        return product(right.permute(1, 0), left.permute(1, 0)).permute(1, 0)
    return product(left, right)
