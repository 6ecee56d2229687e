"""What a device tells the operator about its data or its work, short of an error."""

import re
import struct
from collections.abc import Iterable, Sequence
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
    AMONG_ALARMS = 14
    PASSED_OVER = 15
    TARGETS_MISSING = 16


_IN_ITS_LOG = "Its own log says more"
_WORDS = {
    Code.ROWS_LEFT_OUT: "it left out {amount}rows",
    Code.SAMPLES_LEFT_OUT: "it left out {amount}samples",
    Code.COLUMNS_LEFT_OUT: "it left out {amount}columns",
    Code.FILES_LEFT_OUT: "it left out {amount}files",
    Code.VALUES_FILLED: "it filled in {amount}missing values",
    Code.IMPOSSIBLE_VALUES: "it has {amount}impossible values",
    Code.REPEATS: "it has {amount}repeats in its data",
    Code.SUSPECT_COLUMN: "one of its columns looks wrong",
    Code.SUSPECT_LABELS: "its labels look wrong",
    Code.SUSPECT_TIME: "its times look wrong",
    Code.UNKNOWN_CLASSES: "it left out {amount}samples of classes that the model lacks",
    Code.SOURCE_FAILING: "its source of data is failing",
    Code.LITTLE_MEMORY: "it does less than the job asks, to stay within its --memory",
    Code.AMONG_ALARMS: "it does not learn from {amount}samples among its alarms",
    Code.PASSED_OVER: "{amount}samples left it before a round used them (data.keep)",
    Code.TARGETS_MISSING: "it left out {amount}samples that lack some of their targets",
}


class Note(str):
    """Its words may quote the data, and stay on the device. Its code, its column and its amount leave."""

    code: int
    amount: int
    column: str

    def __new__(cls, text: str, code: int = Code.OTHER, amount: int = 0, column: str = "") -> Self:
        note = super().__new__(cls, text)
        note.code, note.amount, note.column = code, amount, column
        return note

    def without_words(self) -> "Note":
        return Note("", self.code, self.amount, self.column)


def in_words(notes: Sequence[Note]) -> str:
    """For the operator. Only a simulated device's have words of their own."""
    said = "; ".join(dict.fromkeys(note or _words(note) for note in notes))
    return said if all(notes) else f"{said}. {_IN_ITS_LOG}"


def _words(note: Note) -> str:
    words = next((own for code, own in _WORDS.items() if code == note.code), "it has a warning")
    words = words.format(amount=f"{note.amount:,} " if note.amount else "")
    words = re.sub(r"\b1 (\w+ )?(value|row|sample|column|file|repeat)s\b", r"1 \1\2", words)
    return f'{words}, in "{note.column}"' if note.column else words


def gist(notes: Iterable[Note]) -> list[tuple[int, int]]:
    """Equal for notes that are not worth saying again: until there is another, or an amount has doubled."""
    return sorted((note.code, note.amount.bit_length()) for note in notes)


def pack_notes(notes: Iterable[Note]) -> bytes:
    """As many as fit."""
    packed = list(dict.fromkeys(map(_pack, notes)))
    shown = sum(size <= _MOST_BYTES - 50 for size in accumulate(map(len, packed)))
    more = len(packed) - shown
    return b"".join(packed[:shown] + [_pack(Note(f"and {more} more, in the device's log", amount=more))] * bool(more))


def unpack_notes(data: bytes | memoryview) -> list[Note]:
    cursor, notes = Cursor(data), []
    while cursor.remaining and len(data) - cursor.remaining < _MOST_BYTES:
        code, amount = cursor.fields("BI")
        column = printable(cursor.text())
        notes.append(Note(printable(cursor.text(), _MOST_BYTES), code, amount, column))
    return notes


def _pack(note: Note) -> bytes:
    text = note.rstrip(".").encode(errors="replace")[: _MOST_BYTES - 350].decode(errors="ignore")
    return struct.pack("<BI", note.code, min(note.amount, 2**32 - 1)) + pack_text(note.column[:60]) + pack_text(text)
