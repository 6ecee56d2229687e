"""Samples that are added to at one end and forgotten at the other, at a cost that follows the new ones."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data.classes import class_key, recode
from edgefl_device.data.columns import reorder_columns
from edgefl_device.data.samples import Samples

_BY_SAMPLE = ("rows", "labels", "groups")  # the other arrays of Samples go by entry
_SLACK = 1.1  # old entries go in batches, since the rest must then be moved


class Pool:
    """Holds the newest `keep` entries, and up to a tenth more. Until it grows, it holds `samples` as they are."""

    def __init__(self, samples: Samples, keep: int, most_bytes: int) -> None:
        self.samples = samples
        self._room: dict[str, NDArray[Any]] = {}  # arrays of which those of `samples` are the start
        self._keep = max(1, min(keep or most_bytes, most_bytes // max(samples.values[:1].nbytes, 1)))
        self._keep = max(self._keep, samples.window + samples.target.horizon)
        if len(samples.values) > self._keep:
            self._forget()

    def add(self, piece: Samples) -> bool:
        """False if the piece is of another kind, and then nothing has changed."""
        whole, piece = self.samples, reorder_columns(piece, self.samples.columns)
        if _kind(piece) != _kind(whole) or piece.starts is not None:
            return False
        shared = _shared_entries(whole, piece)
        first = len(whole.values) - shared
        classes = whole.classes if whole.answers is not None else _extended(whole.classes, piece.classes)
        group_names = _extended(whole.group_names, piece.group_names)
        added = {name: array[shared:] for name, array in _arrays(piece).items()}
        added |= {"rows": piece.rows + first, "labels": recode(piece.labels, piece.classes, classes)}
        if piece.groups is not None:
            added["groups"] = recode(piece.groups, piece.group_names, group_names)
        grown: dict[str, Any] = {name: self._append(name, array) for name, array in added.items()}
        if piece.ahead is not None:
            grown["ahead"][first:] = np.maximum(grown["ahead"][first:], piece.ahead)
        files = whole.files
        for entry, path in piece.files:
            if not files or files[-1][1] != path:
                files += ((first + entry, path),)
        self.samples = replace(whole, classes=classes, group_names=group_names, files=files, **grown)
        if len(self.samples.values) > _SLACK * self._keep:
            self._forget()
        return True

    def _append(self, name: str, added: NDArray[Any]) -> NDArray[Any]:
        held = getattr(self.samples, name)
        room, size = self._room.get(name), len(held) + len(added)
        if room is None or len(room) < size:
            room = self._room[name] = np.empty((2 * size, *held.shape[1:]), held.dtype)  # untouched pages are free
            room[: len(held)] = held
        room[len(held) : size] = added
        return room[:size]

    def _forget(self) -> None:
        whole = self.samples
        first = min(len(whole.values) - self._keep, int(whole.rows.max()))
        kept = whole.subset(np.flatnonzero(whole.rows >= first))
        entries: dict[str, Any] = {
            name: array[first:].copy() for name, array in _arrays(whole).items() if name not in _BY_SAMPLE
        }
        files = [(0, whole.file_of(first)[1]), *((entry - first, path) for entry, path in whole.files if entry > first)]
        self.samples = replace(kept, rows=kept.rows - first, files=tuple(files) if whole.files else (), **entries)
        self._room.clear()


def _arrays(samples: Samples) -> dict[str, NDArray[Any]]:
    values = {field.name: getattr(samples, field.name) for field in fields(samples)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _kind(samples: Samples) -> object:
    arrays = {name: (array.shape[1:], array.dtype) for name, array in _arrays(samples).items()}
    outputs = None if samples.answers is None else samples.classes
    return {name: None if name in _BY_SAMPLE else kind for name, kind in arrays.items()}, samples.window, outputs


def _extended(names: tuple[str, ...], more: tuple[str, ...]) -> tuple[str, ...]:
    known = set(map(class_key, names))
    return names + tuple(name for name in more if class_key(name) not in known)


def _shared_entries(whole: Samples, piece: Samples) -> int:
    """How many of the piece's first rows are the pool's last, as where a window began before the piece's new rows."""
    if not piece.window or whole.lines is None or piece.lines is None:
        return 0
    count = int(np.count_nonzero(piece.lines <= whole.lines[-1]))
    same = count and all(
        np.array_equal(ours[-count:], theirs[:count])
        for ours, theirs in ((whole.lines, piece.lines), (whole.values, piece.values))
    )
    return count if same else 0
