"""A file, plain or gzipped, and what is added to it."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message, Source

_BLOCK = 1 << 16
_WITNESS = 4096  # bytes at either end of what was read, by which a file shows that it is still the same


class Stamp(NamedTuple):
    identity: tuple[int, int]  # which survives renaming
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)


class Change(Enum):
    NONE = auto()
    GREW = auto()
    REWRITTEN = auto()  # truncated, edited, or replaced by another file


class FileSource(Source):
    """It holds no file open, which on Windows would stop a logger from rotating it.

    The first poll is held to the size that `limit` allows and, if the file is `at_rest`, ends.
    """

    framed = False

    def __init__(self, path: Path, limit: ReaderSettings | None, *, at_rest: bool = True) -> None:
        self.path, self.stamp = path, Stamp.of(path)
        self._limit, self._at_rest = limit, at_rest
        self._offset, self._first, self._last = 0, b"", b""

    def change(self) -> Change:
        stamp = Stamp.of(self.path)
        if stamp == self.stamp:
            return Change.NONE
        if stamp.identity != self.stamp.identity or stamp.size <= self.stamp.size:
            return Change.REWRITTEN
        return Change.GREW if self._begins(self.path) else Change.REWRITTEN

    def find_renamed(self) -> bool:
        """Go on in the file beside this one to which a rotation moved or copied it, if there is one."""
        for path in self.path.parent.iterdir():
            with suppress(OSError):
                if path != self.path and self.path.stem in path.name and path.is_file() and self._begins(path):
                    self.path = path
                    return True
        return False

    def _begins(self, path: Path) -> bool:
        """Whether that file begins with what has been read."""
        with path.open("rb") as file:
            first = file.read(len(self._first))
            file.seek(self._offset - len(self._last))
            return (first, file.read(len(self._last))) == (self._first, self._last)

    def poll(self) -> Iterator[Message]:
        path, packed = self.path, self.path.suffix.lower() == ".gz"
        self.stamp = Stamp.of(path)
        end, arrival = self.stamp.size if path.is_file() and not packed else sys.maxsize, self.stamp.modified / 1e9
        try:
            with gzip.open(path) if packed else path.open("rb") as file:
                if self._offset:
                    file.seek(self._offset)
                while block := file.read(min(_BLOCK, max(0, end - self._offset))):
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
        if self._at_rest:
            yield Message(str(path), self._offset, arrival, b"")
        self._limit, self._at_rest = None, False
