"""A file, plain or gzipped, and what is added to it."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple

from msgspec import Struct
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message, Source

_BLOCK = 1 << 16
_WITNESS = 4096  # bytes at either end of what was read, by which a file shows that it is still the same
_CHECKED, _CHECKS = 1 << 20, 32  # bytes under one checksum, and how many of those a search for edits reads at a time


class Stamp(NamedTuple):
    identity: tuple[int, int]  # which survives renaming
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)


class Prefix(Struct, frozen=True):
    """The part of a file that has been read, by which the file is known under any name."""

    length: int
    ends: tuple[int, int]  # the CRC-32 of its first bytes and of its last
    whole: int  # and one of all
    modified: int

    def begins(self, path: Path) -> bool:
        """As far as the ends show."""
        size = min(self.length, _WITNESS)
        try:
            with _opened(path) as file:
                first = file.read(size)
                file.seek(self.length - size)
                return (zlib.crc32(first), zlib.crc32(file.read(size))) == self.ends
        except (OSError, EOFError, zlib.error):
            return False


class Change(Enum):
    NONE = auto()
    GREW = auto()
    REWRITTEN = auto()  # truncated, edited, or replaced by another file


class FileSource(Source):
    """It holds no file open, which on Windows would stop a logger from rotating it.

    The first poll is held to the size that `limit` allows and, if the file is `at_rest`, ends. A poll stops at the
    offset `until`, and after `most_bytes`; then the source is `behind`.
    """

    framed = False

    def __init__(self, path: Path, limit: ReaderSettings | None, *, at_rest: bool = True) -> None:
        self.path, self.stamp = path, Stamp.of(path)
        self.until, self.most_bytes, self.behind = sys.maxsize, sys.maxsize, False
        self._limit, self._at_rest = limit, at_rest
        self._offset, self._first, self._last = 0, b"", b""
        self._checksums: list[int] = []
        self._next_check = self._unchecked = 0

    @property
    def prefix(self) -> Prefix:
        whole = zlib.crc32(repr(self._checksums).encode())
        return Prefix(self._offset, (zlib.crc32(self._first), zlib.crc32(self._last)), whole, self.stamp.modified)

    def change(self) -> Change:
        stamp = Stamp.of(self.path)
        if stamp == self.stamp:
            return Change.NONE
        if stamp.identity != self.stamp.identity or stamp.size <= self.stamp.size:
            return Change.REWRITTEN
        return Change.GREW if self.prefix.begins(self.path) else Change.REWRITTEN

    def was_edited(self) -> bool:
        """Whether what has been read has changed in place. Of a large file, each call searches another part."""
        for _ in range(min(self._unchecked, _CHECKS)):
            index = self._next_check % len(self._checksums)
            self._next_check, self._unchecked = index + 1, self._unchecked - 1
            with self.path.open("rb") as file:
                start = file.seek(index * _CHECKED)
                if zlib.crc32(file.read(min(_CHECKED, self._offset - start))) != self._checksums[index]:
                    return True
        return False

    def poll(self) -> Iterator[Message]:
        path, before, self.stamp = self.path, self.stamp, Stamp.of(self.path)
        size = self.stamp.size if path.is_file() and path.suffix.lower() != ".gz" else sys.maxsize
        end, arrival = min(size, self.until, self._offset + self.most_bytes), self.stamp.modified / 1e9
        self._unchecked = len(self._checksums) if before != self.stamp else self._unchecked
        try:
            with _opened(path) as file:
                if self._offset:
                    file.seek(self._offset)
                while block := file.read(min(_BLOCK - self._offset % _BLOCK, max(0, end - self._offset))):
                    earlier = self._checksums.pop() if self._offset % _CHECKED else 0
                    self._checksums.append(zlib.crc32(block, earlier))
                    self._offset += len(block)
                    self._first += block[: _WITNESS - len(self._first)]
                    self._last = (self._last + block)[-_WITNESS:]
                    if self._limit:  # a packed file's size shows only as it is read
                        self._limit.check_size(path, max(self.stamp.size, self._offset))
                    yield Message(str(path), self._offset, arrival, block)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise EdgeflError(
                f"{path} is cut short, damaged or no gzip file. Unpack what is left with zcat."
            ) from error
        self.behind = self._offset == end < min(size, self.until)
        if self._at_rest and not self.behind:
            yield Message(str(path), self._offset, arrival, b"")
        self._limit, self._at_rest = None, False


def rotated(log: Path, read: Prefix) -> tuple[Path | None, list[Path]]:
    """Of the files beside a log: the one that it has become, and those that it has been since, oldest first."""
    ages = {}
    for path in log.parent.iterdir():
        with suppress(OSError):
            if path != log and log.stem in path.name and path.is_file():
                number = re.fullmatch(r"\D*(\d{1,3})\D*", path.name.replace(log.stem, "", 1))
                ages[path] = path.stat().st_mtime_ns, -int(number[1]) if number else 0, path.name
    whole = [path for path in ages if path.suffix != ".gz" or path.with_suffix("") not in ages]  # not being packed
    files = sorted(whole, key=ages.__getitem__)
    old = next((path for path in reversed(files) if read.begins(path)), None)

    def pattern(path: Path) -> str:
        return re.sub(r"\d+", "0", path.name.replace(log.stem, "", 1).removesuffix(".gz"))

    # Another sensor's log may lie there too, so only logrotate's names count, and the kind that the old file has.
    patterns = {f"{log.suffix}.0", f"{log.suffix}-0", *([pattern(old)] if old else [])}
    later = [path for path in files if (ages[path] > ages[old] if old else ages[path][0] > read.modified)]
    return old, [path for path in later if path.name.startswith(log.stem) and pattern(path) in patterns]


def _opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
