"""Sliding windows over a log, as row numbers: no values are copied."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import NoSamplesError, note
from edgefl_device.data.logs import Log
from edgefl_device.data.settings import ReaderSettings

GAP_IN_STEPS = 2.5  # jitter and one lost row pass; two lost rows do not
_STEPS_FOR_MEDIAN = 100_000


def time_breaks(steps: NDArray[np.float32], settings: ReaderSettings, path: Path) -> NDArray[np.bool_]:
    """Where a step in time is a gap, goes back, or is unknown (NaN)."""
    forward = steps > 0
    if np.count_nonzero(steps < 0) > np.count_nonzero(forward) + 1:
        raise EdgeflError(f"{path}: time mostly runs backwards, and so would windows. Sort the rows oldest first.")
    longest = settings.max_gap
    if not longest and forward.any():
        # Steps of zero are left out, so that a clock coarser than the sensor makes no gaps.
        every, pieces, passed = 1 + np.count_nonzero(forward) // _STEPS_FOR_MEDIAN, [], 0
        for start in range(0, len(steps), _STEPS_FOR_MEDIAN):
            some = slice(start, start + _STEPS_FOR_MEDIAN)
            rising = steps[some][forward[some]]
            pieces.append(rising[-passed % every :: every].copy())
            passed += len(rising)
        longest = GAP_IN_STEPS * float(np.median(np.concatenate(pieces)))
    unbroken = np.less_equal(steps, longest, out=forward)
    unbroken &= steps >= 0
    return np.logical_not(unbroken, out=unbroken)


def stretch_edges(breaks: NDArray[np.bool_], constant: Iterable[NDArray[Any] | None]) -> NDArray[np.intp]:
    """The first row of each stretch, and then the number of rows.

    None holds both row i and row i + 1 where `breaks[i]`, or where one of the `constant` columns changes.
    """
    for column in constant:
        if column is not None:
            breaks = breaks | (column[1:] != column[:-1])
    return np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(breaks) + 1]])


def stops_at_labels(settings: ReaderSettings) -> bool:
    return settings.traits.has_classes and not settings.window_label


def window_starts(
    edges: NDArray[np.intp], events: NDArray[np.intp], log: Log, settings: ReaderSettings, *, labelled: bool
) -> NDArray[np.intp]:
    """The `events`, and the first row of each window within one stretch, with the rows to forecast if `labelled`."""
    lengths, length, path = np.diff(edges), settings.window + settings.steps_ahead * labelled, log.path
    by_label = labelled and stops_at_labels(settings)
    cure = _cures(edges[1:-1], log, settings, by_label)
    if lengths.max() < length:
        raise NoSamplesError(
            f"{path} gives no window of {length:,} rows: its longest stretch with {'one label and ' * by_label}no gap "
            f"in time has {lengths.max():,}. {cure}"
        )
    lengths[np.searchsorted(edges, events, side="right")] = 0
    if (unused := int(lengths[lengths < length].sum())) > 0.1 * edges[-1]:
        words = f"{path}: {unused} of {edges[-1]} rows are in stretches too short for a window. {cure}"
        note(Code.ROWS_LEFT_OUT, words, unused)
    starts = strided(edges, length, settings.stride or settings.window)
    return np.sort(np.concatenate([starts, events])) if len(events) else starts


def strided(edges: NDArray[np.intp], length: int, stride: int) -> NDArray[np.intp]:
    """The first row of each window of that length that lies within one stretch."""
    lengths = np.diff(edges)
    stride = min(stride, int(lengths.max()))
    if not (counts := np.maximum((lengths - length) // stride + 1, 0)).any():
        return edges[:0]
    # A running sum of the steps from each window to the next builds the result in one array.
    firsts, counts = edges[:-1][counts > 0], counts[counts > 0]
    starts = np.full(counts.sum(), stride, dtype=np.intp)
    lasts = firsts + (counts - 1) * stride
    starts[np.cumsum(counts) - counts] = firsts - np.concatenate([[0], lasts[:-1]])
    return np.cumsum(starts, out=starts)


def _cures(cuts: NDArray[np.intp], log: Log, settings: ReaderSettings, by_label: bool) -> str:
    """Only those that would join some of the stretches that begin at the `cuts`."""
    if log.groups is not None:
        cuts = cuts[log.groups[cuts] == log.groups[cuts - 1]]
    lost, relabelled = log.breaks[cuts], (log.labels[cuts] != log.labels[cuts - 1]) & by_label
    gaps = log.times is not None and np.any((log.times[cuts] > log.times[cuts - 1]) & ~lost & ~relabelled)
    cure = "Lower data.window, or raise data.max_gap." if gaps else "Lower data.window."
    if relabelled.any():
        cure += ' data.window_label = "last", "majority" or "any" keeps windows in which the label changes.'
    if lost.any() and settings.missing != "fill":
        cure += ' data.missing = "fill" keeps windows that lack a value.'
    return cure


def window_labels(
    labels: NDArray[Any], starts: NDArray[np.intp], window: int, rule: str, background: Iterable[int]
) -> NDArray[Any]:
    """By `data.window_label`. For "any", each label outranks the `background` ones. Ties go to the last row's."""
    last = labels[starts + window - 1]
    if rule not in ("majority", "any"):
        return last
    best, most = last.copy(), np.zeros(len(starts), dtype=np.intp)
    background = {*background, -1}
    for label in np.unique(labels):
        running = np.concatenate([[0], np.cumsum(labels == label)])
        votes = 2 * (running[starts + window] - running[starts]) + (last == label)
        if rule == "any" and label not in background:
            votes[votes > 0] += 4 * window
        best[votes > most] = label
        np.maximum(most, votes, out=most)
    return best
