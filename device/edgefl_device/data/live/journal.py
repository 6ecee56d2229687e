"""A pool on disk, with the place in the source up to which it goes, so that a restart changes nothing.

The file is `EFLS`, a version, and records. The first record holds a whole pool, and each later one the pieces that
were added since the one before. A record is the length of its head, the head in MessagePack, the arrays that the head
lists, and a CRC-32 of all that. One that a power cut left unfinished is passed over: its source is read again.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec import MsgspecError, Struct, convert, msgpack, to_builtins
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.live.bookmarks import Bookmark
from edgefl_device.data.live.pool import Ages, arrays_of
from edgefl_device.data.samples import Answer, Future, Label, Samples
from edgefl_device.support.files import sync_folder

_MAGIC, _FORMAT = b"EFLS", 1
_WORD = struct.Struct("<I")
_TARGETS: dict[str, Any] = {"label": Label, "answer": Answer, "future": Future}
_NOT_PLAIN = ("target", "notes", "dealt")  # of Samples' fields


class State(Struct):
    """All but the samples."""

    reading: str  # a digest of what was read, and how
    keep: int  # the pool's
    arrived: int
    bookmark: Bookmark | None
    ages: Ages | None  # with a whole pool


class _Piece(Struct):
    plain: dict[str, Any]
    target: tuple[str, int]
    arrays: dict[str, tuple[str, tuple[int, ...]]]


class _Head(Struct):
    state: State
    pieces: list[_Piece]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_size = self._size = 0  # of the first record, and of all that is sound

    @property
    def wants_whole(self) -> bool:
        """Whether the next record should replace the file."""
        sound = self._size and self.path.is_file() and self.path.stat().st_size == self._size
        return not sound or self._size > 3 * self._first_size + 1_000_000

    def read(self) -> Iterator[tuple[State, list[Samples]]]:
        self._first_size = self._size = 0
        try:
            with self.path.open("rb") as file:
                if file.read(4) != _MAGIC:
                    return
                if _WORD.unpack(file.read(4))[0] > _FORMAT:
                    raise EdgeflError(f"{self.path} was written by a later version of edgefl. Upgrade this device.")
                while record := _read_record(file):
                    self._first_size, self._size = self._first_size or file.tell(), file.tell()
                    yield record
        except (OSError, struct.error, MsgspecError):
            return

    def write(self, state: State, pieces: Sequence[Samples]) -> None:
        """With `state.ages`, the pieces are a whole pool and replace the file."""
        whole = state.ages is not None
        path = self.path.with_suffix(".partial") if whole else self.path
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb" if whole else "ab") as file:
                file.write((_MAGIC + _WORD.pack(_FORMAT)) * whole)
                _write_record(file, state, pieces)
                file.flush()
                os.fsync(file.fileno())
                size = file.tell()
            if whole:
                path.replace(self.path)
                sync_folder(self.path.parent)
        finally:
            self.path.with_suffix(".partial").unlink(missing_ok=True)
        self._first_size, self._size = size if whole else self._first_size, size


def _write_record(file: BinaryIO, state: State, pieces: Sequence[Samples]) -> None:
    arrays = list(map(arrays_of, pieces))
    head = msgpack.encode(_Head(state, list(map(_described, pieces, arrays))))
    check = 0
    for data in (_WORD.pack(len(head)), head, *(_bytes(array) for some in arrays for array in some.values())):
        file.write(data)
        check = zlib.crc32(data, check)
    file.write(_WORD.pack(check))


def _described(piece: Samples, arrays: dict[str, NDArray[Any]]) -> _Piece:
    values = {field.name: getattr(piece, field.name) for field in fields(piece) if field.name not in _NOT_PLAIN}
    plain = {name: value for name, value in values.items() if name not in arrays and value is not None}
    target = next(name for name, kind in _TARGETS.items() if isinstance(piece.target, kind))
    shapes = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    return _Piece(to_builtins(plain, enc_hook=np.generic.item), (target, piece.target.horizon), shapes)


def _read_record(file: BinaryIO) -> tuple[State, list[Samples]] | None:
    left = os.fstat(file.fileno()).st_size - file.tell()
    if (length := _WORD.unpack(word := file.read(4))[0]) > left:
        return None
    check, pieces = zlib.crc32(word + (data := file.read(length))), []
    head, kinds = msgpack.decode(data, type=_Head), {field.name: field.type for field in fields(Samples)}
    for piece in head.pieces:
        values = {name: convert(value, kinds[name]) for name, value in piece.plain.items() if name in kinds}
        for name, (dtype, shape) in piece.arrays.items():
            try:
                values[name] = np.empty(shape, dtype)
            except (TypeError, ValueError, MemoryError):
                return None
            file.readinto(data := _bytes(values[name]))  # type: ignore[attr-defined]
            check = zlib.crc32(data, check)
        pieces.append((values, piece.target))
    if file.read(4) != _WORD.pack(check):
        return None
    return head.state, [Samples(**values, target=_TARGETS[name](horizon)) for values, (name, horizon) in pieces]


def _bytes(array: NDArray[Any]) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
