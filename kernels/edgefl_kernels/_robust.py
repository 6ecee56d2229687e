"""Coordinate-wise median and trimmed mean.

A strip of coordinates is expanded from every update and sorted by a sorting network. Its comparisons do not depend
on the data, so each is a vector minimum and maximum across the strip, with no branch to mispredict. Its
cost grows as n·log²n, so of many updates only the two that bound the kept values are selected.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import INT, helper, kernel, reads, writes
from edgefl_kernels._lanes import if_less, load, repeat, store, widen
from edgefl_kernels._quantization import BLOCK
from edgefl_kernels._selection import around, select
from edgefl_kernels._threads import in_parallel
from edgefl_kernels._updates import RUN, TABLE, Table, Update, Updates, code_at, codes_at, fetch_at, scale_at

_STRIP = BLOCK  # so it has one scale
_MOST_SORTED, _SAMPLE = 200, 32  # updates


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
    out, networks = np.empty(updates.size, np.float32), (_network(updates.count), _network(_SAMPLE))

    def work(first: int, last: int) -> None:
        average_strips(out, updates.table, *networks, dropped, first, last)

    in_parallel(work, -(-updates.size // _STRIP), updates.size * updates.count * updates.count.bit_length())
    return out


@helper
def _aligned(size: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line."""
    floats = np.zeros(size + 16, np.float32)
    start = -np.intp(floats.ctypes.data) // 4 % 16
    return floats[start : start + size]


@lru_cache(8)
def _network(count: int) -> NDArray[np.uint32]:
    """Where the two rows of each comparison start, in Batcher's odd-even merge sort."""
    low, pairs = np.arange(count), [np.empty((0, 2), np.intp)]
    for run in (1 << power for power in range((count - 1).bit_length())):
        for gap in (run >> power for power in range(run.bit_length())):
            paired = low[((low - gap % run) // gap % 2 == 0) & (low + gap < count) & (low ^ (low + gap) < 2 * run)]
            pairs.append(np.column_stack([paired, paired + gap]))
    return (RUN * np.concatenate(pairs)).astype(np.uint32)


@helper
def _sort_columns(rows: NDArray[np.float32], network: NDArray[np.uint32]) -> None:
    for turn in range(len(network)):
        low, high = network[turn, 0], network[turn, 1]
        a, b = load(rows, low, RUN), load(rows, high, RUN)
        store(rows, low, min(a, b))
        store(rows, high, max(a, b))


@helper
def _selected_sum(
    sums: NDArray[np.float64], rows: NDArray[np.float32], dropped: int, sample: NDArray[np.float32]
) -> bool:
    """Whether it found the ends."""
    count, kept = len(rows), len(rows) - 2 * dropped
    low, found = select(rows, dropped, sample)
    if kept <= 2:
        up_to, _, above = around(rows, low)
        high = if_less(up_to, repeat(np.float32(dropped + kept), RUN), above, low)
        store(sums, 0, (widen(low, np.float64) + widen(high, np.float64)) * repeat(kept / 2, RUN))
        return found
    high, found_too = select(rows, count - 1 - dropped, sample)
    total = (widen(low, np.float64) + widen(high, np.float64)) * repeat(-float(dropped), RUN)
    for row in range(count):
        total += widen(min(max(load(rows, row * RUN, RUN), low), high), np.float64)
    store(sums, 0, total)
    return found and found_too


@kernel(writes("float32"), TABLE, reads("uint32", 2), reads("uint32", 2), INT, INT, INT)
def average_strips(
    out: NDArray[np.float32],
    table: Table,
    network: NDArray[np.uint32],
    of_sample: NDArray[np.uint32],
    dropped: int,
    first: int,
    last: int,
) -> None:
    count = len(table)
    halves, sums = _aligned(_STRIP * count).reshape(-1, count, RUN), np.empty(RUN)
    sample = _aligned(_SAMPLE * RUN).reshape(_SAMPLE, RUN)
    for strip in range(first * _STRIP, last * _STRIP, _STRIP):
        for row in range(count):
            if count > _MOST_SORTED:  # what is fetched strips ahead does not stay in the cache
                fetch_at(table, min(row + _SAMPLE, count - 1), strip)
            scale = scale_at(table, row, strip)
            for half in range(_STRIP // RUN):
                start = strip + half * RUN
                if start + RUN <= out.size:
                    store(
                        halves, (half * count + row) * RUN, repeat(scale, RUN) * codes_at(table, row, start, np.float32)
                    )
                else:
                    for i in range(out.size - start):
                        halves[half, row, i] = scale * code_at(table, row, start + i)
        for half in range(_STRIP // RUN):
            rows, start = halves[half], strip + half * RUN
            found = False
            if count > _MOST_SORTED:
                for row in range(_SAMPLE):
                    store(sample, row * RUN, load(rows, row * count // _SAMPLE * RUN, RUN))
                _sort_columns(sample, of_sample)
                found = _selected_sum(sums, rows, dropped, sample)
            if not found:
                _sort_columns(rows, network)
                kept = repeat(0.0, RUN)
                for row in range(dropped, count - dropped):
                    kept += widen(load(rows, row * RUN, RUN), np.float64)
                store(sums, 0, kept)
            for i in range(min(RUN, out.size - start)):
                out[start + i] = sums[i] / (count - 2 * dropped)
