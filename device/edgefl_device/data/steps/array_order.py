"""Where ready-cut windows lay in their log, found from the readings that they share, in whatever order they come."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgefl_device.data.checks.fingerprints import COMMON, among, copy_numbers, fingerprints

Positions = NDArray[np.intp]

_PROBES = 128
_HEAD_VALUES = 16  # of a window's start, by which it is looked for within the others
_IN_ORDER = 0.9  # of the windows come before the one that continues them, if the order of the runs means anything
_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Order:
    starts: Positions  # each window's first row, in a log that holds the unbroken runs one after another
    length: int
    following: Positions  # the nearest later window that shares rows with each, or itself


_latest: list[tuple["weakref.ref[NDArray[Any]]", Order | None]] = []  # simulated devices share their values


def order_of(values: NDArray[Any]) -> Order | None:
    """None if they do not overlap. Time may be a window's first axis or its last."""
    for known, order in _latest[:]:
        if known() is values:
            return order
    order = next((_ordered(windows) for windows in _layouts(values) if _overlap(windows)), None)
    _latest[:] = [(weakref.ref(values, lambda _: _latest.clear()), order)]
    return order


def _layouts(values: NDArray[Any]) -> list[NDArray[Any]]:
    """As [windows, channels, time]."""
    views = [values[:, None]] if values.ndim == 2 else [values, values.swapaxes(1, 2)] if values.ndim == 3 else []
    return [view for view in views if view.shape[2] >= 4 and len(view) >= 3]


def _overlap(windows: NDArray[Any]) -> bool:
    """Coarse readings also meet by chance, but then as often when they are read backwards."""
    count = max(8, min(_PROBES, _VALUES_AT_ONCE // windows[0].size))
    probes, heads = windows[np.unique(np.linspace(0, len(windows) - 1, count).astype(int))], _Heads(windows)
    if (found := len(list(heads.links(probes)))) < min(3, len(probes) - 1):
        return False
    return found > 3 * len(list(heads.links(probes[..., ::-1])))


class _Heads:
    def __init__(self, windows: NDArray[Any]) -> None:
        _, channels, length = windows.shape
        self._windows, self._steps = windows, max(2, min(-(-_HEAD_VALUES // channels), length // 4))
        keys = fingerprints(windows[..., : self._steps])
        telling = np.flatnonzero(copy_numbers(keys)[1] < COMMON)
        self._owners = telling[np.argsort(keys[telling], kind="stable")]
        self._keys = keys[self._owners]

    def links(self, earlier: NDArray[Any]) -> Iterator[tuple[int, int, int]]:
        """For each of those that one of the windows continues: its place, that window, and the rows between them."""
        at_once = max(1, _VALUES_AT_ONCE // (earlier[0].size * self._steps))
        for first in range(0, len(earlier), at_once):
            some = earlier[first : first + at_once]
            blocks = sliding_window_view(some[..., 1:], self._steps, axis=2).swapaxes(1, 2)
            keys = fingerprints(blocks.reshape(-1, *blocks.shape[2:]))
            linked, hits = -1, np.flatnonzero(among(keys, self._keys))
            for key, place, shift in zip(keys[hits], *np.divmod(hits, blocks.shape[1]), strict=True):
                if place != linked and (later := self._continuing(some[place, :, shift + 1 :], key)) is not None:
                    linked = place
                    yield first + place, later, shift + 1

    def _continuing(self, end: NDArray[Any], key: np.uint32) -> int | None:
        for owner in self._owners[self._keys.searchsorted(key) : self._keys.searchsorted(key, "right")]:
            if (self._windows[owner, :, : end.shape[1]] == end).all():
                return int(owner) if (end != end[:, :1]).any() and len(np.unique(end)) > 2 else None
        return None


def _ordered(windows: NDArray[Any]) -> Order:
    count, length = len(windows), windows.shape[2]
    following, shifts = np.arange(count), np.zeros(count, dtype=np.intp)
    for place, later, shift in _Heads(windows).links(windows):
        following[place], shifts[place] = later, shift
    runs, offsets = np.full(count, -1), np.zeros(count, dtype=np.intp)  # rows from the run's last window
    for first in range(count):
        path, at = [], first
        while runs[at] < 0:
            path.append(at)
            runs[at], at = first, following[at]
        run, offset = runs[at], offsets[at]  # a known run, this one's end, or where a periodic signal comes round
        for place in reversed(path):
            runs[place], offsets[place] = run, (offset := offset - shifts[place])
    by_time = np.lexsort((offsets, runs))
    firsts = np.sort(by_time[np.flatnonzero(np.diff(runs[by_time], prepend=-1))])
    if np.mean((following > np.arange(count))[shifts > 0]) < _IN_ORDER:  # then shuffling again must move no run
        firsts = firsts[np.argsort(fingerprints(windows, firsts), kind="stable")]
    ends = np.zeros(count, dtype=np.intp)
    ends[runs[firsts]] = np.cumsum(length - offsets[firsts]) - length
    return Order(ends[runs] + offsets, length, following)
