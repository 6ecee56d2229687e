"""Softmax over the channels at each position. `present` is 1 for a channel and 0 for padding."""

import math

from edgefl_kernels.training.kernels.functions import exp, larger
from edgefl_kernels.training.kernels.intrinsics import filled, if_less, lane_max, lane_sum
from edgefl_kernels.training.kernels.language import Pair, Plane, Vectors, native

_FAR = -40.0  # below the largest; such a share is 0, or its slopes would be denormal


@native
def softmax(y: Plane, x: Plane, present: Vectors, grid: Pair, width: int, factor: float) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            top, sums = filled(-math.inf), filled(0)
            for v in range(width):
                top = larger(top, if_less(0, present[v], x[i, j, v] * factor, -math.inf))
            top = lane_max(top)
            for v in range(width):
                gap = if_less(0, present[v], x[i, j, v] * factor - top, -math.inf)
                y[i, j, v] = share = if_less(gap, _FAR, 0, exp(gap))
                sums += share
            sums = 1 / filled(lane_sum(sums))
            for v in range(width):
                y[i, j, v] *= sums


@native
def softmax_back(totals: Plane, slopes: Plane, y: Plane, grid: Pair, width: int, factor: float, adds: int) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            dots = filled(0)
            for v in range(width):
                dots += slopes[i, j, v] * y[i, j, v]
            dots = filled(lane_sum(dots))
            for v in range(width):
                slope = (slopes[i, j, v] - dots) * y[i, j, v] * factor
                totals[i, j, v] = totals[i, j, v] + slope if adds else slope
