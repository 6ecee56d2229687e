"""Placing a graph's values in one array, so that those never alive together share memory."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Life:
    size: int
    first: int  # the step that writes it
    last: int  # the last step that reads it


def place(lives: Mapping[str, Life]) -> dict[str, int]:
    """Each value's offset. The largest go first, each into the lowest gap that is free for all its life."""
    offsets: dict[str, int] = {}
    for name, life in sorted(lives.items(), key=lambda item: -item[1].size):
        rivals = (other for other in offsets if lives[other].first <= life.last and life.first <= lives[other].last)
        offset = 0
        for other in sorted(rivals, key=offsets.__getitem__):
            if offset + life.size <= offsets[other]:
                break
            offset = max(offset, offsets[other] + lives[other].size)
        offsets[name] = offset
    return offsets
