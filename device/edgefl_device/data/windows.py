"""Sliding windows over a log, as row numbers: no values are copied."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.names import listed
from edgefl_device.data.settings import ReaderSettings

log = logging.getLogger("edgefl")

_GAP_IN_STEPS = 2.5  # jitter and one lost row pass; two lost rows do not
_STEPS_FOR_MEDIAN = 100_000


def time_breaks(steps: NDArray[np.float32], settings: ReaderSettings, path: Path) -> NDArray[np.bool_]:
    """Where a step in time is a gap, goes back, or is unknown (NaN)."""
    forward = steps > 0
    if np.count_nonzero(steps < 0) > np.count_nonzero(forward) + 1:
        raise EdgeflError(f"{path}: time mostly runs backwards, and so would windows. Sort the rows oldest first.")
    longest = settings.max_gap
    if not longest and forward.any():
        # Steps of zero are left out, so that a clock coarser than the sensor makes no gaps.
        rising = steps[forward]
        longest = _GAP_IN_STEPS * float(np.median(rising[:: 1 + len(rising) // _STEPS_FOR_MEDIAN]))
        del rising
    unbroken = np.less_equal(steps, longest, out=forward)
    unbroken &= steps >= 0
    return np.logical_not(unbroken, out=unbroken)


def window_starts(
    breaks: NDArray[np.bool_], constant: Iterable[NDArray[Any]], settings: ReaderSettings, path: Path
) -> NDArray[np.intp]:
    """The first row of each window.

    None holds both row i and row i + 1 where `breaks[i]`, or where one of the `constant` columns changes.
    """
    for column in constant:
        if len(column):
            breaks |= column[1:] != column[:-1]
    edges = np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(breaks) + 1]])
    lengths = np.diff(edges)
    if lengths.max() < settings.window:
        raise NoSamplesError(
            f"{path} gives no window of {settings.window:,} rows: its longest stretch with one label and no gap in "
            f"time has {lengths.max():,}. Lower data.window, or raise data.max_gap."
        )
    stride = min(settings.stride or settings.window, int(lengths.max()))
    counts = np.maximum((lengths - settings.window) // stride + 1, 0)
    if (unused := int(lengths[counts == 0].sum())) > 0.1 * edges[-1]:
        log.warning(
            "%s: %d of %d rows are in stretches too short for a window. Lower data.window, or raise data.max_gap.",
            path,
            unused,
            edges[-1],
        )
    # A running sum of the steps from each window to the next builds the result in one array.
    firsts, counts = edges[:-1][counts > 0], counts[counts > 0]
    starts = np.full(counts.sum(), stride, dtype=np.intp)
    lasts = firsts + (counts - 1) * stride
    starts[np.cumsum(counts) - counts] = firsts - np.concatenate([[0], lasts[:-1]])
    return np.cumsum(starts, out=starts)


def report_lost_classes(logged: Collection[str], kept: Collection[str], settings: ReaderSettings, path: Path) -> None:
    if lost := sorted(set(logged) - set(kept)):
        log.warning("%s: %s never lasts for a window of %d rows (data.window).", path, listed(lost), settings.window)
