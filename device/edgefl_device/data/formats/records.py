"""Records as the rows of a table, whether they are a topic's messages or a file's lines."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.cells import UNDECODED, starts_as_number
from edgefl_device.data.faults import NoSamplesError, note
from edgefl_device.data.formats.base import Format, NoCells, Record, Row, Text
from edgefl_device.data.formats.csv_lines import CsvLines, Headers
from edgefl_device.data.formats.json_lines import NO_OBJECT, JsonLines
from edgefl_device.data.formats.lines import DAMAGED
from edgefl_device.data.names import listed, name_key, quoted, tidy
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

FORMATS = (JsonLines,)  # those that name their own columns, in the order in which they are tried
_USUAL = 0.2  # of the first records must have a key, for it to be a column that nobody has named


def holds_records(head: Sequence[str]) -> bool:
    """The first line may be cut, as in a log that was rotated by size."""
    first = [Message("", 0, 0, line.encode()) for line in head if line.strip()][:2]
    return any(any(kind("utf-8").decode(line) or ()) for kind in FORMATS for line in first)


class Records(Text):
    """The columns are the usual keys of the head, those `named` that it has at all, and any `expected` later.

    With `headers` the source is a topic, and a message of no other format is taken for CSV lines.
    """

    cuts_cells = False

    def __init__(
        self,
        path: Path,
        head: Sequence[Any],
        settings: ReaderSettings,
        named: Iterable[str],
        expected: Iterable[str],
        headers: Headers | None = None,
    ) -> None:
        self.path, self.decimal, self._settings, self._framed = path, "", settings, headers is not None
        self.arrivals, self.first_line = array("d"), 0  # the time of each row that was last given, from that line on
        self._wanted = set() if settings.channel else set(map(name_key, settings.features))
        self._formats: list[Format] = [kind(settings.encoding if self._framed else "utf-8") for kind in FORMATS]
        self._formats += [] if headers is None else [CsvLines(settings, headers, self._wanted)]
        decoded = [self._decode(message) for message in self._messages(head, 1)]
        records = [record for _, some in decoded for record in some if isinstance(record, dict)]
        if not (records := list(filter(self._has_reading, records)) or records * (not self._framed)):
            faults = [record.why for _, some in decoded for record in some if isinstance(record, NoCells)]
            raise NoSamplesError(f"{path}: {next(filter(None, faults), 'no reading has come')}")
        kind = max((kind for kind, some in decoded if any(some)), key=self._formats.index)
        self.decimal, self.delimiter = kind.decimal, kind.delimiter
        spelt = {name_key(name): tidy(name) for name in {name: None for record in records for name in record}}
        counts, named = Counter(name_key(name) for record in records for name in record), set(map(name_key, named))
        least = 1 if settings.missing == "fill" else _USUAL * len(records)
        columns = {key: name for key, name in spelt.items() if counts[key] >= least or key in named}
        columns |= {name_key(name): name for name in expected if name_key(name) not in columns}
        self.header, self._keys = list(columns.values()), list(columns)
        self._column: dict[str, int | None] = {}
        self._left_out, self._last, self._readings = set[str](), 0, set[int | None]()
        self.first_rows = list(map(self._cells, records))

    def expect(self, readings: Sequence[int]) -> None:
        self._readings = set(readings)
        self._wanted.update(self._keys[column] for column in readings)

    def rows(self, lines: Iterable[Any], first_line: int) -> Iterator[Row]:
        if not self._framed:
            for message in self._messages(lines, first_line):
                yield from ((message.number, self._row(message.number, one)) for one in self._decode(message)[1])
            return
        self.first_line, self.arrivals = self.first_line + len(self.arrivals), array("d")
        for message in lines:
            if not self.arrivals:  # lines have 32 bits, which a fast topic uses up in weeks
                self.first_line = ((self.first_line or message.number) - 1) % 2**31 + 1
            if message.number != self._last + 1 or not message.data:
                yield 0, NoCells()
            self._last = message.number
            for record in self._decode(message)[1]:
                self.arrivals.append(message.time)
                yield (number := self.first_line + len(self.arrivals) - 1), self._row(number, record)

    def _messages(self, lines: Iterable[Any], first_line: int) -> Iterable[Message]:
        if self._framed:
            return lines
        origin = str(self.path)
        return (Message(origin, at, 0, line.encode()) for at, line in enumerate(lines, first_line) if line.strip())

    def _decode(self, message: Message) -> tuple[Format, Sequence[Record | list[str]]]:
        for kind in self._formats:
            if (records := kind.decode(message)) is not None:
                if self.decimal == "," and kind.decimal == ".":
                    return kind, [_with_commas(one) if isinstance(one, dict) else one for one in records]
                return kind, records
        return kind, [[DAMAGED] if message.data.startswith(DAMAGED.encode()) else NO_OBJECT]

    def _has_reading(self, record: Record) -> bool:
        cells = (cell for name, cell in record.items() if not self._wanted or name_key(name) in self._wanted)
        return any(map(starts_as_number, cells))

    def _row(self, number: int, record: Record | list[str]) -> list[str]:
        if not isinstance(record, dict):
            return record
        cells = self._cells(record)
        if self._framed and UNDECODED in "".join(cells):
            return NoCells(f"it is not {self._settings.encoding} text")
        if "" in cells and self._readings and self._readings.isdisjoint(map(self._column.get, record)):
            return NoCells(f"it has no reading of {listed(sorted(self._wanted))}")
        if len(record) > len(cells) - cells.count("") and not self._settings.features and len(self._left_out) < 10:
            for name in [name for name in record if self._column[name] is None and name not in self._left_out]:
                words = f"the key {quoted(name)} is rare or absent in the first lines, so it is left out"
                note(Code.COLUMNS_LEFT_OUT, f"{self.path}, row {number}: {words}.", 1)
                self._left_out.add(name)
        return cells

    def _cells(self, record: Record) -> list[str]:
        cells, known = [""] * len(self._keys), self._column
        if len(known) > 10_000 + len(cells):  # keys that never repeat
            known.clear()
        for name, value in record.items():
            if name not in known:
                known[name] = self._keys.index(key) if (key := name_key(name)) in self._keys else None
            if (column := known[name]) is not None:
                cells[column] = value
        return cells


def _with_commas(record: Record) -> Record:
    numbers = (name for name, cell in record.items() if cell.lstrip("-").partition(".")[0].isdecimal())
    return record | {name: record[name].replace(".", ",") for name in numbers}
