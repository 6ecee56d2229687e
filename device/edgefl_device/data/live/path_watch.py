"""What the watch of a file and that of a folder share."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Note
from edgefl_device.data.faults import NoSamplesError, noting
from edgefl_device.data.folders import all_files
from edgefl_device.data.live.watch import PIECE_BYTES, Watch
from edgefl_device.data.reader import Reading
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.files import FileSource, Stamp
from edgefl_device.data.stream import Stream
from edgefl_device.data.tables.intervals import find_labels

_POLL = 0.01
_WRITING_SECONDS = 5.0  # a picture or an archive that cannot be read, and is newer than this, may be half written
TableFile = Stream[FileSource]


class PathWatch(Watch):
    """`source` is the training part of `root`."""

    def __init__(self, root: Path, source: Path, settings: ReaderSettings, *, labelled: bool) -> None:
        self.tables: dict[Path, TableFile] = {}
        self.whole_files: set[tuple[int, ...]] = set()  # the size and time of each that has been read
        self._root, self._source, self._labelled = root, source, labelled
        self._settings = replace(settings, keep=0)  # the pool sees to that
        self._keeps_newest = bool(settings.keep)
        self._by_lines = not (labelled and settings.whole_files)
        self._files: set[Path] = set()  # those that hold data
        self._said: list[Note] = []  # of the folder, rather than of one table
        self._pause = _POLL
        self.stamps = self.look()

    def look(self) -> dict[Path, Stamp]:
        stamps = {}
        with suppress(OSError):
            paths = list(all_files(self._source)) if self._source.is_dir() else [self._source]
            if self._settings.labels and self._labelled:
                with suppress(EdgeflError):
                    paths.append(find_labels(self._root, self._settings))
            for path in paths:
                with suppress(OSError):
                    stamps[path] = Stamp.of(path)
        return stamps

    def notes(self) -> list[Note]:
        return [note for file in self.tables.values() for note in file.notes()] + self._said

    def why_none(self) -> str:
        return next((file.cutter.why_none for file in self.tables.values() if file.cutter.why_none), "")

    def wait(self) -> bool:
        time.sleep(self._pause)
        start = time.monotonic()
        changed = self.look() != self.stamps
        self._pause = max(_POLL, 5 * (time.monotonic() - start))  # a large folder is slow to look through
        return changed

    def unseen(self, samples: Samples, before: Self) -> Samples:
        """A table is known by its first row, and another file by its size and time, whatever they are now called."""
        lines = {file.first_row: file.last_line for file in before.tables.values()}
        seen = np.zeros(len(samples.values), dtype=bool)
        ends = [*(first for first, _ in samples.files[1:]), len(seen)]
        for (first, name), end in zip(samples.files, ends, strict=True):
            if (file := self.tables.get(Path(name))) and samples.lines is not None:
                seen[first:end] = samples.lines[first:end] <= lines.get(file.first_row, 0)
            elif stamp := self.stamps.get(Path(name)):
                seen[first:end] = stamp[1:] in before.whole_files
        return samples.subset(np.flatnonzero(~seen[samples.last_rows()]))

    def is_being_written(self) -> bool:
        now, whole = time.time(), (self._files & self.stamps.keys()) - self.tables.keys()
        fresh = {path for path in whole if abs(now - self.stamps[path].modified / 1e9) < _WRITING_SECONDS}
        try:
            if fresh:
                with noting(aloud=False), suppress(NoSamplesError):
                    self._reading(at_rest=False).files(self._source, sorted(self._files - fresh))
        except (EdgeflError, OSError):
            return False
        return bool(fresh)

    def _reading(self, *, at_rest: bool, header: tuple[str, ...] = (), plain: bool = False) -> Reading:
        """With data.keep, and for `plain` tables that go in pieces, data.max_megabytes limits only what is kept."""
        any_size = self._keeps_newest or (plain and self._in_pieces)
        settings = replace(self._settings, max_megabytes=10**9) if any_size else self._settings
        follow = partial(self._follow, at_rest=at_rest, header=header)
        return Reading(self._root, settings, "train", self._labelled, follow)

    @property
    def _in_pieces(self) -> bool:
        return self.piecemeal and self._by_lines

    def _follow(self, path: Path, *, at_rest: bool, header: tuple[str, ...] = ()) -> TableFile:
        source = FileSource(path, None if self._keeps_newest or self._in_pieces else self._settings, at_rest=at_rest)
        source.most_bytes = PIECE_BYTES if self._in_pieces else source.most_bytes
        file = self.tables[path] = Stream(source, self._settings, labelled=self._labelled, live=True, header=header)
        file.remembers = path == self._source  # a folder's many files would hold all its rows a second time
        return file

    def _pieces(self, reading: Reading, read: Callable[[], Samples], paths: Iterable[Path]) -> Iterator[Samples]:
        """What that first reading of those files gives, and then the rest of any that it has only begun."""
        files, none = set(paths), None
        self.whole_files.update(self.stamps[path][1:] for path in files if path in self.stamps)
        try:
            samples = reading.explained(read)
        except NoSamplesError as error:
            none = error
        else:
            of_tables = {note for file in self.tables.values() for note in file.first_notes}
            self._said = [*self._said, *(note for note in samples.notes if note not in of_tables)][-100:]
            yield samples
        for file in [file for path, file in self.tables.items() if path in files and file.source.behind]:
            none = None
            yield from drained(file)
        if none:
            raise none


def drained(file: TableFile) -> Iterator[Samples]:
    """The samples up to its end."""
    yield from file.added()
    while file.source.behind:
        yield from file.added()
