"""A 64-bit name for each sample, from its values alone."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgefl_device.data.samples import Samples

Keys = NDArray[np.uint64]

_GOLDEN, _BASE = np.uint64(0x9E3779B97F4A7C15), 0xD1342543DE82EF95
_VALUES_AT_ONCE = 1 << 16
_STRETCH = 4  # rows


def sample_keys(samples: Samples) -> Keys:
    """Equal samples have equal keys, wherever they lie, and whether a window is part of a log or cut out of it.

    Devices store them, so they must never change. A window's key is a polynomial in the keys of its rows, which costs
    the same at any stride (Karp and Rabin, 1987).
    """
    if samples.window:
        rows, count = _row_keys(samples.values), len(samples.values)
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(rows * _powers(_BASE, count))])
        inverse = _powers(pow(_BASE, -1, 1 << 64), count)
        return _mixed((running[samples.rows + samples.window] - running[samples.rows]) * inverse[samples.rows])
    keys, step = np.empty(len(samples), np.uint64), max(1, _VALUES_AT_ONCE // math.prod(samples.shape))
    for start in range(0, len(samples), step):
        some = samples.stored(slice(start, start + step))
        some = some if some.ndim == 3 else some.reshape(len(some), -1, 1)
        rows = _row_keys(some.swapaxes(1, 2).reshape(-1, some.shape[1])).reshape(len(some), -1)
        keys[start : start + step] = (rows * _powers(_BASE, some.shape[2])).sum(axis=1)
    return _mixed(keys)


def stretch_keys(samples: Samples) -> Keys:
    """[samples, n]: of each short stretch of rows in it. Windows that are cut elsewhere share them."""
    if not samples.window or not len(samples):
        return sample_keys(samples)[:, None]
    length, first = min(samples.window, _STRETCH), samples.rows.min()
    log = samples.values[first : samples.rows.max() + samples.window]
    keys = sample_keys(replace(samples, values=log, rows=np.arange(len(log) - length + 1), window=length))
    return np.asarray(sliding_window_view(keys, samples.window - length + 1)[samples.rows - first])


def _row_keys(rows: NDArray[Any]) -> Keys:
    offsets = np.arange(1, rows.shape[1] + 1, dtype=np.uint64) * _GOLDEN
    keys, step = np.empty(len(rows), np.uint64), max(1, _VALUES_AT_ONCE // rows.shape[1])
    for start in range(0, len(rows), step):
        floats = np.add(rows[start : start + step], 0, dtype=np.float32, order="C")  # −0 is 0
        keys[start : start + step] = _mixed(floats.view(np.uint32) + offsets).sum(axis=1)
    return keys


def _powers(base: int, count: int) -> Keys:
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return np.cumprod(factors, out=factors)


def _mixed(words: Keys) -> Keys:
    """SplitMix64's finaliser, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words
