"""The k-th smallest of each column, for many rows, in a few passes that count (after Floyd and Rivest, 1975).

Each pass counts the values up to a pivot, and moves one end of a bracket to the nearest value. Pivots are interpolated
between the ends, but not much further than a sample's spacing suggests, so that wild values do not slow it.
"""

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import helper
from edgefl_kernels._lanes import Lanes, add_up, if_less, load, repeat
from edgefl_kernels._updates import RUN

_ROUGH_PASSES, _MOST_PASSES = 4, 24


@helper
def _each(number: float) -> Lanes:
    return repeat(np.float32(number), RUN)


@helper
def around(rows: NDArray[np.float32], pivot: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """How many are at most the pivot, the largest of those, and the smallest of the others."""
    count, below, above = _each(0), _each(-np.inf), _each(np.inf)
    for row in range(len(rows)):
        values = load(rows, row * RUN, RUN)
        count += if_less(pivot, values, _each(0), _each(1))
        below = max(below, if_less(pivot, values, _each(-np.inf), values))
        above = min(above, if_less(pivot, values, values, _each(np.inf)))
    return count, below, above


@helper
def select(rows: NDArray[np.float32], k: int, sample: NDArray[np.float32]) -> tuple[Lanes, bool]:
    """Also whether it was found. `sample` holds some of the rows, sorted."""
    place, reach = k * len(sample) // len(rows), len(sample) // 4
    first, last = max(place - reach, 0), min(place + reach, len(sample) - 1)
    spacing = (load(sample, last * RUN, RUN) - load(sample, first * RUN, RUN)) * _each(
        len(sample) / (last - first) / len(rows)
    )
    low, high, under, up_to = _each(-np.inf), _each(np.inf), _each(0), _each(len(rows))
    pivot, wanted = load(sample, place * RUN, RUN), _each(k + 0.5)
    for turn in range(_MOST_PASSES):
        count, below, above = _each(0), pivot, pivot
        if turn < _ROUGH_PASSES:  # which only count, in a third of the time
            for row in range(len(rows)):
                count += if_less(pivot, load(rows, row * RUN, RUN), _each(0), _each(1))
        else:
            count, below, above = around(rows, pivot)
            below = if_less(wanted - _each(1), count, below, above)
            low, high = (
                if_less(abs(count - wanted), _each(1), below, low),
                if_less(abs(count - wanted), _each(1), below, high),
            )
        low, under = if_less(count, wanted, max(low, above), low), if_less(count, wanted, count, under)
        high, up_to = if_less(count, wanted, high, min(high, below)), if_less(count, wanted, up_to, count)
        if add_up(if_less(low, high, _each(1), _each(0))) == 0:
            return low, True
        up, down = wanted - under, up_to - wanted
        step, most = (high - low) / (up + down), spacing * _each(1 + turn * turn / 2)
        step = if_less(step, most, step, most)
        rising, falling = low + up * step, high - down * step
        pivot = if_less(_each(-np.inf), low, if_less(up, down, rising, falling), falling)
        pivot = if_less(high, _each(np.inf), pivot, rising)  # a step starts from an end that has been found
        pivot = if_less(pivot, high, max(pivot, low), low)
    return low, False
