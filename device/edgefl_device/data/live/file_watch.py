"""A file or folder, read once and then watched for what is added."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from typing_extensions import Self

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Note
from edgefl_device.data.checks.fingerprints import fingerprints
from edgefl_device.data.faults import NoSamplesError, RewrittenError, noting
from edgefl_device.data.folders import all_files, chosen_part, data_files, format_of
from edgefl_device.data.live.feed import Feed, Watch
from edgefl_device.data.logs import Log
from edgefl_device.data.reader import Reading
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.files import Change, FileSource, Stamp
from edgefl_device.data.stream import Stream
from edgefl_device.data.tables.intervals import find_labels

_ROWS_COMPARED, _POLL = 100, 0.01
_WRITING_SECONDS = 5.0  # a picture or an archive that cannot be read, and is newer than this, may be half written
TableFile = Stream[FileSource]


def file_feed(path: Path, *, labelled: bool = True) -> Feed:
    return Feed(str(path), partial(FileWatch, path, labelled=labelled))


class FileWatch(Watch):
    def __init__(self, root: Path, settings: ReaderSettings, *, labelled: bool) -> None:
        self.tables: dict[Path, TableFile] = {}
        self._root, self._settings, self._labelled = root, settings, labelled
        with noting(aloud=False):
            self._source = chosen_part(root, "train")
        self._whole: set[Path] = set()  # data files of other formats, which are not followed line by line
        self._before: TableFile | None = None  # the file that was rotated away, until its successor has rows
        self.stamps, self.keep = self.look(), settings.keep
        self._said: list[Note] = []  # of the folder, rather than of one table
        self._pause = _POLL
        self.whole_files: set[tuple[int, ...]] = set()  # the size and time of each that has been read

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

    def read_all(self, *, at_rest: bool) -> Samples:
        """As `read_samples` does, except that a row may await its label."""
        settings = self._settings
        if settings.keep and self._labelled:  # then the limit is on what is kept
            settings = replace(settings, max_megabytes=10**9)
        reading = self._reading(settings, at_rest)
        if self._source.is_dir():
            with noting(aloud=False):
                self._whole = set(files := data_files(self._source, settings, labelled=self._labelled))
            if settings is not self._settings:
                return self._explained(reading, lambda: reading.files(self._source, self._newest(files)))
        else:
            self._whole = {self._source}
        self._note_whole(self._whole)
        return self._explained(reading, lambda: reading.source(chosen_part(self._root, "train")))

    def added(self, held: Samples | None) -> Iterator[Samples]:
        before, self.stamps = self.stamps, self.look()
        if self.stamps == before:
            return
        if self._labelled and self._settings.whole_files:
            raise RewrittenError
        if self._source.is_dir():
            yield from self._added_to_folder(before)
        elif self._source in self.tables:
            yield from self._added_to_file(self.tables[self._source], held)
        elif self.stamps:
            raise RewrittenError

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
        now, whole = time.time(), (self._whole & self.stamps.keys()) - self.tables.keys()
        fresh = {path for path in whole if abs(now - self.stamps[path].modified / 1e9) < _WRITING_SECONDS}
        try:
            if fresh:
                with noting(aloud=False), suppress(NoSamplesError):
                    self._reading(self._settings, at_rest=False).files(self._source, sorted(self._whole - fresh))
        except (EdgeflError, OSError):
            return False
        return bool(fresh)

    def _reading(self, settings: ReaderSettings, at_rest: bool) -> Reading:
        return Reading(self._root, settings, "train", self._labelled, partial(self._follow, at_rest=at_rest))

    def _follow(self, path: Path, *, at_rest: bool, header: tuple[str, ...] = ()) -> TableFile:
        source = FileSource(path, None if self._settings.keep else self._settings, at_rest=at_rest)
        file = self.tables[path] = Stream(source, self._settings, labelled=self._labelled, live=True, header=header)
        file.remembers = path == self._source  # a folder's many files would hold all its rows a second time
        return file

    def _explained(self, reading: Reading, read: Callable[[], Samples]) -> Samples:
        samples, of_tables = reading.explained(read), {n for file in self.tables.values() for n in file.first_notes}
        self._said = [*self._said, *(note for note in samples.notes if note not in of_tables)][-100:]
        return samples

    def _newest(self, files: list[Path]) -> list[Path]:
        """Oldest first, and as many of the newest as fit data.max_megabytes."""
        files = sorted((file for file in files if file in self.stamps), key=lambda file: self.stamps[file].modified)
        sizes = np.cumsum([self.stamps[file].size for file in reversed(files)])
        return files[-max(1, int(np.searchsorted(sizes, self._settings.max_megabytes * 1_000_000))) :]

    def _added_to_file(self, file: TableFile, held: Samples | None) -> Iterator[Samples]:
        if self._source not in self.stamps:
            return  # moved away, and its successor is yet to come
        if file.source.change() is Change.REWRITTEN:
            if file.table and file.source.find_renamed() and not file.took_unfinished:
                yield from file.added()
            self._before = file if file.table else self._before
            file = self._follow(self._source, at_rest=False, header=file.header)
        if file.took_unfinished:
            raise RewrittenError
        if rows := file.read_on():
            if before := self._before:
                if file.first_row == before.first_row or _repeats(rows, before, held):
                    raise RewrittenError
                log.info("%s has begun anew. The samples from before are kept until this device restarts", self._source)
                self._before = None
            if samples := file.cut(rows):
                yield samples

    def _added_to_folder(self, before: dict[Path, Stamp]) -> Iterator[Samples]:
        by_identity = {stamp.identity: path for path, stamp in self.stamps.items()}
        tables, whole = {}, set()
        for path in self._whole | self.tables.keys():
            if (stamp := before.get(path)) is None:
                raise RewrittenError
            same = path in self.stamps and self.stamps[path].identity == stamp.identity
            if (now := path if same else by_identity.get(stamp.identity)) is None:
                raise RewrittenError
            if file := self.tables.get(path):
                tables[now], file.source.path = file, now
            elif self.stamps[now] != stamp:
                raise RewrittenError
            whole.add(now)
        self.tables, self._whole = tables, whole
        for file in tables.values():
            if (change := file.source.change()) is Change.REWRITTEN:
                raise RewrittenError
            if change is not Change.NONE:
                yield from file.added()
        if any(path not in whole and stamp != before.get(path) for path, stamp in self.stamps.items()):
            yield from self._new_files()

    def _new_files(self) -> Iterator[Samples]:
        with noting(aloud=False):
            files = data_files(self._source, self._settings, labelled=self._labelled)
        if not self._whole.issubset(files) and any(format_of(path) != "unknown" for path in self._whole - {*files}):
            raise RewrittenError  # most of its files are now of another kind
        new = [path for path in files if path not in self._whole and path in self.stamps]
        self._whole.update(new)
        reading = self._reading(self._settings, at_rest=False)
        if new:
            with suppress(NoSamplesError):
                yield self._explained(reading, lambda: reading.files(self._source, new))
            self._note_whole(new)

    def _note_whole(self, paths: Iterable[Path]) -> None:
        self.whole_files.update(self.stamps[path][1:] for path in paths if path in self.stamps)


def _repeats(rows: Log, before: TableFile, held: Samples | None) -> bool:
    """Whether a file is its predecessor saved again, as after an edit, rather than what came next."""
    times = before.recent.times if before.recent else None
    if rows.times is not None and times is not None and rows.times[0] < times[-1]:
        return True
    if held is None or held.values.shape[1:] != rows.values.shape[1:]:
        return False
    known = np.isin(fingerprints(rows.values), fingerprints(held.values))
    return bool(known[:_ROWS_COMPARED].mean() > 0.5 or known.sum() > len(held.values) / 2)
