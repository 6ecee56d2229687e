"""What a device's worker needs of data that grows."""

from abc import ABC, abstractmethod

from edgefl_broker.protocol.notes import Note
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.live.pool import Pool

FIRST_SAMPLES = 32  # a device's first samples help to set the fleet's scaling, so one is not enough


class Feed(ABC):
    """A subclass fills `_pool`, from scratch or with what was added."""

    def __init__(self, name: str, *, least: int) -> None:
        self.arrived = 0  # samples so far, with those that are no longer kept
        self._name, self._least = name, least
        self._pool: Pool | None = None
        self._settings: ReaderSettings | None = None
        self._why_none = "it is empty"
        self._begun = False

    def refresh(self, settings: ReaderSettings) -> Samples:
        """The samples so far, the newest last: the very same object while nothing has changed.

        Raises NoSamplesError while there are too few.
        """
        changed, self._settings = settings != self._settings, settings
        self._take_in(settings, afresh=changed)
        count = len(self._pool.samples) if self._pool else 0
        if self._pool and (self._begun or count >= (settings.min_samples or self._least)):
            self._begun = True
            return self._pool.samples
        if not count:
            self._least = FIRST_SAMPLES
            raise NoSamplesError(f"There is no sample in {self._name} yet: {self._why_none.rstrip('.')}.")
        least = settings.min_samples or self._least
        raise NoSamplesError(f"{self._name} has {count:,} of the {least:,} samples to start with (data.min_samples).")

    def notes(self) -> list[Note]:
        """What the operator should hear of this data."""
        return []

    @abstractmethod
    def _take_in(self, settings: ReaderSettings, *, afresh: bool) -> None: ...

    def _add(self, piece: Samples | None, keep: int) -> bool:
        """False if the piece cannot join the others."""
        assert self._settings is not None
        if piece is None:
            return True
        if self._pool is None:
            self._pool = Pool(piece, keep, self._settings.max_megabytes * 1_000_000)
        elif not self._pool.add(piece):
            return False
        self.arrived += len(piece)
        return True
