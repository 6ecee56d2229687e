"""Max pooling as comparisons of whole slices: along the width first, then along the height."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgefl.compiler.rules import convolution as plain
from edgefl.compiler.rules.convolution import Window, pooling_window
from edgefl.compiler.rules.registry import CPU_RULES, Result, rule
from edgefl.compiler.tensor import Tensor, concatenate, elementwise, resized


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
