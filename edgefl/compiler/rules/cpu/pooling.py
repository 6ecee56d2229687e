"""Max pooling as comparisons of whole slices: along the width first, then along the height."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from edgefl.compiler.rules import convolution as plain
from edgefl.compiler.rules.convolution import Window, pooling_window
from edgefl.compiler.rules.cpu.columns import from_windows
from edgefl.compiler.rules.registry import CPU_RULES, Result, rule
from edgefl.compiler.tensor import Tensor, concatenate, elementwise

_DOWN, _ACROSS = 3, 5  # the axes within a window


def _tiles(x: Tensor, window: Window, output: Sequence[int]) -> bool:
    """Whether the windows are small, lie side by side, and never hang over the edge."""
    simple = window.kernel == window.stride and window.padding == (0, 0) and window.dilation == (1, 1)
    pictures = x.rank == 4 and x.order[0] != 0
    return simple and pictures and max(window.kernel) <= 4 and min(window.unused(x.shape[-2:], output)) >= 0


def _windows(x: Tensor, window: Window) -> Tensor:
    """[batch, channels, windows down, a window's height, windows across, a window's width]"""
    (tall, wide), (height, width) = window.kernel, x.shape[2:]
    x = x.slice(2, 0, height - height % tall).slice(3, 0, width - width % wide)
    return x.reshape([*x.shape[:2], height // tall, tall, width // wide, wide])


def _running_maxima(windows: Tensor, axis: int) -> tuple[list[Tensor], list[Tensor]]:
    """Each window's first, second, … value along an axis, and the greatest so far."""
    parts = windows.split(axis, [1] * windows.shape[axis]) if windows.shape[axis] > 1 else [windows]
    return parts, list(accumulate(parts, partial(elementwise, "Max")))


def _pool(windows: Tensor, axis: int) -> Tensor:
    return _running_maxima(windows, axis)[1][-1]


def _unpool(gradient: Tensor, windows: Tensor, axis: int) -> Tensor:
    """Among equal values the first takes the gradient, as in torch."""
    parts, maxima = _running_maxima(windows, axis)
    order = parts[0].order
    rest, shares = gradient.like(gradient.reshape(parts[0].shape).stored(order), order), []
    for part, before in zip(parts[:0:-1], maxima[-2::-1], strict=True):
        shares.append(rest * elementwise("Greater", part, before).cast(np.float32))
        rest -= shares[-1]
    return concatenate([rest, *shares[::-1]], axis)


@rule("max_pool2d_with_indices", table=CPU_RULES)
def max_pool(result: Result, x: Tensor, *settings: Any) -> list[Tensor | None]:
    if not _tiles(x, window := pooling_window(*settings), result.shape[-2:]):
        return plain.max_pool(result, x, *settings)
    return [_pool(_pool(_windows(x, window), _ACROSS), _DOWN).reshape(result.shape), None]


@rule("max_pool2d_with_indices_backward", table=CPU_RULES)
def max_pool_backward(result: Result, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    if not _tiles(x, window := pooling_window(*settings), gradient.shape[-2:]):
        return plain.max_pool_backward(result, gradient, x, *settings)
    windows = _windows(x, window)
    spread = from_windows(_unpool(_unpool(gradient, _pool(windows, _ACROSS), _DOWN), windows, _ACROSS))
    return spread.pad([(0, whole - used) for whole, used in zip(x.shape, spread.shape, strict=True)])
