"""Windows for a label that lasts less than a window, such as a knock or a fall."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data.classes import UNLABELLED


def event_starts(edges: NDArray[np.intp], unbroken: NDArray[np.intp], window: int, stride: int) -> NDArray[np.intp]:
    """Of windows that begin in a stretch which lasts, and hold all of the short one that follows it.

    They keep that stretch's stride, so an event lies anywhere in them, as it does when predicting. Where the stride
    would cut it in two, one window ends just after it. None crosses an edge of the `unbroken` stretches.
    """
    lengths = np.diff(edges)
    lasting = np.flatnonzero((lengths[:-1] >= window) & (lengths[1:] < window - 1))
    begun, earliest, latest = edges[lasting], edges[lasting + 2] + 1 - window, edges[lasting + 1] - 1
    first = earliest + (begun - earliest) % stride
    first = np.where(first > latest, earliest, first)
    counts = (latest - first) // stride + 1
    starts = np.repeat(first - stride * (np.cumsum(counts) - counts), counts) + stride * np.arange(counts.sum())
    return np.asarray(starts[starts + window <= unbroken[np.searchsorted(unbroken, starts, side="right")]])


def event_labels(labels: NDArray[Any], starts: NDArray[np.intp], window: int) -> NDArray[Any]:
    """The label of a window's rows where they have one, or else the one that it encloses, once or in a burst."""
    firsts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
    runs = np.append(labels[firsts], [UNLABELLED] * 2)
    first, last = (np.searchsorted(firsts, rows, side="right") - 1 for rows in (starts, starts + window - 1))
    newcomers = np.cumsum(np.concatenate([[False, False], runs[2:] != runs[:-2]]))
    encloses = (last > first + 1) & (runs[last] != runs[first + 1]) & (newcomers[last] == newcomers[first + 2])
    return np.where(first == last, runs[first], np.where(encloses, runs[first + 1], UNLABELLED)).astype(labels.dtype)
