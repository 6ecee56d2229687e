"""CSV lines on a topic, whose columns are those of the last header that was sent."""

import csv
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from edgefl_device.data.cells import NUL, starts_as_number
from edgefl_device.data.formats.base import Decoded, Format, NoCells, Record, until_hopeless
from edgefl_device.data.formats.closed_rows import CLOSING_MARKS
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.names import name_key
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

_MOST_HEADERS = 20


class CsvLines(Format):
    """`wanted` names the columns that a header must have."""

    name = "CSV"

    def __init__(self, settings: ReaderSettings, wanted: set[str]) -> None:
        self.decimal, self._decoder = settings.decimal, decoder_of(settings.encoding)
        self.headers: deque[list[str]] = deque(maxlen=_MOST_HEADERS)  # the newest first
        self._settings, self._wanted = settings, wanted
        self._under_header = self._delimited = False

    def decode(self, message: Message) -> list[Decoded]:
        lines = text_of(message.data, self._decoder).replace("\0", NUL).replace("\r", "\n").split("\n")
        return until_hopeless(self._record(line.strip(" ")) for line in lines if line.strip())

    def _record(self, line: str) -> Record | NoCells:
        """The delimiter of the lines before comes first, since a cell may hold any other."""
        settings, fault = self._settings, ""
        known: list[Sequence[str]] = [*self.headers, *filter(None, [settings.header])]
        if (mark := line[-1]) in CLOSING_MARKS and line.count(mark) == 1 and mark != self._known_delimiter():
            line = line[:-1] if line[-2:-1].isdigit() or (mark == ";" and line[1:]) else line  # but not that of "C#"
        present = [*self._known_delimiter(), *(mark for mark in "\t;|," if mark in line)]
        for delimiter in settings.delimiter or [mark for mark in dict.fromkeys(present) if mark in line] or ",":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
                self._under_header = not any(map(starts_as_number, cells)) and self._is_header(cells)
                widths = len(cells), len(cells) - (not cells[-1])  # a delimiter may end the line
                names = next((names for names in known or [settings.features] if len(names) in widths), None)
                if not (self._under_header or names):
                    fault = fault or f"it has {len(cells)} cells, {_against(known)}"
                    continue
                self.delimiter, self._delimited = delimiter, True
                if names and not self._under_header:
                    return dict(zip(names, cells, strict=False))
                if not self.headers or self.headers[0] != cells:
                    self.headers.appendleft(cells)
                return NoCells()
        return NoCells(fault or "it has a stray quotation mark")

    def _known_delimiter(self) -> str:
        return self._settings.delimiter or self.delimiter * self._delimited

    def _is_header(self, cells: list[str]) -> bool:
        names = set(map(name_key, cells))
        if self._wanted:
            return self._wanted <= names
        above = self.headers[0] if self.headers and self._under_header else []
        return len(cells) > 1 and not (len(cells) == len(above) and names.isdisjoint(map(name_key, above)))  # units


def _against(known: list[Sequence[str]]) -> str:
    return f"but the header names {len(known[0])}" if known else "which no header names. Send one, or set data.header"
