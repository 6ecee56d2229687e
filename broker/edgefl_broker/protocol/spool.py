"""One temporary file for all of a coordinator's transfers, so that its memory does not grow with the fleet."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import IO


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._end = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # starts, by the room that follows

    def reserve(self, length: int) -> "Region":
        room = 1 << length.bit_length()  # what is never written takes no disk
        with self._lock:
            if not self._free[room]:
                self._free[room].append(self._end)
                self._end += room
            return Region(self, self._free[room].pop(), length)

    def release(self, region: "Region") -> None:
        with self._lock:
            self._free[1 << region.length.bit_length()].append(region.start)

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)

    def write(self, offset: int, data: bytes) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.write(data)


@dataclass(frozen=True)
class Region:
    spool: Spool
    start: int
    length: int

    def read(self, offset: int, length: int) -> bytes:
        return self.spool.read(self.start + offset, length)

    def write(self, offset: int, data: bytes) -> None:
        self.spool.write(self.start + offset, data)

    def take(self) -> bytes:
        """All of it. Its space is then free for another."""
        data = self.read(0, self.length)
        self.spool.release(self)
        return data
