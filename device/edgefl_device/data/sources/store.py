"""The newest messages of a topic, on disk.

A folder of segments, each named for the number of its first message. Segments are only appended to, and the oldest is
deleted whole, so each byte is written once and a power cut can harm only the end of the last. A segment has a line for
each message: its time, its topic and its bytes, with spaces between, and percent-encoded where they would break that.
"""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote, unquote_to_bytes

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.sources.base import Message, Source
from edgefl_device.support.files import sync_folder

FORMAT = 2
_MAGIC = b"edgefl messages "
_SEGMENTS = 8  # to a full store
_SYNC_SECONDS = 0.8
_BLOCK = 1 << 18


@dataclass
class Position:
    """How far a store has been read."""

    number: int = 0
    segment: int = -1
    offset: int = 0
    version: int = 0  # of that segment


class MessageStore:
    """One thread may write while another reads. Nothing is deleted until `keep` or `most_bytes` is lowered."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keep, self.most_bytes = math.inf, math.inf
        self._file: BinaryIO | None = None
        self._first = self._size = 0
        self._unsynced_since: float | None = None
        newest = max(self._segments(), default=1)
        self.next_number = newest + sum(map(len, self.read(Position(newest))))

    def count(self) -> int:
        return self.next_number - min(self._segments(), default=self.next_number)

    def size(self) -> int:
        return sum(self._path(first).stat().st_size for first in self._segments())

    def append(self, messages: Iterable[Message]) -> None:
        """On return a kill loses none of them. `sync` guards them against a power cut."""
        records = list(map(_line, messages))
        try:
            while records:
                file = self._segment_with_room()
                room = int(min(len(records), self._segment_length - (self.next_number - self._first)))
                self._size += file.write(b"".join(records[:room]))
                file.flush()
                self.next_number, records = self.next_number + room, records[room:]
                self._unsynced_since = self._unsynced_since or time.monotonic()
        except OSError:
            self.next_number += len(records)  # the readers see a gap
            self.close()
            raise

    def sync(self) -> None:
        """Call often. It waits for the disk about once a second, since each wait wears a flash card."""
        if self._file and self._unsynced_since and time.monotonic() - self._unsynced_since >= _SYNC_SECONDS:
            self._unsynced_since = None
            os.fsync(self._file.fileno())

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError), file:
                os.fsync(file.fileno())

    def read(self, cursor: Position) -> Iterator[list[Message]]:
        """The messages from the cursor on, a block at a time. The cursor moves past each block that is given."""
        segments = self._segments()
        for first, following in zip(segments, [*segments[1:], math.inf], strict=False):
            if following <= cursor.number:
                continue
            with suppress(OSError), self._path(first).open("rb") as file:  # it may just have been deleted
                number, version = cursor.number, cursor.version
                if first == cursor.segment:
                    file.seek(cursor.offset)
                elif version := self._version(file):
                    number = first
                else:
                    continue
                while lines := file.readlines(_BLOCK):
                    if cut := not lines[-1].endswith(b"\n"):
                        file.seek(-len(lines.pop()), os.SEEK_CUR)
                    block = [
                        _message(at, line, version) for at, line in enumerate(lines, number) if at >= cursor.number
                    ]
                    number += len(lines)
                    if block:
                        cursor.number, cursor.segment, cursor.offset = number, first, file.tell()
                        cursor.version = version
                        yield block
                    if cut:
                        break

    @property
    def _segment_length(self) -> float:
        return max(1, min(self.keep, 1e6) // _SEGMENTS)

    def _segment_with_room(self) -> BinaryIO:
        full = self.next_number - self._first >= self._segment_length or self._size >= self.most_bytes / _SEGMENTS
        if self._file and not full and self._path(self._first).exists():
            return self._file
        self.close()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._drop_the_oldest()
        self._file, self._first = self._path(self.next_number).open("wb"), self.next_number
        self._size = self._file.write(_MAGIC + b"%d\n" % FORMAT)
        sync_folder(self.folder)
        return self._file

    def _drop_the_oldest(self) -> None:
        newer_first, size = self.next_number, 0
        for first in reversed(self._segments()):
            size += self._path(first).stat().st_size
            if self.next_number - newer_first >= self.keep or size > self.most_bytes:
                self._path(first).unlink()
            newer_first = first

    def _version(self, file: BinaryIO) -> int:
        header = file.readline(100)
        if not header.startswith(_MAGIC) or not (version := header[len(_MAGIC) : -1]).isdigit():
            return 0
        if int(version) > FORMAT:
            raise EdgeflError(f"{self.folder} has format {int(version)}, from a later edgefl. Update this device.")
        return int(version)

    def _segments(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("*.log") if path.stem.isdecimal())

    def _path(self, first: int) -> Path:
        return self.folder / f"{first:012d}.log"


class StoreSource(Source):
    """All that a store holds, and then what is added to it."""

    framed = True

    def __init__(self, store: MessageStore, topic: str) -> None:
        self.path, self._store, self._cursor = Path(topic), store, Position()
        self.given = 0

    def poll(self) -> Iterator[Message]:
        for block in self._store.read(self._cursor):
            self.given += len(block)
            yield from block


def _line(message: Message) -> bytes:
    data = message.data.replace(b"%", b"%25").replace(b"\n", b"%0A").replace(b"\0", b"%00")
    return b"%.6f %s %s\n" % (message.time, quote(message.origin).encode(), data)


def _message(number: int, line: bytes, version: int) -> Message:
    with suppress(ValueError):
        if b"\0" not in line:  # what a file system leaves where a power cut took the data
            stamp, rest = line[:-1].split(b" ", 1)
            if version == 1:  # a line of text, and no topic
                return Message("", number, float(stamp), rest)
            topic, data = rest.split(b" ", 1)
            return Message(unquote(topic.decode()), number, float(stamp), unquote_to_bytes(data))
    return Message("", number, math.nan, b"")
