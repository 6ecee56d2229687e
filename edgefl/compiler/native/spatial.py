"""Dense layers, convolutions and pooling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from edgefl.compiler.native.functions import FUNCTIONS, covers, only_if, pair
from edgefl.compiler.native.sketch import Items, Sketch
from edgefl_device.engines.native.layers import AnyLayer, Convolution, Pair, Pooling

Sizes = int | Sequence[int]


def over_channels(sketch: Sketch, ids: Tensor, layer: Callable[[int], AnyLayer], *, folds: bool = True) -> Tensor:
    """Apply a layer to [batch, channels, ...]. With `folds`, a sample may have several entries, which become rows."""
    items = Items(ids.movedim(1, -1))
    only_if(2 <= ids.ndim <= 4, "has a layer of three dimensions")
    first = items.first if ids.ndim == 3 and folds else items.only[(None,) * (4 - ids.ndim)]
    made = sketch.own(sketch.add(layer(sketch.tensor(first))))
    return items.spread({2: made[0], 3: made, 4: made[None]}[ids.ndim]).movedim(-1, 1)


def over_last_axis(sketch: Sketch, ids: Tensor, layer: Callable[[int], AnyLayer]) -> Tensor:
    """Apply a layer that treats every position alike."""
    items = Items(ids.reshape(-1, ids.shape[-1]))
    number = sketch.holder(items.first)
    if number is None or not torch.equal(sketch.own(number).flatten(0, 1), items.first):
        number = sketch.tensor(items.first[None])
    return items.spread(sketch.own(sketch.add(layer(number))).flatten(0, 1)).view(*ids.shape[:-1], -1)


@covers("linear")
def linear(sketch: Sketch, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    dense = partial(Convolution, weight=sketch.name(weight), bias=sketch.optional(bias), outputs=len(weight))
    items = Items(input.reshape(-1, input.shape[-1]))
    if len(items.first) == 1 and (number := sketch.holder(items.first)) is not None:
        own = sketch.own(number)
        for last, order in ((False, own.permute(2, 0, 1)), (True, own)):
            if torch.equal(order.flatten(), items.only):
                whole = dense(sources=(number,), kernel=sketch.shapes[number][:2], size=(1, 1), channels_last=last)
                return items.spread(sketch.own(sketch.add(whole))[0]).view(*input.shape[:-1], -1)
    return over_last_axis(sketch, input, lambda x: dense(sources=(x,), kernel=(1, 1), size=sketch.shapes[x][:2]))


@covers("conv1d", "conv2d")
def convolution(
    sketch: Sketch,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    only_if(input.ndim == weight.ndim, "convolves without a batch")
    kernel, strides, gaps = (pair(each, input, 1) for each in (weight.shape[2:], stride, dilation))
    reach = (kernel[0] - 1) * gaps[0], (kernel[1] - 1) * gaps[1]
    if isinstance(padding, str):
        both = reach if padding == "same" else (0, 0)
    else:
        both = 2 * pair(padding, input, 0)[0], 2 * pair(padding, input, 0)[1]

    def layer(x: int) -> AnyLayer:
        rows, columns = ((sketch.shapes[x][n] + both[n] - reach[n] - 1) // strides[n] + 1 for n in (0, 1))
        return Convolution(
            sources=(x,),
            kernel=kernel,
            size=(rows, columns),
            stride=strides,
            padding=(both[0] // 2, both[1] // 2),
            weight=sketch.name(weight),
            bias=sketch.optional(bias),
            outputs=len(weight),
            dilation=gaps,
            groups=groups,
        )

    return over_channels(sketch, input, layer)


def _pool(
    sketch: Sketch, ids: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes, ceil: bool, **kind: Any
) -> Tensor:
    window, strides, margin = pair(kernel, ids, 1), pair(stride or kernel, ids, 1), pair(padding, ids, 0)

    def size(x: int, n: int) -> int:
        length = sketch.shapes[x][n]
        count = (length + 2 * margin[n] - window[n] + ceil * (strides[n] - 1)) // strides[n] + 1
        return count - ((count - 1) * strides[n] >= length + margin[n])

    def layer(x: int) -> AnyLayer:
        return Pooling(
            sources=(x,), kernel=window, size=(size(x, 0), size(x, 1)), stride=strides, padding=margin, **kind
        )

    return over_channels(sketch, ids, layer)


def _max_pool(
    axes: int,
    sketch: Sketch,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    only_if(input.ndim == axes and pair(dilation, input, 1) == (1, 1) and not return_indices, "pools in an unusual way")
    return _pool(sketch, input, kernel_size, stride, padding, ceil_mode)


def _average_pool(
    axes: int,
    sketch: Sketch,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    padded = count_include_pad and pair(padding, input, 0) != (0, 0)
    only_if(input.ndim == axes and not (padded and ceil_mode), "pools in an unusual way")
    window = pair(kernel_size, input, 1)
    divisor = divisor_override or window[0] * window[1] * padded
    return _pool(sketch, input, kernel_size, stride, padding, ceil_mode, average=True, divisor=divisor)


def _adaptive_pool(
    axes: int, average: bool, sketch: Sketch, input: Tensor, output_size: Sizes, return_indices: bool = False
) -> Tensor:
    have: Pair = pair(input.shape[2:], input, 1)
    want = [wanted or size for wanted, size in zip(pair(output_size, input, 1), have, strict=True)]
    even = have[0] % want[0] == have[1] % want[1] == 0
    only_if(input.ndim == axes and even and not return_indices, "pools adaptively into uneven windows")
    window = [have[0] // want[0], have[1] // want[1]][4 - axes :]
    return _pool(sketch, input, window, None, 0, False, average=average)


def _reduce(kind: str, sketch: Sketch, input: Tensor, dim: Sizes, keepdim: bool = False) -> Any:
    """A mean, sum or maximum over some axes is pooling with one window."""
    axes = sorted(axis % input.ndim for axis in ([dim] if isinstance(dim, int) else dim))
    kept = [size for axis, size in enumerate(input.shape) if axis not in axes]
    lines = input.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    items = Items(lines.reshape(-1, lines.shape[-1]))
    number = sketch.holder(items.first)
    if number is None or not torch.equal(sketch.own(number).flatten(0, 1), items.first.T):
        number = sketch.tensor(items.first.T[None])
    layer = Pooling(
        sources=(number,),
        kernel=sketch.shapes[number][:2],
        size=(1, 1),
        average=kind != "max",
        divisor=int(kind == "sum"),
    )
    ids = items.spread(sketch.own(sketch.add(layer)).flatten())
    ids = ids.view([1 if axis in axes else size for axis, size in enumerate(input.shape)] if keepdim else kept)
    return (ids, None) if kind == "max" else ids


for _axes in (3, 4):
    FUNCTIONS[f"max_pool{_axes - 2}d"] = partial(_max_pool, _axes)
    FUNCTIONS[f"avg_pool{_axes - 2}d"] = partial(_average_pool, _axes)
    FUNCTIONS[f"adaptive_max_pool{_axes - 2}d"] = partial(_adaptive_pool, _axes, False)
    FUNCTIONS[f"adaptive_avg_pool{_axes - 2}d"] = partial(_adaptive_pool, _axes, True)
FUNCTIONS.update({kind: partial(_reduce, kind) for kind in ("mean", "sum", "max")})
