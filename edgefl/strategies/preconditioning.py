"""SOAP's arithmetic (Vyas et al., 2024: "SOAP: Improving and Stabilizing Shampoo using Adam"): Adam's step, taken in
the eigenbases of each layer's row and column covariances.

Two departures from that paper's main algorithm matter in runs of a hundred steps. The second moment is kept as row
and column sums. And each side's covariance is of the gradient whitened by the other side, as in KL-Shampoo.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl.support.tags import stored
from edgefl_device.program import Slot
from edgefl_device.support.payloads import Floats

Doubles = NDArray[np.float64]
Positions = NDArray[np.intp]

MOMENTUM, MEMORY = 0.8, 0.8  # what each step keeps of the mean gradient, and of the second moments
LOOK_AHEAD = 0.3  # the newest gradient's further share in the step, as in Nesterov's method
DAMPING = 0.01  # relative to the mean, so that rounding noise in unused directions is not blown up
SMALL = 12  # a step's spectral norm grows as √rows + √columns. Below this, it is scaled up, or the layer would lag.

_SIDES = (1024, 512, 256, 128, 64)
_SQUARES_PER_WEIGHT, _SQUARES_PER_MODEL, _SQUARES_PER_LAYER = 4, 1 << 20, 1 << 17
_TINY = 1e-60


@stored("strategy.Side")
@dataclass(frozen=True, eq=False)
class Side:
    """A block's rows, or its columns."""

    covariance: Floats
    basis: Floats  # its eigenvectors, as columns
    eigenvalues: Floats
    second: Doubles  # the gradient's decayed sum of squares along each of them


@stored("strategy.Curvature")
@dataclass(frozen=True, eq=False)
class Curvature:
    """All that the optimiser remembers."""

    steps: int
    first: Floats  # the decayed mean of the gradients
    second: Doubles  # the same of their squares, for the weights that are in no block
    blocks: tuple[tuple[Side, Side], ...]  # empty before the first step


def no_curvature(slots: tuple[Slot, ...]) -> Curvature:
    return Curvature(0, np.zeros(sum(slot.size for slot in slots), np.float32), np.zeros(len(layout(slots)[1])), ())


def preconditioned(
    gradient: Floats, known: Curvature, slots: tuple[Slot, ...], damping: float = DAMPING
) -> tuple[Floats, Curvature]:
    """The direction to step against, whose values are about 1 at most, and what is known after this gradient."""
    blocks, rest = layout(slots)
    steps, direction = known.steps + 1, np.empty_like(gradient)
    first = MOMENTUM * known.first + (1 - MOMENTUM) * gradient
    ahead = (1 - LOOK_AHEAD) / (1 - MOMENTUM**steps) * first + LOOK_AHEAD * gradient
    correction = (1 - MEMORY) / (1 - MEMORY**steps)

    second = MEMORY * known.second + np.square(gradient[rest], dtype=np.float64)
    direction[rest] = ahead[rest] / np.sqrt(correction * second + _TINY)
    followed = []
    for positions, sides in itertools.zip_longest(blocks, known.blocks):
        rows, columns = _followed(gradient[positions], sides, damping)
        spread = np.sqrt(np.outer(rows.second * (correction / (rows.second.sum() + _TINY)), columns.second))
        spread += damping * math.sqrt(correction * rows.second.sum() / positions.size + _TINY)
        turned = rows.basis.T @ ahead[positions] @ columns.basis / spread
        turned /= max(np.linalg.norm(turned) / math.sqrt(turned.size), 1)  # the bases can turn faster than the moments
        turned *= max(SMALL / sum(map(math.sqrt, turned.shape)), 1)
        direction[positions] = rows.basis @ turned.astype(np.float32) @ columns.basis.T
        followed.append((rows, columns))
    return direction, Curvature(steps, first, second, tuple(followed))


