"""Machine code as it is kept on disk, and as it runs."""

import ctypes
import hashlib
import json
import mmap
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from typing_extensions import Self

_SEAL = hashlib.sha256().digest_size
_CLOSE_ON_EXEC = 1


@dataclass(frozen=True)
class Image:
    code: bytes
    entries: dict[str, int]  # where each function starts

    def to_bytes(self) -> bytes:
        return json.dumps(self.entries).encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        entries, _, code = data.partition(b"\n")
        return cls(code, json.loads(entries))


class Machine:
    """An image in executable memory, which is never writable."""

    def __init__(self, image: Image) -> None:
        # Pythons that were built for an old C library lack os.memfd_create, though they run on a new one.
        if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"edgefl", _CLOSE_ON_EXEC)) < 0:
            raise OSError(os.strerror(ctypes.get_errno()))
        with os.fdopen(descriptor, "wb") as file:
            file.write(image.code)
            file.flush()
            self._memory = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
        self._functions: dict[str, Callable[[int], None]] = {}
        self._start, self._entries = np.frombuffer(self._memory, np.uint8).ctypes.data, image.entries

    def function(self, name: str) -> Callable[[int], None]:
        """It takes a frame's address, releases the GIL, and is valid for as long as this object lives."""
        if name not in self._functions:
            self._functions[name] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._start + self._entries[name])
        return self._functions[name]


@cache
def yield_address() -> int:
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0


def write_sealed(path: Path, data: bytes) -> None:
    """The seal covers the file's name too, so one that is copied over another is found out."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(_seal(path, data) + data)
    Path(file.name).replace(path)


def read_sealed(path: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[_SEAL:] if stored[:_SEAL] == _seal(path, stored[_SEAL:]) else None


def _seal(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}\n".encode() + data).digest()
