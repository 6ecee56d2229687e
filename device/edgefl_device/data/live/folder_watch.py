"""A folder, whose files come, grow, are renamed and go."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code, Note
from edgefl_device.data.exports import INFO
from edgefl_device.data.faults import NoSamplesError, RewrittenError, noting
from edgefl_device.data.folders import chosen_part, data_files, format_of
from edgefl_device.data.live.bookmarks import Bookmark
from edgefl_device.data.live.path_watch import PathWatch, drained
from edgefl_device.data.live.watch import PIECE_BYTES
from edgefl_device.data.samples import Samples
from edgefl_device.data.sources.files import Change, Stamp

_BEGINS = "\0"  # in a table's origin, between its inode and its first row; no path has one


def may_be_one_file(origin: str, other: str) -> bool:
    """Once renamed or copied. Only tables that begin differently cannot."""
    return len({one.partition(_BEGINS)[2] for one in (origin, other)} - {""}) < 2


class FolderWatch(PathWatch):
    def read_all(self, before: Bookmark | None, held: Samples | None, *, at_rest: bool) -> Iterator[Samples]:
        """As `read_samples` does, except that a row may await its label."""
        reading = self._reading(at_rest=at_rest)
        with noting(aloud=False) as strays:
            self._files = set(files := data_files(self._source, self._settings, labelled=self._labelled))
        if self.piecemeal and files:
            self._said = strays
            yield from self._read(sorted(self._files & self.stamps.keys(), key=self._age), at_rest=at_rest)
        else:
            yield from self._pieces(reading, lambda: reading.source(chosen_part(self._root, "train")), files)

    def added(self, held: Samples | None) -> Iterator[Samples]:
        before, self.stamps = self.stamps, self.look()
        try:
            if self.stamps != before:
                if not self._by_lines:
                    raise RewrittenError
                yield from self._added(before)
            if self._labelled and any(file.source.was_edited() for file in self.tables.values()):
                raise RewrittenError
        except (EdgeflError, OSError) as error:
            raise RewrittenError from error  # a fresh reading words it, or settles it

    def origin(self, path: Path) -> str:
        """A table keeps its inode as it is renamed. A later one may be given that inode, but begins otherwise."""
        file = self.tables.get(path)
        return f"{file.source.stamp.identity[1]}{_BEGINS}{zlib.crc32(file.first_row)}" if file else str(path)

    def _age(self, path: Path) -> tuple[int, Path]:
        return self.stamps[path].modified, path

    def _read(self, files: list[Path], *, at_rest: bool) -> Iterator[Samples]:
        none = None
        for some in self._batches(files) if self._in_pieces else [self._newest(files) if self.piecemeal else files]:
            plain = all(format_of(path) in ("table", "unknown") and path.suffix.lower() != ".gz" for path in some)
            reading = self._reading(at_rest=at_rest, plain=plain)
            try:
                yield from self._pieces(reading, partial(reading.files, self._source, some), some)
            except NoSamplesError as error:
                none = error
        if none:
            raise none

    def _batches(self, files: list[Path]) -> Iterator[list[Path]]:
        batch, size = list[Path](), 0
        for path in files:
            batch.append(path)
            if (size := size + self.stamps[path].size) >= PIECE_BYTES or path == files[-1]:
                yield batch
                batch, size = [], 0

    def _newest(self, files: list[Path]) -> list[Path]:
        """As many as fit data.max_megabytes."""
        sizes = np.cumsum([self.stamps[file].size for file in reversed(files)])
        count = max(1, int(np.searchsorted(sizes, self._settings.max_megabytes * 1_000_000)))
        if left := len(files[:-count]):
            words = f"{self._source}: left out its {left:,} oldest files, to stay within data.max_megabytes."
            self._said.append(Note(words, Code.FILES_LEFT_OUT, left))
        return files[-count:]

    def _added(self, before: dict[Path, Stamp]) -> Iterator[Samples]:
        if any(path.name == INFO and stamp != before.get(path) for path, stamp in self.stamps.items()):
            raise RewrittenError  # an export's labels were corrected
        by_identity = {stamp.identity: path for path, stamp in self.stamps.items()}
        tables, files = {}, set()
        for path in self._files | self.tables.keys():
            if (stamp := before.get(path)) is None:
                raise RewrittenError
            same = path in self.stamps and self.stamps[path].identity == stamp.identity
            if (now := path if same else by_identity.get(stamp.identity)) is None:
                raise RewrittenError
            if file := self.tables.get(path):
                tables[now], file.source.path = file, now
            elif self.stamps[now] != stamp:
                raise RewrittenError
            files.add(now)
        self.tables, self._files = tables, files
        for path in sorted(tables, key=self._age):
            if (change := tables[path].source.change()) is Change.REWRITTEN:
                raise RewrittenError
            if change is not Change.NONE:
                yield from drained(tables[path])
        if any(path not in files and stamp != before.get(path) for path, stamp in self.stamps.items()):
            yield from self._new_files()

    def _new_files(self) -> Iterator[Samples]:
        with noting(aloud=False):
            files = data_files(self._source, self._settings, labelled=self._labelled)
        if any(format_of(path) != "unknown" for path in self._files.difference(files)):
            raise RewrittenError  # most of its files are now of another kind
        new = [path for path in files if path not in self._files and path in self.stamps]
        self._files.update(new)
        if new:
            with suppress(NoSamplesError):
                yield from self._read(sorted(new, key=self._age) if self.piecemeal else new, at_rest=False)
