"""One temporary file for all of a coordinator's transfers, so that its memory does not grow with the fleet."""

import threading
from dataclasses import dataclass
from typing import IO


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._end = 0

    def reserve(self, length: int) -> "Region":
        self._end += length
        return Region(self, self._end - length, length)

    def clear(self) -> None:
        """Let later regions reuse the space of all earlier ones."""
        self._end = 0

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
