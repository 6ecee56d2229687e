"""Coordinate-wise median and trimmed mean.

A strip of coordinates is expanded from every update and sorted by a sorting network. Its comparisons do not depend
on the data, so each is a vector minimum and maximum across the strip, with no branch to mispredict.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import INT, helper, kernel, writes
from edgefl_kernels._threads import in_parallel
from edgefl_kernels._updates import TABLE, Table, Update, Updates, expand

STRIP = 64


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
    work = partial(average_strips, out, updates.table, dropped)
    in_parallel(work, -(-updates.size // STRIP), updates.size * updates.count * updates.count.bit_length())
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
                        for i in range(STRIP):
                            a, b = rows[low, i], rows[low + gap, i]
                            rows[low, i] = a if a < b else b
                            rows[low + gap, i] = b if a < b else a
            gap //= 2
        run *= 2


@kernel(writes("float32"), TABLE, INT, INT, INT, fastmath=("nnan", "nsz"))
def average_strips(out: NDArray[np.float32], table: Table, dropped: int, first: int, last: int) -> None:
    count = len(table)
    rows = np.zeros((count, STRIP), np.float32)
    sums = np.empty(STRIP)
    for start in range(first * STRIP, last * STRIP, STRIP):
        part = out[start : start + STRIP]
        for row in range(count):
            expand(table, row, start, part.size, rows[row])
        _sort_columns(rows)
        sums[:] = 0
        for row in range(dropped, count - dropped):
            for i in range(STRIP):
                sums[i] += rows[row, i]
        for i in range(part.size):
            part[i] = sums[i] / (count - 2 * dropped)
