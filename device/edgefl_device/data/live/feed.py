"""Data that grows, as a device trains on it and as `predict --follow` scores it."""

from collections.abc import Callable, Iterator
from typing import Protocol

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code, Note
from edgefl_device.data.checks.repeats import report_repeats
from edgefl_device.data.faults import NoSamplesError, RewrittenError, noting
from edgefl_device.data.live.pool import Pool
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings

FIRST_SAMPLES = 32  # a device's first samples help to set the fleet's scaling, so one is not enough


class Watch(Protocol):
    """One reading of the data under one set of settings, and of what is added afterwards."""

    keep: int  # how many rows a device holds; 0 for all

    def read_all(self, *, at_rest: bool) -> Samples: ...

    def added(self, held: Samples | None) -> Iterator[Samples]:
        """The samples that have come since the last call. `held` are those that a rewritten file might repeat."""

    def notes(self) -> list[Note]: ...

    def why_none(self) -> str:
        """Of the last rows that gave no sample."""

    def wait(self) -> bool:
        """For a moment. Returns whether there may be something new."""
        return True

    def unseen(self, samples: Samples, before: Self) -> Samples:
        """Of its `read_all`, those that an earlier watch did not give."""
        return samples

    def is_being_written(self) -> bool:
        """Whether its `read_all` failed only on a file that may be half written."""
        return False


class Feed:
    """Use either `refresh` or `take`."""

    def __init__(self, name: str, watch: Callable[[ReaderSettings], Watch], *, least: int = 1) -> None:
        self.arrived = 0  # samples so far, with those that are no longer kept
        self._name, self._open, self._least = name, watch, least
        self._watch: Watch | None = None
        self._sound: Watch | None = None  # the last one whose reading did not fail
        self._pool: Pool | None = None
        self._settings: ReaderSettings | None = None
        self._begun, self._fault, self._why_none = False, "", ""
        self._told: tuple[Note, ...] = ()

    def refresh(self, settings: ReaderSettings) -> Samples:
        """The samples so far, the newest last: the very same object while nothing has changed.

        Raises NoSamplesError while there are too few.
        """
        anew, pieces = settings != self._settings, list[Samples]()
        self._pool = None if anew else self._pool
        if not (self._read_on(settings, pieces) and all(map(self._add, pieces))):
            self._refill(settings, at_rest=anew or (bool(self._fault) and not self._begun))
        count, least = len(self._pool.samples) if self._pool else 0, settings.min_samples or self._least
        if self._pool and (self._begun or count >= least):
            self._told, self._begun = self._pool.samples.notes if anew or not self._begun else self._told, True
            return self._pool.samples
        if not count:
            self._least, why = FIRST_SAMPLES, (self._watch and self._watch.why_none()) or self._why_none
            raise NoSamplesError(f"There is no sample in {self._name} yet: {why.rstrip('.')}.")
        raise NoSamplesError(f"{self._name} has {count:,} of the {least:,} samples to start with (data.min_samples).")

    def take(self, settings: ReaderSettings) -> list[Samples]:
        """After a moment's wait, the samples that were not given before. Only the first reading's fault is raised."""
        before, pieces = self._sound, list[Samples]()
        idle = self._watch and settings == self._settings and not self._watch.wait()
        if idle or self._read_on(settings, pieces):
            return pieces
        try:
            samples = self._read_all(settings, at_rest=False)
        except EdgeflError:
            if before is None:
                raise
            return pieces
        if samples and before is None:
            self._told = samples.notes
        elif samples and before and self._watch:
            samples = self._watch.unseen(samples, before)
        return [*pieces, samples] if samples else pieces

    def notes(self) -> list[Note]:
        """What the operator should hear of the data as it is now."""
        notes = self._watch.notes() if self._watch else []
        with noting(aloud=False) as repeats:
            if self._pool:
                report_repeats(self._pool.samples)
        fault = [Note(self._fault, Code.SOURCE_FAILING)] * bool(self._fault)
        return [note for note in notes if note.code != Code.REPEATS] + repeats + fault

    def news(self) -> list[Note]:
        """Those notes that did not come with the first samples."""
        told = {(note.code, note.amount) for note in self._told}
        return [note for note in self.notes() if (note.code, note.amount) not in told]

    def _read_on(self, settings: ReaderSettings, pieces: list[Samples]) -> bool:
        """False where only a fresh reading will do. That also words any error."""
        if self._watch is None or settings != self._settings or self._fault:
            return False
        try:
            pieces += self._watch.added(self._pool.samples if self._pool else None)
        except (RewrittenError, EdgeflError, OSError):
            return False
        return True

    def _read_all(self, settings: ReaderSettings, *, at_rest: bool) -> Samples | None:
        watch, samples = self._open(settings), None
        self._watch, self._fault, anew, self._settings = watch, "", settings != self._settings, settings
        try:
            with noting(aloud=anew):
                samples = watch.read_all(at_rest=at_rest)
        except NoSamplesError as error:
            self._why_none = str(error)
        except EdgeflError as error:
            self._fault = str(error)
            raise
        self._sound = watch
        return samples

    def _refill(self, settings: ReaderSettings, *, at_rest: bool) -> None:
        try:
            samples = self._read_all(settings, at_rest=at_rest)
        except EdgeflError:
            if self._pool and self._watch and self._watch.is_being_written():
                return
            raise
        arrived, count, self._pool = self.arrived, len(self._pool.samples) if self._pool else 0, None
        if samples and self._add(samples) and self._pool:
            self.arrived = arrived + max(len(self._pool.samples) - count, 1)

    def _add(self, piece: Samples) -> bool:
        """False if the piece cannot join the others."""
        assert self._settings is not None and self._watch is not None
        if self._pool is None:
            self._pool = Pool(piece, self._watch.keep, self._settings.max_megabytes * 1_000_000)
        elif not self._pool.add(piece):
            return False
        self.arrived += len(piece)
        return True
