"""Dense layers and convolutions."""

import math
from dataclasses import replace

import numpy as np

from edgefl_device.engines.native.layers import Convolution, Pair
from edgefl_device.engines.native.layout import HOLE, with_holes
from edgefl_device.engines.native.matrix import Matrix
from edgefl_device.engines.native.tensors import Index, Tensor
from edgefl_device.engines.native.writer import NEAR, Backward, Step, Writer
from edgefl_kernels.training.code import Address, Argument

_MOST_DEPTHWISE_TAPS = 64  # the kernel's registers


def is_depthwise(layer: Convolution, channels: int) -> bool:
    small = max(math.prod(layer.kernel), math.prod(layer.stride)) <= _MOST_DEPTHWISE_TAPS
    return small and 1 < layer.groups == channels == layer.outputs


def taps_of(layer: Convolution, x: Tensor) -> Pair:
    return layer.dilation[0] * x.strides[1], layer.dilation[1] * x.strides[2]


def windows_of(layer: Convolution, x: Tensor) -> Tensor:
    return x.windows(layer.size, layer.stride, layer.padding)


def convolution(writer: Writer, layer: Convolution, step: Step) -> Backward:
    x = step.x
    if is_depthwise(layer, x.channels):
        return _depthwise(writer, layer, step)
    matrix, outputs = matrix_of(writer, layer, x, step.y.width)
    bias, taps = writer.layout.channel_values(layer.bias, layer.outputs), taps_of(layer, x)
    matrix.forward(step.y, windows_of(layer, x), taps, None if layer.bias is None else bias.values, step.bounds)

    def backward(slopes: Tensor) -> None:
        writer.unclamp(slopes, step)
        writer.sum_channels(slopes, bias.slopes)
        matrix.sum_slopes(slopes, windows_of(layer, x), taps)
        if x in writer.learnt:
            totals, adds = writer.slopes(x) if _tiles(layer, x) else (writer.totals(x), True)
            matrix.pass_back(windows_of(layer, totals), slopes, taps, outputs, adds=adds)

    return backward


def matrix_of(writer: Writer, layer: Convolution, x: Tensor, width: int) -> tuple[Matrix, int]:
    """The weights, and the real outputs of each group. Groups that do not fill whole vectors are joined, with holes."""
    inputs, outputs = x.channels // layer.groups, layer.outputs // layer.groups
    joined = next(
        count
        for count in range(1, layer.groups + 1)
        if layer.groups % count == 0
        and (count == layer.groups or count * inputs % writer.lanes == count * outputs % writer.lanes == 0)
    )
    own = _index(layer, inputs).reshape(*layer.kernel, inputs, -1, joined, outputs)
    index = np.full((layer.groups // joined, *layer.kernel, joined, inputs, joined, outputs), HOLE, np.intp)
    for n in range(joined):
        index[:, :, :, n, :, n] = np.moveaxis(own[..., n, :], 3, 0)
    index = index.reshape(-1, *layer.kernel, joined * inputs, joined * outputs)
    matrix = Matrix(
        writer, layer.weight, with_holes(index, x.width, width) if len(index) == 1 else index, joined * inputs
    )
    if joined > 1 and writer.training:
        matrix.keep_holes()
    writer.work += layer.size[0] * layer.size[1] * index.size
    return matrix, joined * outputs


def _index(layer: Convolution, inputs: int) -> Index:
    """Each weight's place in its slot, as [row, column, input, output]."""
    places = np.arange(layer.outputs * inputs * layer.kernel[0] * layer.kernel[1])
    if layer.channels_last:
        return places.reshape(layer.outputs, *layer.kernel, inputs).transpose(1, 2, 3, 0)
    return places.reshape(layer.outputs, inputs, *layer.kernel).transpose(2, 3, 1, 0)


def _tiles(layer: Convolution, x: Tensor) -> bool:
    """Whether the windows cover each position exactly once."""
    return layer.padding == (0, 0) and all(
        layer.size[n] * layer.kernel[n] == x.size[n]
        and layer.dilation[n] == 1
        and (layer.size[n] == 1 or layer.stride[n] == layer.kernel[n])
        for n in (0, 1)
    )


def _depthwise(writer: Writer, layer: Convolution, step: Step) -> Backward:
    index = with_holes(_index(layer, 1).reshape(-1, layer.outputs), step.x.width)
    kernels = writer.layout.parameter(layer.weight, index.reshape(len(index), -1, writer.lanes).transpose(1, 0, 2))
    bias = writer.layout.channel_values(layer.bias, layer.outputs)
    writer.work += 4 * step.y.positions * index.size

    def call(kernel: str, y: Tensor, x: Tensor, given: tuple[Address, ...], *numbers: Argument) -> None:
        """A large tensor is taken a row at a time, so that all its channels are done while it is near."""
        rows, taps = y.size[0] if x.length > NEAR and y.size[1] > 4 else 1, taps_of(layer, x)
        with writer.each_sample(y, windows_of(layer, x)) as tensors, writer.code.loop(rows) as row:
            y, x = (replace(each.at(row, each.strides[1]), size=(y.size[0] // rows, y.size[1])) for each in tensors)
            writer.code.call(
                kernel, y.plane, x.plane, given, y.size, y.width // writer.lanes, layer.kernel, taps, numbers
            )

    def backward(slopes: Tensor) -> None:
        writer.unclamp(slopes, step)
        writer.sum_channels(slopes, bias.slopes)
        if kernels.slopes:
            call("depthwise.kernel_slopes", slopes, step.x, (kernels.slopes,))
        if step.x in writer.learnt:
            (totals, adds), (top, left) = writer.slopes(step.x), layer.padding
            whole = totals.windows((top + totals.size[0], left + totals.size[1]), (1, 1), layer.padding)
            with writer.each_sample(whole, slopes) as (x, y):
                sizes = x.size, y.size, y.width // writer.lanes, layer.kernel, layer.stride, layer.dilation
                writer.code.call("depthwise.input_slopes", x.plane, y.plane, kernels.values, layer.padding, sizes, adds)

    call("depthwise.depthwise", step.y, step.x, (kernels.values, bias.values), step.bounds)
    return backward
