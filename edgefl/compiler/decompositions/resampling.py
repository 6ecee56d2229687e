"""Average pooling, adaptive pooling, upsampling and edge padding.

All but the maxima are linear and treat each spatial axis on its own. So running torch's own operator on a few probes
tells which inputs each output mixes, and mixing the other way gives the gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from edgefl.compiler.decompositions.registry import OURS, decomposes

aten = torch.ops.aten


@dataclass(frozen=True)
class _Mixture:
    """A sparse matrix: along one axis, output `outputs[i]` takes `weights[i]` of input `inputs[i]`."""

    outputs: NDArray[np.intp]
    inputs: NDArray[np.intp]
    weights: NDArray[np.float64]

    def transposed(self) -> "_Mixture":
        return _Mixture(self.inputs, self.outputs, self.weights)

    def applied(self, x: Tensor, axis: int, size: int) -> Tensor:
        order = np.lexsort((self.inputs, self.outputs))
        rows = self.outputs[order]
        taps = np.arange(len(rows)) - np.searchsorted(rows, rows)
        positions, weights = np.zeros((size, taps.max() + 1), np.int64), np.zeros((size, taps.max() + 1), np.float32)
        positions[rows, taps], weights[rows, taps] = self.inputs[order], self.weights[order]
        if not np.array_equal(positions.ravel(), np.arange(x.shape[axis])):
            x = x.index_select(axis, torch.from_numpy(positions.ravel()))
        x = x.reshape(*x.shape[:axis], *weights.shape, *x.shape[axis + 1 :])
        return (x * torch.from_numpy(weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 2)))).sum(axis + 1)


def _probe(name: str, size: Sequence[int], settings: Sequence[Any]) -> list[tuple[_Mixture, int]]:
    """The mixture and output size of each axis. A probe is a comb whose teeth are too far apart to share an output."""
    op, found = getattr(aten, name), []
    with _disable_current_modes():
        flat = op(torch.ones(1, 1, *size, dtype=torch.float64), *settings)[0, 0]
        for axis, length in enumerate(size):
            gap = min(length, max(settings[0]) if name.startswith("avg") else length // flat.shape[axis] + 2)
            combs = torch.arange(length) % gap == torch.arange(gap)[:, None]
            probes = torch.stack([combs.double(), combs.double() * torch.arange(length)])
            probes = probes.view(2, gap, *(n if each == axis else 1 for each, n in enumerate(size)))
            responses = op(probes.expand(2, gap, *size).contiguous(), *settings).movedim(axis + 2, 2)
            weights, moments = responses.reshape(2, gap, flat.shape[axis], -1)[..., 0].numpy()
            hit = weights.nonzero()
            corner = flat.flatten()[0].item() if axis else 1  # each response includes the other axes' weights
            inputs = np.rint(moments[hit] / weights[hit]).astype(np.intp)
            found.append((_Mixture(hit[1], inputs, weights[hit] / corner), flat.shape[axis]))
    return found


def _forward(name: str, rank: int, x: Tensor, *settings: Any) -> Tensor:
    for axis, (mixture, size) in enumerate(_probe(name, x.shape[-rank:], settings), x.ndim - rank):
        x = mixture.applied(x, axis, size)
    return x


def _backward(name: str, rank: int, gradient: Tensor, *saved: Any) -> Tensor:
    if name.startswith("upsample"):
        size, settings = saved[1][-rank:], [saved[0], *saved[2:]]
    else:
        size, settings = saved[0].shape[-rank:], list(saved[1:]) or [gradient.shape[-rank:]]
    for axis, (mixture, _) in enumerate(_probe(name, size, settings), -rank):
        gradient = mixture.transposed().applied(gradient, gradient.ndim + axis, size[axis])
    return gradient


_LINEAR = {
    1: "reflection_pad1d replication_pad1d upsample_nearest1d upsample_linear1d",
    2: "reflection_pad2d replication_pad2d upsample_nearest2d upsample_bilinear2d avg_pool2d _adaptive_avg_pool2d",
    3: "avg_pool3d _adaptive_avg_pool3d",
}
for _rank, _names in _LINEAR.items():
    OURS.update({name: partial(_forward, name, _rank) for name in _names.split()})
    OURS.update({f"{name}_backward": partial(_backward, name, _rank) for name in _names.split()})


def _side_by_side(x: Tensor, size: Sequence[int]) -> tuple[Tensor, list[int], dict[int, Tensor]]:
    """x with adaptive pooling's windows laid out at equal lengths, those lengths, and each changed axis's sources."""
    kernel, sources = [], {}
    for axis, count in enumerate(size, x.ndim - 2):
        edges = np.arange(count + 1) * x.shape[axis]
        starts, ends = edges[:-1, None] // count, -(-edges[1:, None] // count)
        kernel.append(int((ends - starts).max()))
        if x.shape[axis] % count:
            sources[axis] = torch.from_numpy(np.minimum(starts + np.arange(kernel[-1]), ends - 1).ravel())
            x = x.index_select(axis, sources[axis])
    return x, kernel, sources


@decomposes("adaptive_max_pool2d")
def adaptive_max_pool(x: Tensor, size: Sequence[int]) -> Any:
    return aten.max_pool2d_with_indices(*_side_by_side(x, size)[:2])


@decomposes("adaptive_max_pool2d_backward")
def adaptive_max_pool_backward(gradient: Tensor, x: Tensor, positions: Tensor) -> Any:
    windows, kernel, sources = _side_by_side(x, gradient.shape[-2:])
    gradient = aten.max_pool2d_with_indices_backward(gradient, windows, kernel, kernel, [0], [1], False, positions)
    for axis, source in sources.items():
        shape = [x.shape[axis] if each == axis else n for each, n in enumerate(gradient.shape)]
        gradient = gradient.new_zeros(shape).index_add(axis, source, gradient)
    return gradient
