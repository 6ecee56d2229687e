"""One message as named cells. It is a JSON object keyed by column names, or a CSV line."""

import csv
from functools import lru_cache

from edgefl_device.data import ReaderSettings
from edgefl_device.data.names import name_key, quoted
from edgefl_device.data.tables.cells import UNDECODED, starts_as_number
from edgefl_device.data.tables.json_lines import record_of
from edgefl_device.live.store import Message

Record = dict[str, str]  # cells, by the keys of their columns' names
Headers = dict[int, list[str]]  # the messages that named the columns of CSV lines, by number

_MOST_HEADERS = 20
_key = lru_cache(4096)(name_key)


class Records:
    """Counts the messages that give no record. `wanted` names the columns that a header must have."""

    def __init__(self, settings: ReaderSettings, headers: Headers) -> None:
        self.headers = headers
        self.wanted = set() if settings.channel else set(map(name_key, settings.features))
        self.skipped, self.first_skipped = 0, ""
        self._settings = settings

    def of(self, message: Message) -> Record:
        """Empty for a header, a bad message, or the mark of a gap."""
        if not (text := message.text.decode(self._settings.encoding, "replace").lstrip("\ufeff \t")):
            return {}
        if UNDECODED in text:
            return self.skip(message, f"is not {self._settings.encoding} text")
        if not text.startswith(("{", "[")):
            return self._from_csv(message, text)
        record = {_key(name): cell for name, cell in record_of(text).items()}
        if self._settings.decimal == ",":
            record |= {key: cell.replace(".", ",") for key, cell in record.items() if _is_decimal(cell)}
        return record or self.skip(message, "is no JSON object")

    def skip(self, message: Message, why: str) -> Record:
        self.skipped += 1
        self.first_skipped = self.first_skipped or f"{quoted(message.text[:60].decode(errors='replace'))} {why}"
        return {}

    def _from_csv(self, message: Message, text: str) -> Record:
        settings = self._settings
        delimiter = settings.delimiter or next((mark for mark in "\t;|" if mark in text), ",")
        try:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            return self.skip(message, "has a stray quotation mark")
        earlier = [names for number, names in self.headers.items() if number <= message.number]
        if not any(map(starts_as_number, cells)):
            names = list(map(_key, cells))
            if not self.wanted.issubset(names) or (not self.wanted and len(names) < 2):
                return self.skip(message, "holds no number")
            if [names] != earlier[-1:]:
                self.headers = dict(sorted((self.headers | {message.number: names}).items())[-_MOST_HEADERS:])
            return {}
        known = [*reversed(earlier), *filter(None, [settings.header])] or [settings.features]
        for given in known:
            if len(given) == len(cells):
                return dict(zip(map(_key, given), cells, strict=True))
        return self.skip(message, f"has {len(cells)} cells, which no header names. Send one first, or set data.header")


def _is_decimal(cell: str) -> bool:
    return cell.lstrip("-").partition(".")[0].isdecimal()
