"""Each adds `count` samples' losses to `loss`, and gives the slopes of the mean over `total` samples."""

import math

from edgefl_kernels.training.kernels.functions import exp, log
from edgefl_kernels.training.kernels.intrinsics import filled, if_less, lane_max, lane_sum
from edgefl_kernels.training.kernels.language import Doubles, Floats, Plane, Vectors, native

_ABSENT = -1e29  # a score below this is padding


@native
def cross_entropy(
    slopes: Plane, scores: Plane, targets: Plane, offsets: Vectors, loss: Doubles, count: int, width: int, total: int
) -> None:
    """A sample's targets add up to its weight. `offsets` are added to the scores."""
    losses = filled(0)
    for n in range(count):
        top, weights = filled(-math.inf), filled(0)
        for v in range(width):
            score = scores[n, 0, v] + offsets[v]
            top = if_less(top, score, score, top)
            weights += targets[n, 0, v]
        top, weight, sums = lane_max(top), lane_sum(weights), filled(0)
        for v in range(width):
            score = scores[n, 0, v] + offsets[v] - top
            slopes[n, 0, v] = share = if_less(offsets[v], _ABSENT, 0, exp(score))
            sums += share
            losses -= score * targets[n, 0, v]
        sums = filled(lane_sum(sums))
        losses += log(sums) * weights
        for v in range(width):
            slopes[n, 0, v] = (slopes[n, 0, v] * (weight / sums) - targets[n, 0, v]) * (1 / total)
    loss[0] += lane_sum(losses)


@native
def squared_error(
    slopes: Plane,
    y: Plane,
    targets: Plane,
    weights: Floats,
    step: int,
    loss: Doubles,
    count: int,
    width: int,
    total: int,
) -> None:
    """Each sample's is multiplied by its weight. A target that is NaN is missing, and counts for nothing."""
    losses = filled(0)
    for n in range(count):
        for v in range(width):
            target = targets[n, 0, v]
            miss = if_less(-math.inf, target, y[n, 0, v] - target, 0)
            losses += miss * miss * weights[n * step]
            slopes[n, 0, v] += miss * (2 * weights[n * step] / total)
    loss[0] += lane_sum(losses)
