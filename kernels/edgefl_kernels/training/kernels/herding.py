"""The loop of `herding_order`, for a device that must not load Numba."""

from edgefl_kernels.training.kernels.intrinsics import load, store
from edgefl_kernels.training.kernels.language import LANES, Floats, Integers, native

_PICKED = 3e38


@native
def pick(order: Integers, costs: Floats, columns: Floats, picks: int, count: int, width: int, stride: int) -> None:
    """Each of `count` centred vectors costs its squared norm at first, and twice its product with each pick more.

    Value i of vector n is columns[i · stride + n]. The stride is a whole number of registers, as is `costs`.
    """
    for turn in range(picks):
        best = 0
        for n in range(1, count):
            if costs[n] < costs[best]:
                best = n
        order[turn] = best
        for block in range(stride // LANES):
            cost = load(costs, block * LANES)
            for i in range(width):
                cost += load(columns, i * stride + block * LANES) * (2 * columns[i * stride + best])
            store(costs, block * LANES, cost)
        costs[best] = _PICKED
