"""Convolution and max pooling for the "gradient_cpu" graph, on tensors that lie as [channels, width, height, batch].

ONNX Runtime is fast at large matrix products and long copies, and slow at the gradients of Conv and MaxPool. With the
batch innermost, every window position is a run of numbers, so unfolding is a few copies and a whole batch's
convolution, or either of its gradients, is one product.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgefl.compiler.graph import Graph, Shape, Value
from edgefl.compiler.rules import convolution as plain
from edgefl.compiler.rules.convolution import Window, bias_gradient, pooling_window
from edgefl.compiler.rules.products import product
from edgefl.compiler.rules.registry import CPU_RULES, Result, rule
from edgefl.compiler.tensor import Tensor, concatenate, elementwise, resized


def _order(rank: int) -> Shape:
    return (1, *range(rank - 1, 1, -1), 0)


def _as_matrix(x: Tensor) -> Tensor:
    """[channels, positions and samples]"""
    return x.like(x.stored(_order(x.rank))).reshape([x.shape[1], math.prod(x.shape) // x.shape[1]])


def _from_matrix(matrix: Tensor, shape: Shape) -> Tensor:
    order = _order(len(shape))
    return matrix.like(matrix.reshape([shape[axis] for axis in order]).stored(), order)


def _grid(graph: Graph, *axes: tuple[int, int]) -> Value:
    """Σ index·step over a grid of (count, step) axes. The sum is left to the runtime, to keep the program small."""
    terms = [
        Tensor.of(graph, graph.constant(np.arange(count).reshape(-1, *[1] * (len(axes) - 1 - axis)) * step, np.int32))
        for axis, (count, step) in enumerate(axes)
    ]
    return sum(terms[1:], terms[0]).stored()


def _gather(x: Value, graph: Graph, rows: int, *axes: tuple[int, int]) -> Value:
    """From [groups, rows, run], the rows that the grid names."""
    groups, run = x.shape[0], math.prod(x.shape) // x.shape[0] // rows
    grid = _grid(graph, *axes)
    return graph.add("Gather", graph.reshape(x, [groups, rows, run]), grid, shape=[groups, *grid.shape, run], axis=1)


def _unfold(x: Tensor, window: Window, output: Shape) -> Tensor:
    """[channels and kernel positions, output positions and samples]: first by height, then by width in longer runs."""
    graph, channels = x.graph, x.shape[1]
    if all(size == 1 for size in window.kernel + window.stride) and not any(window.padding):
        return _as_matrix(x)
    order = _order(x.rank) if x.lies_in(_order(x.rank)) else (*range(1, x.rank), 0)
    x = x.like(x.stored(order), order).pad([(pad, pad) for pad in window.padding])
    steps = {axis: math.prod(x.shape[each] for each in order[order.index(axis) + 1 : -1]) for axis in order[1:-1]}
    kernel, positions = (window.kernel[0], window.dilation[0] * steps[2]), (output[0], window.stride[0] * steps[2])
    columns = [(x.shape[3], steps[3])] if x.rank == 4 else []
    value = _gather(x.stored(order), graph, math.prod(x.shape[2:]), kernel, *columns, positions)
    if x.rank == 4:
        axes = (window.kernel[0], x.shape[3]), (window.kernel[1], window.dilation[1]), (output[1], window.stride[1])
        value = _gather(value, graph, window.kernel[0] * x.shape[3], *axes)
    return x.like(value).reshape([channels * math.prod(window.kernel), math.prod(output) * x.shape[0]])


def _fold_axis(x: Tensor, window: Window, axis: int, size: int) -> Tensor:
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


def _fold(matrix: Tensor, window: Window, output: Shape, shape: Shape) -> Tensor:
    """The gradient of unfolding."""
    batch, channels, *size = shape
    tall, run = window.kernel[0], output[0] * batch
    if len(size) == 2:
        matrix = _fold_axis(matrix.reshape([channels * tall, window.kernel[1], output[1], run]), window, 1, size[1])
        matrix = matrix.reshape([channels, tall, size[1], run]).permute(0, 2, 1, 3)
    matrix = matrix.like(matrix.stored()).reshape([channels * math.prod(size[1:]), tall, output[0], batch])
    return _from_matrix(_fold_axis(matrix, window, 0, size[0]), shape)


def _grouped(matrix: Tensor, groups: int) -> Tensor:
    return matrix.reshape([groups, matrix.shape[0] // groups, math.prod(matrix.shape[1:])])


def _product(left: Tensor, right: Tensor) -> Tensor:
    """For each group, left @ right."""
    groups, rows, _ = left.shape
    if groups == 1:
        return product(left.reshape(left.shape[1:]), right.reshape(right.shape[1:])).reshape([1, rows, right.shape[2]])
    return left.like(left.graph.add("MatMul", left.stored(), right.stored(), shape=[groups, rows, right.shape[2]]))


@rule("convolution", table=CPU_RULES)
def convolution(result: Result, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = settings
    if transposed or x.rank > 4:
        return plain.convolution(result, x, weight, bias, *settings)
    columns = _unfold(x, Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation), result.shape[2:])
    y = _from_matrix(_product(_grouped(weight, groups), _grouped(columns, groups)), result.shape)
    return y + bias.reshape([weight.shape[0]] + [1] * (x.rank - 2)) if bias else y


@rule("convolution_backward", table=CPU_RULES)
def convolution_backward(result: Result, gradient: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> list[Tensor]:
    _, stride, padding, dilation, transposed, _, groups, _ = settings
    if transposed or x.rank > 4:
        return plain.convolution_backward(result, gradient, x, weight, *settings)
    window, output = Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation), gradient.shape[2:]
    matrix, columns = _as_matrix(gradient), _grouped(_unfold(x, window, output), groups)
    rows = _grouped(matrix, groups)
    # The right-hand matrix gets repacked, so it should be the smaller one.
    weight_gradient = _product(columns, rows.permute(0, 2, 1)).permute(0, 2, 1)
    x_gradient = _fold(_product(_grouped(weight, groups).permute(0, 2, 1), rows), window, output, x.shape)
    return [x_gradient, weight_gradient.reshape(weight.shape), bias_gradient(_from_matrix(matrix, gradient.shape))]


def _tiles(x: Tensor, window: Window, output: Sequence[int]) -> bool:
    """Whether the windows are small, lie side by side, and never hang over the edge."""
    simple = window.kernel == window.stride and window.padding == (0, 0) and window.dilation == (1, 1)
    return simple and x.order[0] != 0 and max(window.kernel) <= 4 and min(window.unused(x.shape[-2:], output)) >= 0


def _running_maxima(x: Tensor, axis: int, kernel: int) -> tuple[list[Tensor], list[Tensor]]:
    """Each window's first, second, … value along an axis, and the greatest so far."""
    count = x.shape[axis] // kernel
    windows = x.slice(axis, 0, count * kernel).reshape(resized(x.shape, axis, count, kernel))
    parts = windows.split(x.rank + axis + 1, [1] * kernel) if kernel > 1 else [windows]
    maxima = parts[:1]
    for part in parts[1:]:
        maxima.append(elementwise("Max", maxima[-1], part))
    return parts, maxima