def _followed(gradient: Floats, sides: tuple[Side, Side] | None, damping: float) -> tuple[Side, Side]:
    unit, length = _unit(gradient)
    if sides is None:
        rows, columns = _solved(unit), _solved(unit.T)
    else:
        rows = _refined(sides[0], _whitened(unit, sides[1], damping))
        columns = _refined(sides[1], _whitened(unit.T, sides[0], damping))
    squares = np.square(rows.basis.T @ unit @ columns.basis, dtype=np.float64) * length**2
    return (
        replace(rows, second=MEMORY * rows.second + squares.sum(axis=1)),
        replace(columns, second=MEMORY * columns.second + squares.sum(axis=0)),
    )


def _unit(matrix: NDArray[Any]) -> tuple[Floats, float]:
    """Gradients count alike in the covariances, since the early ones are far smaller than those that follow."""
    wide = matrix.astype(np.float64)
    length = float(np.linalg.norm(wide))
    return (wide / (length + _TINY)).astype(np.float32), length


def _whitened(gradient: Floats, columns: Side, damping: float) -> Floats:
    spread = np.sqrt(columns.eigenvalues + damping * columns.eigenvalues.mean(dtype=np.float64) + _TINY)
    return _unit(gradient @ columns.basis / spread)[0]


def _solved(gradient: Floats) -> Side:
    covariance = gradient @ gradient.T
    values, vectors = np.linalg.eigh(covariance)
    return Side(covariance, vectors[:, ::-1].copy(), np.maximum(values[::-1], 0), np.zeros(len(values)))


def _refined(side: Side, gradient: Floats) -> Side:
    """One power step. The vectors are sorted first, and their second moments with them, since QR favours the first."""
    covariance = MEMORY * side.covariance + gradient @ gradient.T
    stretched = covariance @ side.basis
    values = np.maximum(np.einsum("ij,ij->j", stretched, side.basis), 0)
    order = np.argsort(-values, kind="stable")
    covariance[np.abs(covariance) < 1e-30] = 0  # a dead unit's row decays into denormals, which are slow
    return Side(covariance, np.linalg.qr(stretched[:, order])[0], values[order], side.second[order])


@lru_cache(maxsize=2)
def layout(slots: tuple[Slot, ...]) -> tuple[tuple[Positions, ...], Positions]:
    """Where each block's weights lie in the flat vector, and where the rest do, which take Adam's own step.

    A checkpoint holds the blocks in this order and these shapes, so a change here needs a migration.
    """
    total = sum(slot.size for slot in slots)
    blocks = tuple(block for matrix in _matrices(slots) for block in _blocks(matrix, total))
    free = np.ones(total, bool)
    for block in blocks:
        free[block] = False
    return blocks, np.flatnonzero(free)


def _matrices(slots: tuple[Slot, ...]) -> Iterator[Positions]:
    """Each layer as [outputs, the rest], with its bias as one more column."""
    for slot, following in itertools.zip_longest(slots, slots[1:]):
        if len(slot.shape) > 1 and slot.size:
            matrix = slot.offset + np.arange(slot.size).reshape(slot.shape[0], -1)
            if following and following.shape == slot.shape[:1] and following.name.endswith("bias"):
                matrix = np.column_stack([matrix, following.offset + np.arange(following.size)])
            yield matrix


def _blocks(matrix: Positions, total: int) -> list[Positions]:
    """The largest blocks whose covariances keep time and memory in proportion to the weights. A sliver gets none."""
    allowed = max(_SQUARES_PER_WEIGHT * matrix.size, _SQUARES_PER_MODEL * matrix.size / total, _SQUARES_PER_LAYER)
    height, width = matrix.shape
    for side in _SIDES:
        down, across = math.ceil(height / side), math.ceil(width / side)
        if height**2 * across / down + width**2 * down / across <= allowed:
            return [block for band in np.array_split(matrix, down) for block in np.array_split(band, across, axis=1)]
    return []
