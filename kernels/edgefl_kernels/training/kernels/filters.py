"""Groups of four dilated filters of nine taps, pooled over time as they go."""

from edgefl_kernels.training.kernels.intrinsics import filled, if_less, lane_max, lane_sum, load, registers, store
from edgefl_kernels.training.kernels.language import LANES, Floats, Integers, Vector, native

_TAPS, _RIVALS, _POOLINGS, _COLUMNS = 9, 4, 5, 6
_NEVER = -3e38


@native
def _larger(a: Vector, b: Vector) -> Vector:
    return if_less(a, b, b, a)


@native
def _smaller(a: Vector, b: Vector) -> Vector:
    return if_less(a, b, a, b)


@native
def pool(
    out: Floats,
    x: Floats,
    table: Integers,
    taps: Floats,
    cuts: Floats,
    lanes: Floats,
    count: int,
    size: int,
    groups: int,
    inputs: int,
    tie: float,
) -> None:
    """For each sample, group and filter: the outputs above its cut, their squares, their peak, what it gave where it
    won, and how often it lost. `out` needs a vector to spare, and so does each row of `x`.

    A group's row of `table` has its dilation, its outputs, its inputs, and where each of those starts in a sample.
    `lanes` counts from 0.
    """
    sums, z = registers(), registers()
    for sample in range(count):
        for group in range(groups):
            row = group * _COLUMNS
            dilation, length = table[row], table[row + 1]
            for n in range(_POOLINGS * _RIVALS):
                sums[n] = filled(_NEVER if n // _RIVALS == 2 else 0.0)
            for block in range((length + LANES - 1) // LANES):
                for k in range(_RIVALS):
                    z[k] = filled(0)
                for i in range(table[row + 2]):
                    first = sample * size + table[row + 3 + i] + block * LANES
                    for j in range(_TAPS):
                        values = load(x, first + j * dilation)
                        for k in range(_RIVALS):
                            z[k] += values * taps[((group * _RIVALS + k) * inputs + i) * _TAPS + j]
                real = if_less(load(lanes, 0), length - block * LANES, 1.0, 0.0)
                top = _larger(_larger(z[0], z[1]), _larger(z[2], z[3])) - tie
                bottom = _smaller(_smaller(z[0], z[1]), _smaller(z[2], z[3])) + tie
                for k in range(_RIVALS):
                    kept = z[k] * real
                    sums[k] += if_less(cuts[group * _RIVALS + k], z[k], real, 0.0)
                    sums[_RIVALS + k] += kept * kept
                    sums[2 * _RIVALS + k] = _larger(sums[2 * _RIVALS + k], if_less(0.0, real, z[k], _NEVER))
                    sums[3 * _RIVALS + k] += if_less(top, z[k], _larger(kept, filled(0)), 0.0)
                    sums[4 * _RIVALS + k] += if_less(z[k], bottom, real, 0.0)
            for n in range(_POOLINGS * _RIVALS):
                whole = lane_max(sums[n]) if n // _RIVALS == 2 else filled(lane_sum(sums[n]))
                store(out, (sample * groups + group) * _POOLINGS * _RIVALS + n, whole)
