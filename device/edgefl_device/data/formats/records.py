"""Records as the rows of a table, whether they are a topic's messages or a file's lines."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.cells import UNDECODED, is_reading
from edgefl_device.data.faults import NoSamplesError, note
from edgefl_device.data.formats.base import (
    CHANNEL,
    GROUP,
    TIME,
    VALUE,
    Batch,
    Decoded,
    Format,
    NoCells,
    Offline,
    Readings,
    Record,
    Row,
    Text,
    unbatched,
)
from edgefl_device.data.formats.decoder import Decoder, Undecoded, unlike_lines
from edgefl_device.data.formats.json_lines import NO_OBJECT
from edgefl_device.data.formats.levels import Levels
from edgefl_device.data.formats.lines import DAMAGED
from edgefl_device.data.formats.readings import LongRows
from edgefl_device.data.formats.series import USUAL, Series
from edgefl_device.data.formats.shapes import Shapes
from edgefl_device.data.names import is_time_name, listed, name_key, quoted, tidy
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

_HEAD_ROWS = 1000  # from all its messages alike
_RARE_KEYS = 100  # beyond which those that few of the first records have are not worth a column
_ARRIVALS_KEPT = 10_000  # for rows that a later batch completes
_MOST_TOPICS = 10_000
_DAMAGED = DAMAGED.encode()


class Records(Text):
    """The columns are the keys of the head and any `expected` later, unless sensors report apart and it is long.

    With a `pattern`, the filter of a topic, the head and the lines are its messages. A file that is longer than its
    head may give its `whole` lines once more.
    """

    cuts_cells = False

    def __init__(
        self,
        path: Path,
        head: Sequence[Any],
        settings: ReaderSettings,
        named: Iterable[str],
        expected: Iterable[str],
        pattern: str = "",
        whole: Iterable[str] = (),
    ) -> None:
        self.path, self._settings, self._pattern = path, settings, pattern
        self.framed = bool(pattern)
        self.number, self.arrivals = 0, array("d")  # the last row's; and the time of each row up to that one
        self._wanted = set() if settings.channel else set(map(name_key, settings.features))
        self._shapes = Shapes(settings)
        self._last, self._useful, self._passed, self._first_passed = 0, set[str](), 0, ""
        self._undecoded, self._in_title = False, not pattern
        records, spaced = self._first_records(head)
        self._decoder = self._new_decoder(self.decimal)
        if any(isinstance(record, Readings) for _, record in records):
            every = list(self._every_series(whole))
            records = every + [one for one in records if not (every and isinstance(one[1], Readings))]
        self._series = series = Series(path, records, settings)
        if records[0][0].topic:  # of several topics, some hold no readings
            records = [one for one in records if series.sender(*one) in series.heard] or records
            self._useful.update(levels.topic for levels, _ in records)
        self._long = self._long_rows(records, timed=not spaced)
        if self._long:
            self.header, self.sensors = self._long.header, series.names
            self.first_rows = list(islice((row for one in records for row in self._long.of(*one)), 1000))
        else:
            self._choose_columns([self._grouped(*one) for one in records], set(map(name_key, named)), expected)
        for place, name in self._shapes.by_name.positions.items():
            words = f"{path}: the feature {quoted(place)} is read as {quoted(name)}, wherever that stands in its list."
            note(Code.SUSPECT_COLUMN, f"{words} Name it so in data.features, since other devices may differ.")
        self.plan = self._long and self.header, series.plan, self._shapes.unrolled, self._shapes.by_name.positions

    @property
    def interleaved(self) -> bool:
        """Whether groups take turns that only their topics or tags tell apart."""
        return self._series.grouped or (self._series.given_groups and bool(self._pattern or self._long))

    def fitted(self, settings: ReaderSettings) -> ReaderSettings:
        if self._long:
            time, group = self._long.time, "".join(self._long.group) or settings.group
            return replace(settings, time=time or "", group=group, channel=CHANNEL, value=VALUE, header=())
        own = {"time": TIME} if TIME in self.header else {}
        own |= {"group": GROUP} if GROUP in self.header else {}
        return replace(settings, **own)  # type: ignore[arg-type]

    def expect(self, readings: Sequence[int]) -> None:
        if not self._long:
            self._readings: set[int | None] = set(readings)
            self._wanted.update(self._keys[column] for column in readings)

    def rows(self, lines: Iterable[Any], first_line: int) -> Iterator[Row]:
        """A message of several rows numbers each, so that later rows of a file run ahead of its lines."""
        self.batches = batches = list[tuple[int, int, float]]()
        del self.arrivals[:-_ARRIVALS_KEPT]
        for message in self._messages(lines, first_line):
            if not self.framed:
                self.number = max(self.number, message.number - 1)
                if message.data.startswith(_DAMAGED):
                    yield self.number + 1, [DAMAGED]
                    continue
            else:  # lines have 32 bits, which a fast topic uses up in days
                self.number = (self.number if self._last else message.number - 1) % 2**31
                if message.number != self._last + 1 or not message.data:
                    yield 0, NoCells()
            self._last = message.number
            if not message.data or (message.retained and not self._long):
                continue
            levels, _, records = self._decoder.decode(message)
            self._in_title = self._in_title and all(record is NO_OBJECT for record in records)
            if self._in_title:
                continue
            plain = not (self._long or self._series.grouped or levels.others or levels.channel or levels.group)
            for record in records:
                if isinstance(record, Batch):
                    batches.append((self.number + 1, len(record), record.step))
                for one in record if isinstance(record, Batch) else (record,):
                    number = self.number + 1
                    if self.framed:
                        self.arrivals.append(message.time)
                    if self.framed or isinstance(one, dict):  # a file's unfinished line comes again
                        self.number = number
                    if plain:
                        yield number, self._row(number, one) if isinstance(one, dict) else one
                    else:
                        yield from zip(repeat(number), self._rows(number, levels, one))
            if message.retained:
                yield 0, NoCells()

    def report(self) -> None:
        if self._passed:
            words = f"{self.path}: left out {self._passed:,} messages of topics that have given no reading."
            asked = bool(self._settings.features) and not self._undecoded  # for other topics than those
            note(Code.ROWS_LEFT_OUT, f"{words} One is of {self._first_passed}.", self._passed, minor=asked)

    def _rows(self, number: int, levels: Levels, record: Record | NoCells) -> list[list[str]]:
        """Of a source with several senders or sensors."""
        if isinstance(record, Offline) and self._long:
            return list(self._long.offline(record.topic))
        rows: list[list[str]]
        if isinstance(record, NoCells):
            rows = [record]
        elif self._long:
            rows = list(self._long.of(levels, record))
        else:
            rows = [self._row(number, self._grouped(levels, record))]
        if rows and (levels.others or levels.channel or levels.group) and levels.topic not in self._useful:
            if isinstance(rows[0], NoCells):
                self._pass_over(levels.topic, rows[0])
                return []
            self._useful.update([levels.topic] * (len(self._useful) < _MOST_TOPICS))
        return rows

    def _pass_over(self, topic: str, fault: NoCells) -> None:
        """A wildcard takes in logs and commands too, which break no window."""
        self._passed += bool(fault.why)
        if fault.why and not self._undecoded and (isinstance(fault, Undecoded) or not self._first_passed):
            self._first_passed, self._undecoded = f"{quoted(topic)}: {fault.why}", isinstance(fault, Undecoded)

    def _first_records(self, head: Sequence[Any]) -> tuple[list[tuple[Levels, Record]], bool]:
        """Those of the head that hold a reading, and whether any is of a batch whose rows share one time."""
        decoded = list(self._decoded(head))
        self._shapes.learning = False
        if self._shapes.unrolled or self._shapes.by_name.positions:  # which its first messages may not have shown
            decoded = list(self._decoded(head))
        most = _HEAD_ROWS // max(len(decoded), 1)
        every = [
            (levels, one)
            for levels, _, some in decoded
            for place, one in enumerate(unbatched(some))
            if place < most or isinstance(one, Readings)
        ]
        records = [(levels, one) for levels, one in every if isinstance(one, dict)]
        if not (records := [one for one in records if self._has_reading(*one)] or records * (not self._pattern)):
            faults = (one.why for _, one in every if isinstance(one, NoCells) and one.why)
            raise NoSamplesError(f"{self.path}: {next(faults, 'no reading has come')}")
        kinds = Counter(
            kind for _, kind, some in decoded if kind and any(isinstance(one, dict | Batch) for one in some)
        )
        ((usual, _),) = kinds.most_common(1)
        self.format = ", ".join(dict.fromkeys(filter(None, (usual.name, self._shapes.name))))
        self.by_exception = usual.by_exception
        marks = next((kind for kind in kinds if kind.name == "CSV"), usual)
        self.decimal, self.delimiter = marks.decimal, marks.delimiter
        batches = (one for _, _, some in decoded for one in some if isinstance(one, Batch) and len(one) > 1)
        return records, any(all(one[0][n] == one[1][n] for n in filter(is_time_name, one[0])) for one in batches)

    def _decoded(self, lines: Iterable[Any]) -> Iterator[tuple[Levels, Format | None, Sequence[Decoded]]]:
        return map(self._new_decoder("").decode, (message for message in self._messages(lines, 1) if message.data))

    def _every_series(self, lines: Iterable[str]) -> Iterator[tuple[Levels, Record]]:
        """A few records of each. An export may list one series whole before it begins the next."""
        seen: Counter[object] = Counter()
        for levels, _, records in self._decoded(unlike_lines(lines)):
            for one in records:
                if isinstance(one, Readings) and len(seen) < _MOST_TOPICS:
                    seen[shape := (levels, one.kind, *one.tags.items(), *one)] += 1
                    if seen[shape] <= USUAL:
                        yield levels, one

    def _new_decoder(self, decimal: str) -> Decoder:
        return Decoder(self._settings, self._shapes, self._pattern, self._wanted, decimal)

    def _messages(self, lines: Iterable[Any], first_line: int) -> Iterable[Message]:
        if self._pattern:
            return lines
        origin = str(self.path)
        return (Message(origin, at, 0, line.encode()) for at, line in enumerate(lines, first_line) if line.strip())

    def _has_reading(self, levels: Levels, record: Record) -> bool:
        any_name = not self._wanted or isinstance(record, Readings) or levels.others or levels.channel
        return any(is_reading(cell) for name, cell in record.items() if any_name or name_key(name) in self._wanted)

    def _long_rows(self, records: list[tuple[Levels, Record]], *, timed: bool) -> LongRows | None:
        series = self._series
        apart = (series.has_machines and not series.grouped) or any(levels.channel for levels, _ in records)
        if not (any(isinstance(record, Readings) for _, record in records) or (apart and not self._settings.channel)):
            return None
        series.name_channels()
        return LongRows(series, records, self._settings, timed=timed)

    def _choose_columns(self, records: list[Record], named: set[str], expected: Iterable[str]) -> None:
        counts = Counter(name for record in records for name in record)
        rare = [name for name, count in counts.items() if 20 * count < len(records) and name_key(name) not in named]
        for name in rare[_RARE_KEYS:]:
            del counts[name]
        columns = {name_key(name): tidy(name) for name in counts}
        columns |= {name_key(name): name for name in expected if name_key(name) not in columns}
        self.header, self._keys = list(columns.values()), list(columns)
        self._position = {key: index for index, key in enumerate(columns)}
        self._column: dict[str, int | None] = {}
        self._left_out, self._readings = set[str](), set()
        self.first_rows = list(map(self._cells, records))

    def _grouped(self, levels: Levels, record: Record) -> Record:
        if not (levels.group or self._series.grouped):
            return record
        return record | {GROUP: self._series.group(self._series.sender(levels, record))}

    def _row(self, number: int, record: Record) -> list[str]:
        if isinstance(record, Readings) and record.about:
            record = dict(record.about) | record
        cells = self._cells(record)
        if self._pattern and UNDECODED in "".join(cells):
            return NoCells(f"it is not {self._settings.encoding} text")
        if "" in cells and self._readings and self._readings.isdisjoint(map(self._column.get, record)):
            return NoCells(f"it has no reading of {listed(sorted(self._wanted))}")
        if len(record) > len(cells) - cells.count("") and not self._settings.features and len(self._left_out) < 10:
            new = (name for name in record if self._column.get(name) is None and name not in self._left_out)
            for name in list(islice(new, 10)):
                words = f"the key {quoted(name)} is not in the first lines, so it is left out"
                note(Code.COLUMNS_LEFT_OUT, f"{self.path}, row {number}: {words}.", 1)
                self._left_out.add(name)
        return cells

    def _cells(self, record: Record) -> list[str]:
        cells, known = [""] * len(self._keys), self._column
        if len(known) > 10_000 + len(cells):  # keys that never repeat
            known.clear()
        for name, value in record.items():
            if name not in known:
                known[name] = self._position.get(name_key(name))
            if (column := known[name]) is not None:
                cells[column] = value
        return cells
