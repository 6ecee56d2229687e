"""Numbers that name a sample, or a stretch of a log, by its values. C and TypeScript repeat the first kind."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

GOLDEN = np.uint32(0x9E3779B9)
STRETCH = 32  # rows
COMMON = 8  # what occurs this often is a sensor's habit, not a copy

_VALUES_AT_ONCE = 1 << 16


def mixed(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """`shuffle.mix` of each, in place."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        words ^= words >> np.uint32(shift)
        words *= np.uint32(factor)
    words ^= words >> np.uint32(16)
    return words


def fingerprints(values: NDArray[Any], entries: NDArray[np.intp] | None = None) -> NDArray[np.uint32]:
    """For each entry, the sum over its values, as float32, of mix(bits + GOLDEN × (position + 1))."""
    size, count = math.prod(values.shape[1:]), len(values if entries is None else entries)
    offsets = np.arange(1, size + 1, dtype=np.uint32) * GOLDEN
    keys, step = np.empty(count, dtype=np.uint32), max(1, _VALUES_AT_ONCE // size)
    for start in range(0, count, step):
        some = slice(start, start + step)
        floats = np.add(values[some if entries is None else entries[some]], 0, dtype=np.float32, order="C")  # −0 is 0
        keys[some] = mixed(floats.reshape(-1, size).view(np.uint32) + offsets).sum(axis=1, dtype=np.uint32)
    return keys


def stretch_fingerprints(log: NDArray[Any]) -> Iterator[NDArray[np.uint64]]:
    """In pieces, one for the STRETCH rows from each row on; 0 where they mostly stand still, and so prove nothing."""
    for start in range(0, len(log) - STRETCH + 1, _VALUES_AT_ONCE):
        rows = fingerprints(log[start : start + _VALUES_AT_ONCE + STRETCH - 1])
        changes = np.concatenate([[0], np.cumsum(rows[1:] != rows[:-1])])
        keys, reach = rows.astype(np.uint64), 1
        while reach < STRETCH:
            keys = (keys[:-reach] ^ (keys[:-reach] >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) + keys[reach:]
            reach *= 2
        keys[changes[STRETCH - 1 :] - changes[: len(keys)] < STRETCH // 2] = 0
        yield keys


def copy_numbers(keys: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """For each key, how many equal ones stand before it, and how many there are in all."""
    number, copies = np.zeros(len(keys), dtype=np.int32), np.ones(len(keys), dtype=np.int32)
    ordered = np.sort(keys)
    repeated = np.flatnonzero(among(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
    order = repeated[np.argsort(keys[repeated], kind="stable")]
    _, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    number[order], copies[order] = np.arange(len(order)) - np.repeat(firsts, counts), np.repeat(counts, counts)
    return number, copies


def among(keys: NDArray[Any], ordered: NDArray[Any]) -> NDArray[np.bool_]:
    if not len(ordered):
        return np.zeros(len(keys), dtype=bool)
    if len(ordered) > _VALUES_AT_ONCE and np.any(keys[1:] < keys[:-1]):  # a search in order stays in the cache
        order, found = np.argsort(keys), np.empty(len(keys), dtype=bool)
        found[order] = among(keys[order], ordered)
        return found
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)
