"""Coordinate-wise median and trimmed mean.

A strip of coordinates is expanded from every update and sorted by a sorting network. Its comparisons do not depend
on the data, so each is a vector minimum and maximum across the strip, with no branch to mispredict.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import INT, helper, kernel, writes
from edgefl_kernels._lanes import load, repeat, store, widen
from edgefl_kernels._threads import in_parallel
from edgefl_kernels._updates import RUN, TABLE, Table, Update, Updates, code_at, codes_at, scale_at

_STRIP = 2 * RUN  # a cache line of int8 codes; the strips of 100 updates fit a first-level cache


def median(updates: Sequence[Update]) -> NDArray[np.float32]:
    """The median of each coordinate; the mean of the middle two for an even number of updates."""
    checked = Updates(updates)
    return _middle_mean(checked, (checked.count - 1) // 2)


def trimmed_mean(updates: Sequence[Update], trim: float) -> NDArray[np.float32]:
    """The mean of each coordinate, without its floor(trim * n) lowest and as many highest values."""
    if not 0 <= trim < 0.5:
        raise ValueError(f"trim must be at least 0 and below 0.5, not {trim}")
    checked = Updates(updates)
    return _middle_mean(checked, int(trim * checked.count))


def _middle_mean(updates: Updates, dropped: int) -> NDArray[np.float32]:
    if not updates.count:
        raise ValueError("there are no updates to aggregate")
    out = np.empty(updates.size, np.float32)

    def work(first: int, last: int) -> None:
        average_strips(out, updates.table, dropped, first, last)

    in_parallel(work, -(-updates.size // _STRIP), updates.size * updates.count * updates.count.bit_length())
    return out


@helper
def _sort_columns(rows: NDArray[np.float32]) -> None:
    """Batcher's odd-even merge sort."""
    count = len(rows)
    run = 1
    while run < count:
        gap = run
        while gap:
            for base in range(gap % run, count - gap, 2 * gap):
                for low in range(base, min(base + gap, count - gap)):
                    if low ^ (low + gap) < 2 * run:  # both lie in the same pair of runs
                        a, b = load(rows, low * _STRIP, _STRIP), load(rows, (low + gap) * _STRIP, _STRIP)
                        store(rows, low * _STRIP, min(a, b))
                        store(rows, (low + gap) * _STRIP, max(a, b))
            gap //= 2
        run *= 2


@kernel(writes("float32"), TABLE, INT, INT, INT)
def average_strips(out: NDArray[np.float32], table: Table, dropped: int, first: int, last: int) -> None:
    count = len(table)
    rows, sums = np.zeros((count, _STRIP), np.float32), np.empty(_STRIP)
    for start in range(first * _STRIP, last * _STRIP, _STRIP):
        width = min(_STRIP, out.size - start)
        tail = width - width % RUN
        for row in range(count):
            scale = scale_at(table, row, start)
            for i in range(0, tail, RUN):
                store(rows, row * _STRIP + i, repeat(scale, RUN) * codes_at(table, row, start + i, np.float32))
            for i in range(tail, width):
                rows[row, i] = scale * code_at(table, row, start + i)
        _sort_columns(rows)
        for i in range(0, _STRIP, RUN):
            kept = repeat(0.0, RUN)
            for row in range(dropped, count - dropped):
                kept += widen(load(rows, row * _STRIP + i, RUN), np.float64)
            store(sums, i, kept)
        for i in range(width):
            out[start + i] = sums[i] / (count - 2 * dropped)
