"""A device's samples from a file or folder that grows."""

import time
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Note
from edgefl_device.data import ReaderSettings
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.live.feed import Feed
from edgefl_device.live.table_file import RewrittenError
from edgefl_device.live.watch import Watch

_WRITING_SECONDS = 5.0  # a picture or an archive that cannot be read, and is newer than this, may be half written


class FileFeed(Feed):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), least=1)
        self._path = path
        self._watch: Watch | None = None
        self._fault: str | None = None  # of the files as the watch last saw them

    def notes(self) -> list[Note]:
        files = self._watch.tables.values() if self._watch else ()
        return [
            Note(f"left out {file.dropped_since:,} bad rows that were added to {file.tail.path}")
            for file in files
            if file.dropped_since
        ]

    def _take_in(self, settings: ReaderSettings, *, afresh: bool) -> None:
        if afresh or self._watch is None:
            self._pool = None
            self._read_all(settings, at_rest=True)
        elif self._fault or not self._pool:
            if self._watch.look() != self._watch.stamps or self._fault:
                self._read_all(settings, at_rest=not self._begun and bool(self._fault))
        elif not self._add_the_new(self._watch, settings):
            self._read_all(settings, at_rest=False)

    def _add_the_new(self, watch: Watch, settings: ReaderSettings) -> bool:
        """False where only a fresh reading will do. That also words any error."""
        held = self._pool.samples if self._pool else None
        try:
            return all(self._add(piece, settings.keep) for piece in watch.added(held))
        except (RewrittenError, EdgeflError, OSError):
            return False

    def _read_all(self, settings: ReaderSettings, *, at_rest: bool) -> None:
        self._watch, self._fault = Watch(self._path, settings, labelled=True), None
        try:
            samples = self._watch.read_all(at_rest=at_rest)
        except NoSamplesError as error:
            self._pool, self._why_none = None, str(error)
        except EdgeflError as error:
            self._fault = str(error)
            if not self._pool or not _is_being_written(self._watch, self._fault):
                raise
        else:
            arrived, count, self._pool = self.arrived, len(self._pool.samples) if self._pool else 0, None
            self._add(samples, settings.keep)
            assert self._pool is not None
            self.arrived = arrived + max(len(self._pool.samples) - count, 1)


def _is_being_written(watch: Watch, fault: str) -> bool:
    named = (stamp for path, stamp in watch.stamps.items() if path not in watch.tables and str(path) in fault)
    return any(abs(time.time() - stamp.modified / 1e9) < _WRITING_SECONDS for stamp in named)
