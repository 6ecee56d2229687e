"""Prototype alignment, as in ProtoNorm (arXiv 2507.04310): class prototypes repel each other on the unit sphere."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import finite_array
from edgefl_kernels._jit import helper, kernel, writes

_STEPS = 500
_SETTLED = 1e-7
_JITTER = 1e-2


def align_prototypes(prototypes: ArrayLike) -> NDArray[np.float32]:
    """Unit vectors [c, d], spread as far apart as possible from where `prototypes` point."""
    points = finite_array("prototypes", prototypes, np.float32, 2).astype(np.float64)
    if not points.shape[1]:
        raise ValueError("prototypes must have at least one feature")
    points = _unit(points)
    # A zero has no direction, and equal points feel equal forces for ever.
    stuck = ~points.any(axis=1) | np.tril(points @ points.T > 1 - _JITTER**2 / 2, -1).any(axis=1)
    points[stuck] += _JITTER * _unit(np.random.default_rng(0).standard_normal(points[stuck].shape))
    points = _unit(points)
    repel(points)
    return points.astype(np.float32)


def _unit(points: NDArray[np.float64]) -> NDArray[np.float64]:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return points / np.where(lengths > 0, lengths, 1)


@helper
def _dot(a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@helper
def _find_forces(points: NDArray[np.float64], forces: NDArray[np.float64]) -> float:
    """Fill `forces` with the repulsion along the sphere, and return the length of the strongest."""
    count, width = points.shape
    strongest = 0.0
    for j in range(count):
        point, force = points[j], forces[j]
        force[:] = 0
        for k in range(count):
            if k != j:
                other = points[k]
                cosine = _dot(point, other)
                strength = 1 / (max(2 - 2 * cosine, 0.0) + 1e-10)
                for i in range(width):
                    force[i] += strength * (cosine * point[i] - other[i])  # point − other, less its radial part
        strongest = max(strongest, _dot(force, force))
    return math.sqrt(strongest)


@kernel(writes("float64", 2), fastmath=("contract", "reassoc"))
def repel(points: NDArray[np.float64]) -> None:
    forces, velocities = np.empty(points.shape), np.zeros(points.shape)
    rate = 0.1
    for step in range(1, _STEPS + 1):
        if _find_forces(points, forces) < _SETTLED:
            break
        for j in range(len(points)):
            point, velocity = points[j], velocities[j]
            for i in range(point.size):
                velocity[i] = 0.9 * velocity[i] + rate * forces[j, i]
                point[i] += velocity[i]
            length = math.sqrt(_dot(point, point))
            for i in range(point.size):
                point[i] /= length
        if step % 10 == 0:
            rate *= 0.95
