"""What a device holds of a source: a pool of samples and a bookmark, which are saved together."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.checks.fingerprints import fingerprints
from edgefl_device.data.faults import RewrittenError
from edgefl_device.data.keys import sample_keys
from edgefl_device.data.live.bookmarks import Bookmark, InTopic
from edgefl_device.data.live.examples import Herding
from edgefl_device.data.live.journal import Journal, State
from edgefl_device.data.live.pool import Ages, Pool
from edgefl_device.data.live.watch import Watch
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings

ENDLESS_SAMPLES = 100_000
_AT_REST_BYTES = 8_000_000  # a larger file is not copied before it is seen to grow
_REWRITE_SECONDS = 300.0  # between two saves of a pool that has been read again, which a restart can repeat


class Holdings:
    """It holds so many `rows`, or else ENDLESS_SAMPLES within the bytes of `room`, or else all.

    `reading` names the source and the way of reading it. What was saved under another name is not used.
    """

    def __init__(
        self, settings: ReaderSettings, rows: int, herding: Herding, *, room: int, reading: str, path: Path | None
    ) -> None:
        self.pool: Pool | None = None
        self.bookmark: Bookmark | None = None
        self.arrived = 0  # samples so far, with those that are no longer held
        self.bounded = bool(rows or room)
        self.accepted = False  # the source has been read in this way before
        self._settings, self._rows, self._reading, self._herding = settings, rows, reading, herding
        self._room = room
        self._journal = Journal(path) if path else None
        self._unsaved: list[Samples] | None = None  # None where only the whole pool will do
        self._saved: tuple[Bookmark | None, int] | None = None
        self._saved_at, self._grown, self._warned, self._marked = -math.inf, False, False, False

    @property
    def held(self) -> Samples | None:
        return self.pool.all if self.pool else None

    @property
    def forgets(self) -> bool:
        return bool(self.pool and self.pool.recent >= self.pool.keep)

    def load(self) -> bool:
        """Returns whether a watch may go on from the bookmark."""
        for state, pieces in self._journal.read() if self._journal else ():
            if state.reading != self._reading:
                return False
            self.accepted = self._marked = True
            if state.bookmark is None and not pieces:
                continue
            if state.ages is not None:
                self.pool = Pool(pieces.pop(), state.keep, self._herding, state.ages) if pieces else None
            for piece in pieces:
                self._add(piece)
            self.bookmark, self.arrived = state.bookmark, state.arrived
            self._unsaved, self._saved, self._grown = [], (self.bookmark, self.arrived), True
        if (pool := self.pool) and pool.keep != (keep := self._keep(pool.all)):
            self.pool, self._unsaved = Pool(pool.all, keep, self._herding, pool.ages), None
            return keep < pool.keep
        return True

    def add(self, piece: Samples | None, bookmark: Bookmark | None) -> None:
        """The piece ends at that bookmark."""
        if bookmark and self.bookmark and bookmark.generation != self.bookmark.generation and self.pool:
            self.pool.seal()
            self._unsaved, self._saved_at = None, -math.inf
        if piece:
            self._add(piece := _to_hold(piece))
            self.arrived, self._grown = self.arrived + len(piece), True
            if self._unsaved is not None:
                self._unsaved.append(piece)
                if sum(map(len, self._unsaved)) > self._keep(piece):
                    self._unsaved = None
        self.bookmark = bookmark

    def replace(self, pieces: Iterable[Samples], watch: Watch) -> None:
        """With all that the watch reads, in place of what came from there before. An error changes nothing."""
        before, pool, count = self.pool, None, 0
        ends = _end_rows(before.all) if before and self.bounded and self._settings.traits.has_classes else None
        found = None if ends is None else np.zeros(ends.shape, bool)
        for piece in map(_to_hold, pieces):
            if pool is None:
                pool = self._begun(piece, watch)
            elif not pool.add(piece):
                raise RewrittenError
            count += len(piece)
            if ends is not None and found is not None:
                found |= np.isin(ends, fingerprints(piece.values))
        if before:
            earlier = watch.earlier(before.all)
            pool = pool or before.first(before.ages.sealed if earlier is None else earlier)
            if pool and found is not None and earlier is None:
                # Rows that are gone from the start were rotated away. Any others were taken out on purpose.
                sealed, there = before.ages.sealed, found[0] & found[1]
                gone = np.arange(sealed, sealed + np.append(there[sealed:], True).argmax())
                pool = pool.after(before.all.subset(gone)) if len(gone) else pool
        self.bookmark = watch.bookmark()
        if changes := _changes(before.samples, pool.samples) if before and pool else max(count, pool is not before):
            self.arrived, self.pool, self._unsaved = self.arrived + changes, pool, None

    def save(self, *, now: bool = False) -> bool:
        """Returns whether all is saved. Unless `now`, a pool that has been read again may have to wait."""
        journal, pool = self._journal, self.pool
        if journal is None or not self._worth_saving():
            self._unsaved = None
            if journal and self.accepted and not self._marked:
                with suppress(OSError):
                    journal.write(State(self._reading, 0, 0, None, Ages()), [])
                self._marked = True
            return False
        if self._saved == (self.bookmark, self.arrived) and self._unsaved == []:
            return True
        if self._unsaved is None and not now and time.monotonic() < self._saved_at + _REWRITE_SECONDS:
            return False
        state, pieces = State(self._reading, pool.keep if pool else 0, self.arrived, self.bookmark, None), self._unsaved
        try:
            if pieces is None or journal.wants_whole:
                state.ages, pieces = pool.ages if pool else Ages(), [pool.all] if pool else []
                self._saved_at = time.monotonic()
            journal.write(state, pieces)
        except OSError as error:
            if not self._warned:
                log.warning("Cannot write %s: %s. A restart may lose older samples.", journal.path, error.strerror)
            self._unsaved, self._warned = None, True
            return False
        self._unsaved, self._saved, self._warned, self._marked = [], (self.bookmark, self.arrived), False, True
        return True

    def _worth_saving(self) -> bool:
        """A source that can give all of its samples again needs no copy."""
        if self.bookmark is None:
            return self.bounded and bool(self.pool) and self._settings.traits.has_classes
        small = not self.pool or self.pool.all.values.nbytes < _AT_REST_BYTES
        return self.bounded or self._grown or small or isinstance(self.bookmark, InTopic)

    def _add(self, piece: Samples) -> None:
        if self.pool is None:
            self.pool = Pool(piece, self._keep(piece), self._herding)
        elif not _joins(self.pool, piece):
            raise RewrittenError

    def _begun(self, piece: Samples, watch: Watch) -> Pool:
        if before := self.pool:
            earlier = watch.earlier(before.all)
            if pool := before.first(before.ages.sealed if earlier is None else earlier):
                if _joins(pool, piece):
                    return pool
                log.warning("The data's columns have changed, so %d samples from before are left out.", len(pool.all))
        return Pool(piece, self._keep(piece), self._herding)

    def _keep(self, like: Samples) -> int:
        """In samples."""
        stride = (self._settings.stride or like.window) if like.window else 1
        size = max(like.values[:1].nbytes, 1) * (min(stride, like.window) or 1)
        most = self._settings.max_megabytes * 1_000_000 // size
        if self._rows:
            return max(min(self._rows // stride, most), 1)
        return max(min(ENDLESS_SAMPLES, self._room // size, most) if self.bounded else most, 1)


def _joins(pool: Pool, piece: Samples) -> bool:
    try:
        return pool.add(piece)
    except EdgeflError:  # it lacks a column
        return False


def _to_hold(piece: Samples) -> Samples:
    """Where groups take turns, windows stand in the order in which they were completed, whatever the pieces."""
    piece = replace(piece, times=None)
    if piece.groups is None or piece.lines is None or not piece.window or len(piece.files) > 1:
        return piece
    ends = np.minimum(piece.last_rows() + piece.target.horizon, len(piece.lines) - 1)
    return piece.subset(np.argsort(piece.lines[ends], kind="stable"))


def _end_rows(samples: Samples) -> NDArray[np.uint32]:
    """By these a sample is known again, however its log is now cut into windows."""
    return np.stack([fingerprints(samples.values, rows) for rows in (samples.rows, samples.last_rows())])


def _changes(before: Samples, after: Samples) -> int:
    """How many samples are new or corrected; 1 if they differ in any other way."""
    old, new = _keys(before), _keys(after)
    same = np.array_equal(old, new) and (before.columns, before.files) == (after.columns, after.files)
    return 0 if same else max(int(np.count_nonzero(~np.isin(new, old))), 1)


def _keys(samples: Samples) -> NDArray[np.uint64]:
    """Of the values and the answer."""
    if samples.answers is not None:
        return sample_keys(samples) + fingerprints(samples.targets(slice(None)))
    return sample_keys(samples) + np.array([*map(hash, samples.classes), 0]).astype(np.uint64)[samples.labels]
