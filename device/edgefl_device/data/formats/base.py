"""What a format gives: records for a message, or rows under a header for a whole source."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from edgefl_device.data.sources.base import Message

TIME = "(time)"  # the column for a time that a format states, as an ISO date in UTC

Record = dict[str, str]  # cells, by the names of their columns
Row = tuple[int, list[str]]  # its first line, as an editor counts, and its cells


class NoCells(list[str]):
    """In place of a row that cannot be read. Without a reason it is no fault, but no window crosses it either."""

    def __init__(self, why: str = "") -> None:
        self.why = why


class Format(Protocol):
    """Of a topic's messages, and of a file's lines. `records.py` lists them."""

    decimal: str = "."  # its mark; empty where the data must show it
    delimiter: str = ","

    def decode(self, message: Message) -> Sequence[Record | NoCells] | None:
        """None for a message of another format. It may be given a message again."""


class Text(Protocol):
    """A source as a table. It is made from the source's head: its first lines or, if it is framed, messages."""

    path: Path
    format: str = "CSV"
    header: list[str]
    header_number: int = 1
    first_rows: list[list[str]]
    delimiter: str = ","
    decimal: str = ""
    cuts_cells: bool = True  # a last line without a line end may stop inside a cell, and still be read

    def rows(self, lines: Iterable[Any], first_line: int) -> Iterator[Row]:
        """The rows that hold anything, of lines or messages among which the header may be."""

    def expect(self, readings: Sequence[int]) -> None:
        """Those columns hold the readings."""
        return
