"""The lines that have been added to a text file."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError

_BLOCK = 1 << 16
_WITNESS = 4096  # bytes at either end of what was read, by which a file shows that it is still the same
_LONGEST_LINE = 1_000_000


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


class Tail:
    """It holds no file open, which on Windows would stop a logger from rotating it."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.stamp = path, Stamp.of(path)
        self.next_line = 1
        self.unfinished = ""  # the start of a line whose end has yet to be written
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._offset, self._first, self._last = 0, b"", b""
        self._after_return = False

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

    def lines(self) -> Iterator[str]:
        """The whole lines that were not given before, of which the first is `next_line`. Take them all."""
        with self.path.open("rb") as file:
            self.stamp = Stamp.of(self.path)
            file.seek(self._offset)
            while block := file.read(min(_BLOCK, max(0, self.stamp.size - self._offset))):
                self._offset += len(block)
                self._first += block[: _WITNESS - len(self._first)]
                self._last = (self._last + block)[-_WITNESS:]
                lines = self._split(self._decoder.decode(block))
                self.next_line += len(lines)
                yield from lines

    def _split(self, text: str) -> list[str]:
        if self._after_return and text:
            text, self._after_return = text.removeprefix("\n"), False
        lines = io.StringIO(self.unfinished + text, newline="").readlines()
        self.unfinished = lines.pop() if lines and not lines[-1].endswith(("\n", "\r")) else ""
        if text:
            self._after_return = text.endswith("\r")
        if len(self.unfinished) > _LONGEST_LINE and self.unfinished.strip("\0"):
            raise EdgeflError(f"{self.path} is no table: it has a line of over {_LONGEST_LINE:,} characters.")
        self.unfinished = self.unfinished.lstrip("\0")  # the hole that a logger leaves when its file is truncated
        return lines
