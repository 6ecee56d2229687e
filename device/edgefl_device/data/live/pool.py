"""Samples that are added to at one end and forgotten at the other, at a cost that follows the new ones.

What a pool holds depends on the samples that were added, and never on the pieces in which they came.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from edgefl_device.data.classes import class_key, recode, resolve
from edgefl_device.data.columns import reorder_columns
from edgefl_device.data.live.examples import Herding, examples_of
from edgefl_device.data.samples import Samples

_BY_SAMPLE = ("rows", "labels", "groups")  # the other arrays of Samples go by entry
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 32, 1000  # of a class; between them, a hundredth of `keep`
_HERDED_AT_ONCE = 256  # at least, since each herding has a fixed cost


class Ages(Struct):
    """How a pool's samples, which stand oldest first, divide."""

    old: int = 0  # the first so many have left, and are held only as examples of their classes
    sealed: int = 0  # the first so many cannot be read again
    herded: dict[str, int] = {}  # for how many samples each class's examples stand


class Pool:
    """Holds the newest `keep` samples and up to a tenth more. Until it grows, it holds `samples` as they are."""

    def __init__(self, samples: Samples, keep: int, herding: Herding, ages: Ages | None = None) -> None:
        self._herding = herding
        self.all, self.ages, self.keep = samples, ages or Ages(), max(keep, 1)
        self._examples = min(max(self.keep // 100, _FEWEST_EXAMPLES), _MOST_EXAMPLES, self.keep)
        self._room: dict[str, NDArray[Any]] = {}  # arrays of which those of `all` are the start
        self._shown: Samples | None = None
        self._packed = len(samples.values)
        self._forget()

    @property
    def recent(self) -> int:
        return len(self.all) - self.ages.old

    @property
    def samples(self) -> Samples:
        """The recent ones, after the examples of each class that has become scarce among them."""
        if self._shown is None:
            whole, old = self.all, self.ages.old
            self._shown = whole
            if old:
                counts = np.bincount(whole.labels[old:] + 1, minlength=len(whole.classes) + 1)[1:]
                scarce = [self._picked(label, some) for label, some in self._old() if counts[label] < self._examples]
                self._shown = whole.subset(np.concatenate([np.sort(_joined(scarce)), np.arange(old, len(whole))]))
        return self._shown

    def add(self, piece: Samples) -> bool:
        """False if the piece is of another kind, and then nothing has changed."""
        if not self._join(piece):
            return False
        self._forget()
        return True

    def seal(self) -> None:
        """All that it holds has no source to be read from again."""
        self.ages.sealed = len(self.all)

    def first(self, count: int) -> "Pool | None":
        """A pool of only its oldest samples, to which the rest are to be added afresh."""
        if not count:
            return None
        kept = _packed(self.all, np.arange(count))
        if kept.answers is None:  # a class that was a slip of the pen goes
            labels, classes = resolve(kept.labels, kept.classes)
            kept = replace(kept, labels=labels, classes=classes)
        old = np.bincount(kept.labels[: self.ages.old] + 1, minlength=len(kept.classes) + 1)[1:]
        whole = {class_key(name) for name, held in zip(kept.classes, old, strict=False) if held >= self._examples}
        herded = {key: behind for key, behind in self.ages.herded.items() if key in whole}
        ages = Ages(min(self.ages.old, count), min(self.ages.sealed, count), herded)
        return Pool(kept, self.keep, self._herding, ages)

    def after(self, lost: Samples) -> "Pool":
        """This pool, with examples of older samples whose source is gone."""
        lost = _packed(lost, np.arange(len(lost)))
        pool = Pool(lost, len(lost), self._herding)
        if not pool._join(self.all):
            return self
        ages = structs.replace(self.ages, old=self.ages.old + len(lost), sealed=self.ages.sealed + len(lost))
        pool = Pool(pool.all, self.keep, self._herding, ages)
        pool._herd()
        return pool

    def _join(self, piece: Samples) -> bool:
        whole, piece = self.all, reorder_columns(piece, self.all.columns)
        if _kind(piece) != _kind(whole) or piece.starts is not None:
            return False
        shared = _shared_entries(whole, piece)
        first = len(whole.values) - shared
        classes = whole.classes if whole.answers is not None else _extended(whole.classes, piece.classes)
        group_names = _extended(whole.group_names, piece.group_names)
        added = {name: array[shared:] for name, array in arrays_of(piece).items()}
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
        self.all, self._shown = replace(whole, classes=classes, group_names=group_names, files=files, **grown), None
        return True

    def _append(self, name: str, added: NDArray[Any]) -> NDArray[Any]:
        held = getattr(self.all, name)
        room, size = self._room.get(name), len(held) + len(added)
        if room is None or len(room) < size:
            room = self._room[name] = np.empty((2 * size, *held.shape[1:]), held.dtype)  # untouched pages are free
            room[: len(held)] = held
        room[len(held) : size] = added
        return room[:size]

    def _forget(self) -> None:
        """Old samples go a tenth at a time, since the rest must then be moved."""
        tenth = max(self.keep // 10, 1)
        leaving = max(self.recent - self.keep, 0) // tenth * tenth
        self.ages.old += leaving
        if leaving or len(self.all.values) > 2 * self._packed + self.keep:  # or rows without a label pile up
            self._herd()

    def _herd(self) -> None:
        whole, ages, kept = self.all, self.ages, []
        batch = max(self._examples, min(_HERDED_AT_ONCE, self.keep))
        for label, members in self._old():
            key = class_key(whole.classes[label])
            while len(members) >= (end := self._examples + batch):
                members = np.concatenate([self._picked(label, members[:end]), members[end:]])
                ages.herded[key] = ages.herded.get(key, self._examples) + batch
            kept.append(members)
        old = np.sort(_joined(kept))
        positions = np.concatenate([old, np.arange(ages.old, len(whole))])
        ages.old, ages.sealed = len(old), int(np.searchsorted(positions, ages.sealed))
        self.all, self._shown = _packed(whole, positions), None
        self._packed = len(self.all.values)
        self._room.clear()

    def _old(self) -> list[tuple[int, NDArray[np.intp]]]:
        """Each class that has samples which have left, and where those are."""
        labels = self.all.labels[: self.ages.old]
        return [(int(label), np.flatnonzero(labels == label)) for label in np.unique(labels[labels >= 0])]

    def _picked(self, label: int, members: NDArray[np.intp]) -> NDArray[np.intp]:
        if len(members) <= self._examples:
            return members
        behind = self.ages.herded.get(class_key(self.all.classes[label]), 0)
        return examples_of(self.all, members, self._examples, behind, self._herding)


def arrays_of(samples: Samples) -> dict[str, NDArray[Any]]:
    values = {field.name: getattr(samples, field.name) for field in fields(samples)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _joined(parts: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    return np.concatenate([np.arange(0), *parts])


def _packed(whole: Samples, positions: NDArray[np.intp]) -> Samples:
    """Those samples, with a copy of just the entries that they draw on."""
    kept, count = whole.subset(positions), len(whole.values)
    reach = np.zeros(count, np.intp)
    reach[kept.rows] = kept.rows + (whole.window or 1) + whole.target.horizon
    used = np.flatnonzero(np.maximum.accumulate(reach) > np.arange(count))
    entries: dict[str, Any] = {name: array[used] for name, array in arrays_of(whole).items() if name not in _BY_SAMPLE}
    files = {int(np.searchsorted(used, entry)): path for entry, path in whole.files}
    files.pop(len(used), None)
    return replace(kept, rows=np.searchsorted(used, kept.rows), files=tuple(files.items()), **entries)


def _kind(samples: Samples) -> object:
    arrays = {name: (array.shape[1:], array.dtype) for name, array in arrays_of(samples).items()}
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
