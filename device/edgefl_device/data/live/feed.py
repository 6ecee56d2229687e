"""Data that grows, as a device trains on it and as `predict --follow` scores it."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code, Note
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data.checks.repeats import report_repeats
from edgefl_device.data.drops import accepting
from edgefl_device.data.faults import NoSamplesError, RewrittenError, noting
from edgefl_device.data.live.examples import Herding, plain_herding
from edgefl_device.data.live.holdings import Holdings
from edgefl_device.data.live.watch import Watch
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.support.process import installed_memory

FIRST_SAMPLES = 32  # a device's first samples help to set the fleet's scaling, so one is not enough
ENDLESS_BYTES = 250_000_000  # of values that an endless job holds of files, unless data.keep is set
_POLLED_SECONDS, _TAKEN_SECONDS = 30.0, 1.0  # between saves
_TAKEN_ROWS = 2000  # that a feed holds for `take`, by which it finds its place in a window
_NOT_OF_SAMPLES = ("keep", "max_megabytes", "min_samples", "validation", "seed", "hold_out")  # of the settings


class TooFewError(NoSamplesError):
    """Nothing is wrong, but more samples have to come."""


class Feed:
    """Use either `refresh` and `poll`, or `take`. With a `state` folder, a new feed goes on where the last stood."""

    def __init__(
        self, name: str, watch: Callable[[ReaderSettings], Watch], *, least: int = 1, state: Path | None = None
    ) -> None:
        self._name, self._open, self._least, self._state = name, watch, least, state
        self.herding: Herding = plain_herding
        self.twin: Callable[[Path], Feed] | None = None  # one to `take` from the same source, given a state folder
        self._job = (0, 0)
        self._settings: ReaderSettings | None = None
        self._holdings: Holdings | None = None
        self._watch: Watch | None = None
        self._sound: Watch | None = None  # the last one whose reading did not fail
        self._follows = self._resumes = False  # whether the watch can go on; whether a new one can, from the bookmark
        self._taken: list[Samples] | None = None
        self._given: tuple[Samples, Samples] | None = None  # the pool's, and the same with its notes
        self._given_at = self._passed_over = 0
        self._anew, self._begun, self._fault, self._why_none = True, False, "", ""
        self._told: tuple[Note, ...] = ()
        self._save_at, self._closed = 0.0, False
        self._busy = threading.Lock()  # `close` may come from another thread

    @property
    def arrived(self) -> int:
        """Samples so far, with those that are no longer held. It also rises when some are corrected."""
        return self._holdings.arrived if self._holdings else 0

    def begin(self, run: int, *, endless: bool, memory: int | None = None) -> None:
        """An endless job holds a bounded part of any source. A new run forgets files that were rotated away."""
        if (
            job := (run, endless * min(ENDLESS_BYTES, (memory or installed_memory() or 10 * ENDLESS_BYTES) // 10))
        ) != self._job:
            self._save(now=True)
            self._job, self._settings = job, None

    def refresh(self, settings: ReaderSettings) -> Samples:
        """The samples so far, the newest last: the very same object while nothing has changed.

        Raises NoSamplesError while there are too few.
        """
        holdings = self._catch_up(settings)
        if time.monotonic() >= self._save_at or (self._begun and holdings.pool):
            self._save()
        pool, least = holdings.pool, settings.min_samples or self._least
        count = len(pool.samples) if pool else 0
        if not count:
            self._least, why = FIRST_SAMPLES, (self._watch and self._watch.why_none()) or self._why_none
            if not why:
                raise TooFewError(f"There is no sample in {self._name} yet: no reading has come.")
            raise NoSamplesError(f"There is no sample in {self._name} yet: {why.rstrip('.')}.")
        if pool is None or (count < least and not self._begun):
            raise TooFewError(f"{self._name} has {count:,} of the {least:,} samples to start with (data.min_samples).")
        if (passed_over := holdings.arrived - self._given_at - pool.recent) > 0 and holdings.forgets:
            self._passed_over += passed_over
            log.info("%s: %s", self._name, _passed_over(self._passed_over, pool.recent))
        self._given_at = holdings.arrived
        if self._anew:
            self._save()
            self._told = tuple(note for note in self.notes() if note.code != Code.SOURCE_FAILING)
            self._anew, self._begun = False, True
        if self._given is None or self._given[0] is not pool.samples:
            timed = self._watch.in_time_order(pool.samples) if self._watch else pool.samples.timed
            self._given = pool.samples, replace(pool.samples, notes=self._told, timed=timed)
        return self._given[1]

    def poll(self) -> str:
        """Take in what has come, between rounds. Returns why nothing can come, if so, in words that may quote data."""
        if self._settings is not None and not (self._fault and self._watch and not self._watch.wait()):
            with suppress(EdgeflError):  # it is raised again by the next `refresh`
                self._catch_up(self._settings)
            if time.monotonic() >= self._save_at:
                self._save()
        return self._fault or (self._watch.trouble() if self._watch else "")

    def take(self, settings: ReaderSettings) -> list[Samples]:
        """After a moment's wait, the samples that were not given before. Only the first reading's fault is raised.

        After a restart, those of the last second or so may come again, with the same `lines` and `origins`.
        """
        self._taken, first = (taken := list[Samples]()), self._sound is None
        if time.monotonic() >= self._save_at:
            self._save()
        if not (self._watch and settings == self._settings and not self._watch.wait()):
            try:
                self._catch_up(settings)
            except EdgeflError:
                if first:
                    raise
            if first:
                self._told = taken[0].notes if taken else ()
        return taken

    def close(self) -> None:
        """Saves its place, unless it is in the middle of reading. What `take` gave last may not have been used."""
        if self._taken is None and not self._busy.locked():
            self._save(now=True)
        self._closed = True

    def notes(self) -> list[Note]:
        """What the operator should hear of the data as it is now."""
        notes = self._watch.notes() if self._watch else []
        pool = self._holdings.pool if self._holdings and self._taken is None else None
        with noting(aloud=False) as more:
            if pool:
                report_repeats(pool.samples)
        if pool and self._passed_over and not (self._settings and self._settings.keep):
            words = f"{self._name}: {_passed_over(self._passed_over, pool.recent)}"
            more.append(Note(words, Code.PASSED_OVER, self._passed_over))
        fault = [Note(self._fault, Code.SOURCE_FAILING)] * bool(self._fault)
        return [note for note in notes if note.code != Code.REPEATS] + more + fault

    def news(self) -> list[Note]:
        """Those notes that did not come with the first samples."""
        told = {(note.code, note.amount) for note in self._told}
        return [note for note in self.notes() if (note.code, note.amount) not in told]

    def _catch_up(self, settings: ReaderSettings) -> Holdings:
        anew = settings != self._settings
        holdings = self._holdings_for(settings) if anew or self._holdings is None else self._holdings
        at_rest = self._taken is None and (anew or (bool(self._fault) and not self._begun))
        try:
            with self._busy, noting(aloud=anew), accepting(holdings.accepted):
                if not self._read_on(settings, holdings):
                    self._read_again(settings, holdings, at_rest=at_rest)
        except (EdgeflError, OSError) as error:
            self._follows, self._fault = False, str(error)
            if isinstance(error, OSError):
                self._fault = f"Cannot read {error.filename or self._name}: {error.strerror or error}."
            if not (holdings.pool and self._taken is None and self._watch and self._watch.is_being_written()):
                raise (error if isinstance(error, EdgeflError) else EdgeflError(self._fault)) from None
        else:
            self._follows, self._resumes, self._fault, self._sound = True, True, "", self._watch
            holdings.accepted |= holdings.pool is not None
        return holdings

    def _holdings_for(self, settings: ReaderSettings) -> Holdings:
        if self._taken is None:
            self._save(now=True)
        watch, (run, room) = self._open(settings), self._job
        if self._taken is None:
            how = {key: value for key, value in asdict(settings).items() if key not in _NOT_OF_SAMPLES}
            changed = {key: value for key, value in how.items() if value != getattr(ReaderSettings, key)}
            reading = repr((Path(self._name).name, 0 if watch.lasting else run, sorted(changed.items())))
            rows = settings.keep or watch.keep
        else:
            reading, rows = Path(self._name).name, _TAKEN_ROWS
        path = self._state and self._state / "samples.bin"
        reading = digest_of(reading.encode()).hex()
        holdings = Holdings(settings, rows, self.herding, room=room, reading=reading, path=path)
        self._resumes, self._follows, self._anew, self._passed_over = holdings.load(), False, True, 0
        self._settings, self._holdings, self._given, self._given_at = settings, holdings, None, holdings.arrived
        return holdings

    def _read_on(self, settings: ReaderSettings, holdings: Holdings) -> bool:
        """False where only a fresh reading will do."""
        try:
            if not self._follows:
                if not (self._resumes and holdings.bookmark):
                    return False
                self._new_watch(settings, piecemeal=holdings.bounded).resume(holdings.bookmark, holdings.held)
            assert self._watch is not None
            for piece in self._watch.added(holdings.held):
                if self._taken is None or self._state:
                    holdings.add(piece, self._watch.bookmark())
                if self._taken is not None:
                    self._taken.append(_with_origins(piece, self._watch))
            holdings.add(None, self._watch.bookmark())
        except RewrittenError:
            return False
        return True

    def _read_again(self, settings: ReaderSettings, holdings: Holdings, *, at_rest: bool) -> None:
        for piecemeal in dict.fromkeys([holdings.bounded and self._taken is None, False]):
            watch = self._new_watch(settings, piecemeal=piecemeal)
            pieces = self._giving(watch.read_all(holdings.bookmark, holdings.held, at_rest=at_rest), watch)
            try:
                return holdings.replace(pieces, watch)
            except RewrittenError:  # its pieces do not fit together
                continue
        raise EdgeflError(f"{self._name} changed while it was being read.")

    def _new_watch(self, settings: ReaderSettings, *, piecemeal: bool) -> Watch:
        self._watch = self._open(settings)
        self._watch.piecemeal = piecemeal
        return self._watch

    def _giving(self, pieces: Iterable[Samples], watch: Watch) -> Iterator[Samples]:
        try:
            for piece in pieces:
                unseen = watch.unseen(piece, self._sound) if self._taken is not None and self._sound else piece
                if self._taken is not None and unseen:
                    self._taken.append(_with_origins(unseen, watch))
                if self._taken is None or self._state:
                    yield piece
        except NoSamplesError as error:
            self._why_none = str(error)

    def _save(self, *, now: bool = False) -> None:
        holdings, taking = self._holdings, self._taken is not None
        self._save_at = time.monotonic() + (_TAKEN_SECONDS if taking else _POLLED_SECONDS)
        with self._busy:
            saved = holdings and not self._closed and holdings.save(now=now or taking)
            if saved and holdings and holdings.bookmark and self._watch:
                self._watch.saved(holdings.bookmark)


def _with_origins(piece: Samples, watch: Watch) -> Samples:
    return replace(piece, origins={path: watch.origin(Path(path)) for _, path in piece.files})


def _passed_over(count: int, held: int) -> str:
    return f"{count:,} samples left before a round used them, since it holds only the newest {held:,} (data.keep)"
