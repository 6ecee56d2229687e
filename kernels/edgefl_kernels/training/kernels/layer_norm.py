"""Normalisation over the channels at each position. `present` is 1 for a channel and 0 for padding."""

from edgefl_kernels.training.kernels.intrinsics import filled, lane_sum, root
from edgefl_kernels.training.kernels.language import Pair, Plane, Vectors, native


@native
def _centre(x: Plane, i: int, j: int, present: Vectors, width: int, channels: int) -> float:
    sums = filled(0)
    for v in range(width):
        sums += x[i, j, v] * present[v]
    return float(lane_sum(sums) * (1 / channels))


@native
def _inverse(
    x: Plane, i: int, j: int, present: Vectors, width: int, channels: int, mean: float, epsilon: float
) -> float:
    sums = filled(0)
    for v in range(width):
        gap = (x[i, j, v] - mean) * present[v]
        sums += gap * gap
    return float(1 / root(lane_sum(sums) * (1 / channels) + epsilon))


@native
def layer_norm(
    y: Plane,
    x: Plane,
    present: Vectors,
    gamma: Vectors,
    beta: Vectors,
    grid: Pair,
    width: int,
    channels: int,
    epsilon: float,
) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            mean = _centre(x, i, j, present, width, channels)
            inverse = _inverse(x, i, j, present, width, channels, mean, epsilon)
            for v in range(width):
                y[i, j, v] = (x[i, j, v] - mean) * inverse * gamma[v] + beta[v]


@native
def layer_norm_back(
    totals: Plane,
    slopes: Plane,
    x: Plane,
    present: Vectors,
    gamma: Vectors,
    gamma_slopes: Vectors,
    beta_slopes: Vectors,
    grid: Pair,
    width: int,
    channels: int,
    epsilon: float,
    adds: int,
) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            mean = _centre(x, i, j, present, width, channels)
            inverse = _inverse(x, i, j, present, width, channels, mean, epsilon)
            sums = dots = filled(0)
            for v in range(width):
                slope, normal = slopes[i, j, v], (x[i, j, v] - mean) * inverse
                gamma_slopes[v] += slope * normal
                beta_slopes[v] += slope
                sums += slope * gamma[v]
                dots += slope * gamma[v] * normal
            level, tilt = lane_sum(sums) * (1 / channels), lane_sum(dots) * (inverse / channels)
            for v in range(width):
                slope = (slopes[i, j, v] * gamma[v] - level - (x[i, j, v] - mean) * tilt) * inverse * present[v]
                totals[i, j, v] = totals[i, j, v] + slope if adds else slope
