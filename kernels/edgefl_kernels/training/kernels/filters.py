"""Groups of four dilated filters of nine taps, pooled over time.

A block of outputs is filtered and then pooled in two sweeps, since the sums of all three would not fit 16 registers.
"""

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

_RIVALS, _POOLINGS = 4, 5
_TILE, _BLOCK = 2, 16  # vectors of outputs
_SUMS, _ROOM = _BLOCK * _RIVALS, (_BLOCK + _POOLINGS) * _RIVALS  # the sums follow the block, in memory
_NEVER = -3e38


@native
def pool(
    out: Floats, x: Floats, table: Integers, taps: Floats, cuts: Floats, groups: int, terms: int, tie: float
) -> None:
    """For each group and filter: the outputs above its cut, their squares, their peak, what it gave where it won, and
    how often it lost. `out` needs a vector to spare, and so does `x`.

    A group's row of `table` has its outputs, how many of the `terms` it uses, and where each of those starts in the
    sample. `taps` are [group, term, filter].
    """
    z = registers(_ROOM)
    for group in range(groups):
        length = table[group * (terms + 2)]
        for n in range(_POOLINGS * _RIVALS):
            z[_SUMS + n] = filled(_NEVER if n // _RIVALS == 2 else 0.0)
        for first in range(0, length, _BLOCK * LANES):
            count = min(length - first, _BLOCK * LANES)
            for step in range(0, (count + LANES - 1) // LANES, _TILE):
                _filter(z, step, x, table, taps, group, terms, first)
            _add_each(z, 0, count // LANES, cuts, group, LANES)
            _add_rivals(z, 0, count // LANES, tie, LANES)
            if count % LANES:
                _add_each(z, count // LANES, count // LANES + 1, cuts, group, count % LANES)
                _add_rivals(z, count // LANES, count // LANES + 1, tie, count % LANES)
        for n in range(_POOLINGS * _RIVALS):
            whole = lane_max(z[_SUMS + n]) if n // _RIVALS == 2 else filled(lane_sum(z[_SUMS + n]))
            store(out, group * _POOLINGS * _RIVALS + n, whole)


@native
def _filter(
    z: Vectors, step: int, x: Floats, table: Integers, taps: Floats, group: int, terms: int, first: int
) -> None:
    own, values, row = registers(), registers(), group * (terms + 2)
    for n in range(_TILE * _RIVALS):
        own[n] = filled(0)
    for term in range(table[row + 1]):
        for t in range(_TILE):
            values[t] = load(
                x, table[row + 2 + term] + min(first + (step + t) * LANES, (table[row] - 1) // LANES * LANES)
            )
        for k in range(_RIVALS):
            for t in range(_TILE):
                own[t * _RIVALS + k] += values[t] * taps[(group * terms + term) * _RIVALS + k]
    for n in range(_TILE * _RIVALS):
        z[step * _RIVALS + n] = own[n]


@native
def _add_each(z: Vectors, first: int, last: int, cuts: Floats, group: int, count: int) -> None:
    """Of the first `count` lanes of those steps."""
    sums = registers()
    for pair in range(0, _RIVALS, 2):
        for n in range(6):
            sums[n] = z[_SUMS + n // 2 * _RIVALS + pair + n % 2]
        for step in range(first, last):
            for k in range(2):
                value = z[step * _RIVALS + pair + k]
                kept, low = if_less(counting(), count, value, 0), if_less(counting(), count, value, _NEVER)
                sums[k] += if_less(cuts[group * _RIVALS + pair + k], low, 1, 0)
                sums[2 + k] += kept * kept
                sums[4 + k] = larger(sums[4 + k], low)
        for n in range(6):
            z[_SUMS + n // 2 * _RIVALS + pair + n % 2] = sums[n]


@native
def _add_rivals(z: Vectors, first: int, last: int, tie: float, count: int) -> None:
    sums = registers()
    for n in range(2 * _RIVALS):
        sums[n] = z[_SUMS + 3 * _RIVALS + n]
    for at in range(first * _RIVALS, last * _RIVALS, _RIVALS):
        top = larger(larger(larger(z[at], z[at + 1]), larger(z[at + 2], z[at + 3])) - tie, 0)
        bottom = smaller(smaller(z[at], z[at + 1]), smaller(z[at + 2], z[at + 3])) + tie
        top, bottom = if_less(counting(), count, top, -_NEVER), if_less(counting(), count, bottom, _NEVER)
        for k in range(_RIVALS):
            sums[k] += if_less(top, z[at + k], z[at + k], 0)
            sums[_RIVALS + k] += if_less(z[at + k], bottom, 1, 0)
    for n in range(2 * _RIVALS):
        z[_SUMS + 3 * _RIVALS + n] = sums[n]
