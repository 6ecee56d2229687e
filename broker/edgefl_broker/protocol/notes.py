"""What a device tells the operator about its data or its work, short of an error."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from itertools import accumulate

from typing_extensions import Self

from edgefl_broker.protocol.wire import Cursor, pack_text, printable

_MOST_BYTES = 1000


class Code(IntEnum):
    OTHER = 0
    ROWS_LEFT_OUT = 1
    SAMPLES_LEFT_OUT = 2
    COLUMNS_LEFT_OUT = 3
    FILES_LEFT_OUT = 4
    VALUES_FILLED = 5
    IMPOSSIBLE_VALUES = 6
    REPEATS = 7
    SUSPECT_COLUMN = 8
    SUSPECT_LABELS = 9
    SUSPECT_TIME = 10
    UNKNOWN_CLASSES = 11
    SOURCE_FAILING = 12
    LITTLE_MEMORY = 13


class Note(str):
    """Its words are for people. Programs go by its code, and by the amount of rows, samples or files that it counts."""

    code: int
    amount: int

    def __new__(cls, text: str, code: int = Code.OTHER, amount: int = 0) -> Self:
        note = super().__new__(cls, text)
        note.code, note.amount = code, amount
        return note


def gist(notes: Iterable[Note]) -> list[tuple[int, int]]:
    """Equal for notes that are not worth saying again: until there is another, or an amount has doubled."""
    return sorted((note.code, note.amount.bit_length()) for note in notes)


def pack_notes(notes: Iterable[Note]) -> bytes:
    """As many as fit."""
    packed = list(map(_pack, dict.fromkeys(notes)))
    shown = sum(size <= _MOST_BYTES - 50 for size in accumulate(map(len, packed)))
    more = len(packed) - shown
    return b"".join(packed[:shown] + [_pack(Note(f"and {more} more, in the device's log", amount=more))] * bool(more))


def unpack_notes(data: bytes | memoryview) -> list[Note]:
    cursor, notes = Cursor(data), []
    while cursor.remaining and len(data) - cursor.remaining < _MOST_BYTES:
        code, amount = cursor.fields("BI")
        notes.append(Note(printable(cursor.text(), _MOST_BYTES), code, amount))
    return notes


def _pack(note: Note) -> bytes:
    text = note.rstrip(".").encode(errors="replace")[: _MOST_BYTES - 100].decode(errors="ignore")
    return struct.pack("<BI", note.code, min(note.amount, 2**32 - 1)) + pack_text(text)
