"""A file or folder, read once and then watched for what is added."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.data.faults import NoSamplesError, noting
from edgefl_device.data.fingerprints import fingerprints
from edgefl_device.data.folders import all_files, chosen_part, data_files, format_of
from edgefl_device.data.intervals import find_labels
from edgefl_device.data.logs import Log
from edgefl_device.data.reader import Reading
from edgefl_device.live.table_file import RewrittenError, TableFile
from edgefl_device.live.tail import Change, Stamp

log = logging.getLogger("edgefl")

_ROWS_COMPARED = 100


class Watch:
    def __init__(self, root: Path, settings: ReaderSettings, *, labelled: bool) -> None:
        self.tables: dict[Path, TableFile] = {}
        self._root, self._settings, self._labelled = root, settings, labelled
        with noting(aloud=False):
            self._source = chosen_part(root, "train")
        self._whole: set[Path] = set()  # data files of other formats, which are not followed line by line
        self._before: TableFile | None = None  # the file that was rotated away, until its successor has rows
        self.stamps = self.look()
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
                return reading.explained(lambda: reading.files(self._source, self._newest(files)))
        else:
            self._whole = {self._source}
        self._note_whole(self._whole)
        return reading.explained(lambda: reading.source(chosen_part(self._root, "train")))

    def added(self, held: Samples | None) -> Iterator[Samples]:
        """The samples that have come since the last call. `held` are those that a rewritten file might repeat."""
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

    def _reading(self, settings: ReaderSettings, at_rest: bool) -> Reading:
        def read_log(path: Path, settings: ReaderSettings, *, labelled: bool) -> Log:
            file = self.tables[path] = TableFile(path, self._settings, labelled=labelled)
            rows = file.read_first(at_rest=at_rest)
            if settings.window and not (settings.whole_files and labelled):
                file.cut(rows)  # for the rows that its next window will need
            return rows

        return Reading(self._root, settings, "train", self._labelled, read_log)

    def _newest(self, files: list[Path]) -> list[Path]:
        """Oldest first, and as many of the newest as fit data.max_megabytes."""
        files = sorted((file for file in files if file in self.stamps), key=lambda file: self.stamps[file].modified)
        sizes = np.cumsum([self.stamps[file].size for file in reversed(files)])
        return files[-max(1, int(np.searchsorted(sizes, self._settings.max_megabytes * 1_000_000))) :]

    def _added_to_file(self, file: TableFile, held: Samples | None) -> Iterator[Samples]:
        if self._source not in self.stamps:
            return  # moved away, and its successor is yet to come
        if file.table and file.tail.change() is Change.REWRITTEN:
            if file.tail.find_renamed() and not file.took_unfinished:
                yield from _grown(file)
            self._before = file
            file = TableFile(self._source, self._settings, labelled=self._labelled, header=file.header)
            self.tables[self._source] = file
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
                tables[now], file.tail.path = file, now
            elif self.stamps[now] != stamp:
                raise RewrittenError
            whole.add(now)
        self.tables, self._whole = tables, whole
        for file in tables.values():
            if (change := file.tail.change()) is Change.REWRITTEN and file.table:
                raise RewrittenError
            if change is not Change.NONE:
                yield from _grown(file)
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
                yield reading.explained(lambda: reading.files(self._source, new))
            self._note_whole(new)

    def _note_whole(self, paths: Iterable[Path]) -> None:
        self.whole_files.update(self.stamps[path][1:] for path in paths if path in self.stamps)


def _grown(file: TableFile) -> Iterator[Samples]:
    if file.took_unfinished:
        raise RewrittenError
    if (rows := file.read_on()) and (samples := file.cut(rows)):
        yield samples


def _repeats(rows: Log, before: TableFile, held: Samples | None) -> bool:
    """Whether a file is its predecessor saved again, as after an edit, rather than what came next."""
    if rows.times is not None and before.last_time is not None and rows.times[0] < before.last_time:
        return True
    if held is None or held.values.shape[1:] != rows.values.shape[1:]:
        return False
    known = np.isin(fingerprints(rows.values), fingerprints(held.values))
    return bool(known[:_ROWS_COMPARED].mean() > 0.5 or known.sum() > len(held.values) / 2)
