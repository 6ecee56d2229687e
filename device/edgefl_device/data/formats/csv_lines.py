"""CSV lines on a topic, whose columns are those of the last header that was sent."""

import csv
from collections.abc import Sequence

from edgefl_device.data.cells import NUL, starts_as_number
from edgefl_device.data.formats.base import Decoded, Format, NoCells, Record, until_hopeless
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.names import name_key
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

Headers = dict[int, list[str]]  # by the number of the message that held each
_MOST_HEADERS = 20


class CsvLines(Format):
    """It adds to `headers`, which may outlast the messages. `wanted` names the columns that a header must have."""

    name = "CSV"

    def __init__(self, settings: ReaderSettings, headers: Headers, wanted: set[str]) -> None:
        self.decimal, self._decoder = settings.decimal, decoder_of(settings.encoding)
        self._settings, self._headers, self._wanted = settings, headers, wanted
        self._under_header = False

    @property
    def has_header(self) -> bool:
        return bool(self._headers)

    def decode(self, message: Message) -> list[Decoded]:
        earlier = [names for number, names in sorted(self._headers.items()) if number < message.number]
        lines = text_of(message.data, self._decoder).replace("\0", NUL).replace("\r", "\n").split("\n")
        return until_hopeless(self._record(line.strip(" "), message.number, earlier) for line in lines if line.strip())

    def _record(self, line: str, number: int, earlier: list[list[str]]) -> Record | NoCells:
        settings = self._settings
        delimiter = settings.delimiter or next((mark for mark in "\t;|" if mark in line), ",")
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            return NoCells("it has a stray quotation mark")
        self._under_header = not any(map(starts_as_number, cells)) and self._is_header(cells, earlier)
        if self._under_header:
            if [cells] != earlier[-1:]:
                earlier.append(cells)
                self._headers[number] = cells
            for old in sorted(self._headers)[:-_MOST_HEADERS]:
                del self._headers[old]
            return NoCells()
        known: list[Sequence[str]] = [*reversed(earlier), *filter(None, [settings.header])]
        for names in known or [settings.features]:
            if len(names) == len(cells):
                self.delimiter = delimiter
                return dict(zip(names, cells, strict=True))
        fault = (
            f"but the header names {len(known[0])}" if known else "which no header names. Send one, or set data.header"
        )
        return NoCells(f"it has {len(cells)} cells, {fault}")

    def _is_header(self, cells: list[str], earlier: list[list[str]]) -> bool:
        names = set(map(name_key, cells))
        if self._wanted:
            return self._wanted <= names
        above = earlier[-1] if earlier and self._under_header else []
        return len(cells) > 1 and not (len(cells) == len(above) and names.isdisjoint(map(name_key, above)))  # units
