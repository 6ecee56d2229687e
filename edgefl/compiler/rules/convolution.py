"""Convolution and max pooling, and their gradients, as ONNX's own operators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from edgefl.compiler.graph import Shape, Value
from edgefl.compiler.rules.registry import Result, rule
from edgefl.compiler.tensor import Tensor

Sizes = Sequence[int]

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Window:
    """How a kernel slides, with an entry for each spatial axis."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def of(cls, rank: int, *settings: Sizes) -> Self:
        """torch lets one number stand for all axes."""
        return cls(*(tuple(sizes) * (rank // len(sizes)) for sizes in settings))

    def attributes(self) -> dict[str, Any]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.stride,
            "pads": self.padding * 2,
            "dilations": self.dilation,
        }

    def unused(self, size: Sizes, output: Sizes) -> list[int]:
        """How much of the padded input lies beyond the last window."""
        settings = zip(size, output, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return [n + 2 * p - ((out - 1) * s + (k - 1) * d + 1) for n, out, k, s, p, d in settings]


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, shape: Sizes) -> Tensor:
    inputs = [tensor.stored() for tensor in (x, weight, bias) if tensor]
    return x.like(x.graph.add("Conv", *inputs, shape=shape, group=groups, **window.attributes()))


def _spread(y: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, shape: Sizes) -> Tensor:
    """The transposed convolution, which is also the gradient of a convolution's input."""
    inputs = [tensor.stored() for tensor in (y, weight, bias) if tensor]
    attributes = window.attributes() | {"output_padding": window.unused(shape[2:], y.shape[2:])}
    return y.like(y.graph.add("ConvTranspose", *inputs, shape=shape, group=groups, **attributes))


def _weight_gradient(x: Tensor, gradient: Tensor, window: Window, groups: int) -> Tensor:
    """The input convolved with the output's gradient, the samples acting as channels."""
    batch, channels, *size = x.shape
    spatial = range(2, x.rank)
    x = x.reshape([batch, groups, channels // groups, *size]).permute(2, 1, 0, *(axis + 1 for axis in spatial))
    x = x.reshape([channels // groups, groups * batch, *size])
    after = [pad - unused for pad, unused in zip(window.padding, window.unused(size, gradient.shape[2:]), strict=True)]
    for axis, pad in zip(spatial, after, strict=True):
        x = x.slice(axis, 0, x.shape[axis] + min(pad, 0))
    value = x.graph.add(
        "Conv",
        x.stored(),
        gradient.permute(1, 0, *spatial).stored(),
        shape=(channels // groups, gradient.shape[1], *window.kernel),
        group=groups,
        kernel_shape=gradient.shape[2:],
        strides=window.dilation,
        pads=[*window.padding, *(max(pad, 0) for pad in after)],
        dilations=window.stride,
    )
    return x.like(value).permute(1, 0, *spatial)


def bias_gradient(gradient: Tensor) -> Tensor:
    return gradient.reduce("ReduceSum", [0, *range(2, gradient.rank)], keepdims=False).reshape([gradient.shape[1]])


@rule("convolution")
def convolution(result: Result, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = settings
    window = Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    return (_spread if transposed else _convolve)(x, weight, bias, window, groups, result.shape)


@rule("convolution_backward")
def convolution_backward(_: Result, gradient: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> list[Tensor]:
    _, stride, padding, dilation, transposed, _, groups, _ = settings
    window = Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    source, target = (gradient, x) if transposed else (x, gradient)
    return [
        (_convolve if transposed else _spread)(gradient, weight, None, window, groups, x.shape),
        _weight_gradient(source, target, window, groups),
        bias_gradient(gradient),
    ]


def pooling_window(kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), *_: Any) -> Window:
    return Window.of(2, kernel, stride or kernel, padding, dilation)


def _pool(x: Tensor, window: Window, shape: Shape, outputs: int) -> tuple[Tensor, tuple[Value, ...]]:
    """The input as pooled, the maxima and, as a second output, their positions in that input, flattened.

    Windows that hang over the edge get padding, since runtimes disagree about ceil_mode.
    """
    x, shape = x.reshape([1] * (4 - x.rank) + list(x.shape)), (1,) * (4 - len(shape)) + shape
    x = x.pad([(0, max(0, -unused)) for unused in window.unused(x.shape[2:], shape[2:])], _LOWEST)
    kinds = [(shape, x.dtype), (shape, np.dtype(np.int64))][:outputs]
    return x, x.graph.add_many("MaxPool", x.stored(), outputs=kinds, **window.attributes())


@rule("max_pool2d_with_indices")
def max_pool(result: Result, x: Tensor, *settings: Any) -> list[Tensor | None]:
    _, (maxima,) = _pool(x, pooling_window(*settings), result.shape, 1)
    return [x.like(maxima).reshape(result.shape), None]


@rule("max_pool2d_with_indices_backward")
def max_pool_backward(_: Result, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    padded, outputs = _pool(x, pooling_window(*settings), gradient.shape, 2)
    zeros = Tensor.scalar(x.graph, 0).expand([math.prod(padded.shape)])
    inputs = [each.reshape([math.prod(each.shape)]).stored() for each in (zeros, x.like(outputs[1]), gradient)]
    spread = x.like(x.graph.add("ScatterElements", *inputs, shape=zeros.shape, reduction="add")).reshape(padded.shape)
    return spread.slice(2, 0, x.shape[-2]).slice(3, 0, x.shape[-1]).reshape(x.shape)
