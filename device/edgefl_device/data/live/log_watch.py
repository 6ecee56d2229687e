"""One file, which may grow, be edited, and be rotated any number of times between two looks."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code, Note
from edgefl_device.data.checks.fingerprints import STRETCH, fingerprints
from edgefl_device.data.faults import NoSamplesError, RewrittenError
from edgefl_device.data.folders import chosen_part
from edgefl_device.data.live.bookmarks import Bookmark, InLog
from edgefl_device.data.live.path_watch import PathWatch, TableFile, drained
from edgefl_device.data.logs import Log
from edgefl_device.data.samples import Samples
from edgefl_device.data.sources.files import Change, rotated

_ROWS_COMPARED = 100


class LogWatch(PathWatch):
    _file: TableFile | None = None  # the last to have had rows, or else the file as it is now
    _away: InLog | None = None  # where that one ended, from its rotation until a successor has rows
    _generation = 0
    _missed = False  # the file was rotated out of reach while no device watched

    def read_all(self, before: Bookmark | None, held: Samples | None, *, at_rest: bool) -> Iterator[Samples]:
        """As `read_samples` does, except that a row may await its label."""
        self._generation, header = (before.generation, before.header) if isinstance(before, InLog) else (0, ())
        earlier = self._since(before) if isinstance(before, InLog) and not self._by_lines else []
        reading, self._files = self._reading(at_rest=at_rest, header=header), {*earlier, self._source}

        def read() -> Samples:
            try:
                if earlier:
                    begun = self._source in self.stamps and self.stamps[self._source].size > 0
                    return reading.files(self._source.parent, [*earlier, *[self._source] * begun])
                return reading.source(chosen_part(self._root, "train"))
            finally:
                self._file = self.tables.get(self._source)

        yield from self._pieces(reading, read, self._files)

    def resume(self, bookmark: Bookmark, held: Samples | None) -> None:
        """The part that was read is parsed again, so that the rest is cut into the same windows."""
        if not isinstance(bookmark, InLog) or not self._by_lines:
            raise RewrittenError
        self._generation, read, self._files = bookmark.generation, bookmark.read, {self._source}
        path = self._source if read.begins(self._source) else rotated(self._source, read)[0]
        self.stamps, self._away, self._missed = {}, None if path == self._source else bookmark, path is None
        if path is None:
            return
        self._file = file = self._follow(path, at_rest=bookmark.unfinished, header=bookmark.header)
        file.source.until, end = read.length, file.source.until
        try:
            with suppress(NoSamplesError):
                file.read_all()
            for _ in drained(file) if file.source.behind else ():
                pass
        except EdgeflError as error:
            raise RewrittenError from error
        grew = file.source.stamp.size > read.length
        if path == self._source and (file.source.prefix.whole != read.whole or (file.took_unfinished and grew)):
            raise RewrittenError
        file.source.until, file.source.behind = end, grew

    def bookmark(self) -> Bookmark | None:
        if (file := self._file) is None or not file.first_row or (self._away and not self._by_lines):
            return self._away
        times = file.recent.times if file.recent else None
        last_time = None if times is None else float(times[-1])
        return InLog(self._generation, file.source.prefix, file.header, file.first_row, last_time, file.took_unfinished)

    def origin(self, path: Path) -> str:
        """A log that is overwritten, with a clock that starts again, is read as if edited: its generation stays."""
        return f"{self._generation} {zlib.crc32(self._file.first_row)}" if self._file else str(path)

    def added(self, held: Samples | None) -> Iterator[Samples]:
        before, self.stamps, file = self.stamps, self.look(), self._file
        if self.stamps != before and not (self._by_lines and (file or self._away)) and self.stamps:
            raise RewrittenError
        if self._source not in self.stamps or not self._by_lines:
            return  # it may have been moved away, with its successor yet to come
        if file and not self._away and (change := file.source.change()) is not Change.REWRITTEN:
            try:
                if change is Change.GREW or file.source.behind:
                    yield from drained(file)
                if self._labelled and file.source.was_edited():
                    raise RewrittenError
            except EdgeflError as error:
                raise RewrittenError from error  # a fresh reading words it, or settles it
        elif self.stamps != before:
            yield from self._after_rotation(held)

    def _since(self, first: InLog) -> list[Path]:
        """A log that cannot be read in pieces is read with all that it has been rotated to, from that file on."""
        if first.read.begins(self._source):
            return []
        old, later = rotated(self._source, first.read)
        files = [old, *later] if old and self._is_rotation(old) else later
        self._away = first if files else None
        return files

    def _is_rotation(self, old: Path) -> bool:
        """Rather than a backup that was made before an edit."""
        return any(map(str.isdigit, old.name.replace(self._source.stem, "", 1)))

    def _after_rotation(self, held: Samples | None) -> Iterator[Samples]:
        if not isinstance(mark := self.bookmark(), InLog):
            raise RewrittenError
        old, later = rotated(self._source, mark.read)
        self._away, sure = mark, old is not None and self._is_rotation(old)
        if old and (file := self._file):
            file.source.path, file.took_unfinished = old, False
            with suppress(RewrittenError):
                yield from drained(file)
        for path in later:
            with suppress(RewrittenError):
                yield from self._successor(path, held, sure=sure)
        yield from self._successor(self._source, held, sure=sure)

    def _successor(self, path: Path, held: Samples | None, *, sure: bool) -> Iterator[Samples]:
        """If `sure` of a rotation, a clock that starts again or readings that recur are no sign of an edit."""
        mark, tables = self.bookmark(), dict(self.tables)
        assert isinstance(mark, InLog)
        file = self._follow(path, at_rest=False, header=mark.header)
        self.tables, self._away = tables, mark
        if not (rows := file.read_on()):
            return
        copied = file.source.prefix.ends[0] == mark.read.ends[0]
        if copied or (not sure and _repeats(rows, file.first_row == mark.first_row, mark.last_time, held)):
            raise RewrittenError
        if self._missed:
            since = f"{datetime.fromtimestamp(mark.read.modified / 1e9, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
            words = f"{self._source} began anew while this device was off, and the old file is not beside it"
            self._said.append(Note(f"{words}. Any rows that it got after {since} are lost.", Code.ROWS_LEFT_OUT))
        log.info("%s has begun anew", self._source)
        self.tables, self._file, self._generation, self._missed = {path: file}, file, self._generation + 1, False
        self._away = None if path == self._source else mark
        if samples := file.cut(rows):
            yield samples
        if file.source.behind:
            yield from drained(file)


def _repeats(rows: Log, same_start: bool, last_time: float | None, held: Samples | None) -> bool:
    """Whether a file is its predecessor saved again, as after an edit, rather than what came next."""
    if rows.times is not None and last_time is not None and rows.times[0] != last_time:
        return bool(rows.times[0] < last_time)
    if held is None or held.values.shape[1:] != rows.values.shape[1:]:
        return same_start
    keys, known_keys = fingerprints(rows.values), fingerprints(held.values)
    if 2 * len(np.unique(known_keys)) < len(known_keys) and min(len(keys), len(known_keys)) >= STRETCH:
        keys, known_keys = _stretches(keys), _stretches(known_keys)  # a coarse sensor's single rows always recur
    elif same_start:
        return True
    known = np.isin(keys, known_keys)
    return bool(known[:_ROWS_COMPARED].mean() > 0.5 or known.sum() > len(known_keys) / 2)


def _stretches(keys: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return fingerprints(sliding_window_view(keys, STRETCH))