def _pool_axis(x: Tensor, axis: int, kernel: int) -> Tensor:
    return _running_maxima(x, axis, kernel)[1][-1].reshape(resized(x.shape, axis, x.shape[axis] // kernel))


def _unpool_axis(gradient: Tensor, x: Tensor, axis: int, kernel: int) -> Tensor:
    """Among equal values the first takes the gradient, as in torch."""
    parts, maxima = _running_maxima(x, axis, kernel)
    order = parts[0].order
    rest, shares = gradient.like(gradient.reshape(parts[0].shape).stored(order), order), []
    for part, before in zip(parts[:0:-1], maxima[-2::-1], strict=True):
        shares.append(rest * elementwise("Greater", part, before).cast(np.float32))
        rest -= shares[-1]
    size = gradient.shape[axis] * kernel
    spread = concatenate([rest, *shares[::-1]], x.rank + axis + 1).reshape(resized(x.shape, axis, size))
    return spread.pad([(0, x.shape[axis] - size)] + [(0, 0)] * (-1 - axis))


@rule("max_pool2d_with_indices", table=CPU_RULES)
def max_pool(result: Result, x: Tensor, *settings: Any) -> list[Tensor | None]:
    if not _tiles(x, window := pooling_window(*settings), result.shape[-2:]):
        return plain.max_pool(result, x, *settings)
    return [_pool_axis(_pool_axis(x, -1, window.kernel[1]), -2, window.kernel[0]), None]


@rule("max_pool2d_with_indices_backward", table=CPU_RULES)
def max_pool_backward(result: Result, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    if not _tiles(x, window := pooling_window(*settings), gradient.shape[-2:]):
        return plain.max_pool_backward(result, gradient, x, *settings)
    tall, wide = window.kernel
    return _unpool_axis(_unpool_axis(gradient, _pool_axis(x, -1, wide), -2, tall), x, -1, wide)
