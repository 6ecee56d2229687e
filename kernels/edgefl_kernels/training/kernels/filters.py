"""Groups of four dilated filters of nine taps, pooled over time as they go."""

from edgefl_kernels.training.kernels.functions import larger, smaller
from edgefl_kernels.training.kernels.intrinsics import (
    counting,
    filled,
    if_less,
    lane_max,
    lane_sum,
    load,
    registers,
    store,
)
from edgefl_kernels.training.kernels.language import LANES, Floats, Integers, Vectors, native

_TAPS, _RIVALS, _POOLINGS, _COLUMNS = 9, 4, 5, 6
_NEVER = -3e38


@native
def pool(
    out: Floats, x: Floats, table: Integers, taps: Floats, cuts: Floats, groups: int, inputs: int, tie: float
) -> None:
    """For each group and filter: the outputs above its cut, their squares, their peak, what it gave where it won, and
    how often it lost. `out` needs a vector to spare, and so does `x`.

    A group's row of `table` has its dilation, its outputs, its inputs, and where each of those starts in the sample.
    """
    sums, z = registers(), registers()
    for group in range(groups):
        length = table[group * _COLUMNS + 1]
        for n in range(_POOLINGS * _RIVALS):
            sums[n] = filled(_NEVER if n // _RIVALS == 2 else 0.0)
        for start in range(0, length - LANES + 1, LANES):
            _filter(z, x, table, taps, group, inputs, start)
            _add(sums, z, cuts, group, tie, LANES)
        if length % LANES:
            _filter(z, x, table, taps, group, inputs, length - length % LANES)
            _add(sums, z, cuts, group, tie, length % LANES)
        for n in range(_POOLINGS * _RIVALS):
            whole = lane_max(sums[n]) if n // _RIVALS == 2 else filled(lane_sum(sums[n]))
            store(out, group * _POOLINGS * _RIVALS + n, whole)


@native
def _filter(z: Vectors, x: Floats, table: Integers, taps: Floats, group: int, inputs: int, start: int) -> None:
    for k in range(_RIVALS):
        z[k] = filled(0)
    for i in range(table[group * _COLUMNS + 2]):
        for j in range(_TAPS):
            values = load(x, table[group * _COLUMNS + 3 + i] + start + j * table[group * _COLUMNS])
            for k in range(_RIVALS):
                z[k] += values * taps[((group * _RIVALS + k) * inputs + i) * _TAPS + j]


@native
def _add(sums: Vectors, z: Vectors, cuts: Floats, group: int, tie: float, count: int) -> None:
    """The first `count` lanes."""
    top = larger(larger(z[0], z[1]), larger(z[2], z[3])) - tie
    bottom = if_less(counting(), count, smaller(smaller(z[0], z[1]), smaller(z[2], z[3])) + tie, _NEVER)
    for k in range(_RIVALS):
        kept, low = if_less(counting(), count, z[k], 0), if_less(counting(), count, z[k], _NEVER)
        sums[k] = if_less(cuts[group * _RIVALS + k], low, sums[k] + 1, sums[k])
        sums[_RIVALS + k] += kept * kept
        sums[2 * _RIVALS + k] = larger(sums[2 * _RIVALS + k], low)
        sums[3 * _RIVALS + k] = if_less(larger(top, 0), kept, sums[3 * _RIVALS + k] + kept, sums[3 * _RIVALS + k])
        sums[4 * _RIVALS + k] = if_less(z[k], bottom, sums[4 * _RIVALS + k] + 1, sums[4 * _RIVALS + k])
