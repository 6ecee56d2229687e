"""Average pooling, adaptive pooling, upsampling and edge padding.

All but the maxima are linear and treat each spatial axis on its own. So torch's own operator, run on an identity
matrix, tells which inputs each output mixes; the transposed matrix gives the gradient.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from edgefl.compiler.decompositions.registry import OURS, decomposes

aten = torch.ops.aten
Matrix = NDArray[np.float32]


def _mixed(x: Tensor, axis: int, matrix: Matrix) -> Tensor:
    """matrix @ x along an axis, in work and program bytes that follow the matrix's non-zero entries."""
    outputs, inputs = matrix.shape
    taps = max(int((matrix != 0).sum(axis=1).max()), 1)
    positions = np.argsort(matrix == 0, axis=1, kind="stable")[:, :taps]
    weights = np.take_along_axis(matrix, positions, axis=1)
    if not np.array_equal(positions.ravel(), np.arange(inputs)):
        x = x.index_select(axis, torch.from_numpy(positions.flatten()))
    x = x.reshape(*x.shape[:axis], outputs, taps, *x.shape[axis + 1 :])
    if (weights != 1).any():
        x = x * torch.from_numpy(weights.reshape(outputs, taps, *[1] * (x.ndim - axis - 2)))
    return x.sum(axis + 1)


def _matrices(op: Callable[..., Tensor], size: Sequence[int], settings: Sequence[Any]) -> list[Matrix]:
    """The operator's matrix for each spatial axis, scaled so that applying all of them is the operator."""
    matrices = []
    with _disable_current_modes():
        corner = op(torch.ones(1, 1, *size), *settings).flatten()[0].item()
        for axis, length in enumerate(size):
            probes = torch.eye(length).view(1, length, *(n if each == axis else 1 for each, n in enumerate(size)))
            responses = op(probes.expand(1, length, *size).contiguous(), *settings)[0].movedim(axis + 1, 0)
            matrix = responses.reshape(len(responses), length, -1)[:, :, 0].numpy()
            matrices.append(matrix / np.float32(corner) if axis else matrix)
    return matrices


def _forward(name: str, rank: int, x: Tensor, *settings: Any) -> Tensor:
    for axis, matrix in enumerate(_matrices(getattr(aten, name), x.shape[-rank:], settings), x.ndim - rank):
        x = _mixed(x, axis, matrix)
    return x


def _backward(name: str, rank: int, gradient: Tensor, *saved: Any) -> Tensor:
    if name.startswith("upsample"):
        size, settings = saved[1][-rank:], [saved[0], *saved[2:]]
    else:
        size, settings = saved[0].shape[-rank:], list(saved[1:]) or [gradient.shape[-rank:]]
    for axis, matrix in enumerate(_matrices(getattr(aten, name), size, settings), gradient.ndim - rank):
        gradient = _mixed(gradient, axis, matrix.T)
    return gradient


_LINEAR = {
    1: ["reflection_pad1d", "replication_pad1d", "upsample_nearest1d", "upsample_linear1d"],
    2: ["reflection_pad2d", "replication_pad2d", "upsample_nearest2d", "upsample_bilinear2d"],
}
_LINEAR[2] += ["avg_pool2d", "_adaptive_avg_pool2d"]
for _rank, _names in _LINEAR.items():
    OURS.update({name: partial(_forward, name, _rank) for name in _names})
    OURS.update({f"{name}_backward": partial(_backward, name, _rank) for name in _names})


def _tiles(x: Tensor, size: Sequence[int]) -> list[int] | None:
    """The kernel of an adaptive pooling whose windows are all alike."""
    pairs = list(zip(x.shape[-2:], size, strict=True))
    return None if any(n % out for n, out in pairs) else [n // out for n, out in pairs]


@decomposes("adaptive_max_pool2d")
def adaptive_max_pool(x: Tensor, size: Sequence[int]) -> Any:
    kernel = _tiles(x, size)
    return aten.max_pool2d_with_indices(x, kernel) if kernel else NotImplemented


@decomposes("adaptive_max_pool2d_backward")
def adaptive_max_pool_backward(gradient: Tensor, x: Tensor, positions: Tensor) -> Any:
    if not (kernel := _tiles(x, gradient.shape[-2:])):
        return NotImplemented
    return aten.max_pool2d_with_indices_backward(gradient, x, kernel, kernel, [0], [1], False, positions)
