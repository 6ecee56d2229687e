"""A topic's messages as the rows of a table."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings
from edgefl_device.data.faults import noting
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed, name_key
from edgefl_device.data.tables import Table
from edgefl_device.data.tables.cells import CellError, starts_as_number
from edgefl_device.data.tables.text import HEAD_LINES
from edgefl_device.live.intervals import Intervals
from edgefl_device.live.records import Headers, Record, Records
from edgefl_device.live.store import Message

_USUAL = 0.2  # of the first messages must have a key, for it to be a column


class MessageTable:
    """A bad message is counted and skipped, and no window crosses it. `labels` are the messages of a second topic."""

    def __init__(
        self, name: str, settings: ReaderSettings, *, labelled: bool, headers: Headers, labels: Sequence[str] = ()
    ) -> None:
        self.records = Records(settings, headers)
        self.intervals: Intervals | None = None
        self._path, self._settings, self._labelled, self._labels = Path(name), settings, labelled, labels
        self._answers = {"regression": settings.targets, "forecast": ()}.get(settings.objective, (settings.label,))
        self._table: Table | None = None
        self._columns: list[str] = []
        self._last_row = -1

    def skipped(self) -> tuple[int, str]:
        """How many messages were bad, and why one was."""
        count, why = self.records.skipped, self.records.first_skipped
        return (count + self._table.drops.count, why or self._table.drops.first) if self._table else (count, why)

    def read(self, messages: Sequence[Message]) -> Log | None:
        """The rows in these messages, whose numbers follow one another and become the rows' `lines`."""
        records = [self.records.of(message) for message in messages]
        with noting(aloud=False):
            self._table = self._table or self._open([record for record in records if record][:HEAD_LINES])
            lines = [self._line(message, record) for message, record in zip(messages, records, strict=True)]
            if not self._table or not len(log := self._table.read(lines, _first_line(messages))):
                return None
        assert log.lines is not None
        if not self._settings.channel:
            skips = np.diff(log.lines.astype(np.int64), prepend=self._last_row) != 1
            self._last_row = int(log.lines[-1])
            log = replace(log, breaks=log.breaks | skips)
        return log if self._table.rows.layout.time else self._with_arrivals(log, messages)

    def _open(self, records: list[Record]) -> Table | None:
        """Settle the columns by the first messages."""
        settings, wanted = self._settings, self.records.wanted
        records = [r for r in records if any(starts_as_number(r.get(key, "")) for key in wanted or r)]
        counts = Counter(key for record in records for key in record)
        if not (usual := [key for key, count in counts.items() if count >= _USUAL * len(records)]):
            return None
        names = {name_key(name): name for name in (*usual, *(settings.features if wanted else ()), *self._answers)}
        names.pop("", None)
        plain = replace(
            settings,
            time=settings.time if all(name_key(name) in names for name in settings.time_columns) else "",
            header=tuple(names.values()),
            delimiter="\t",
            missing="fill" if settings.missing == "fill" else "drop",
        )
        self._columns = list(names)
        head = [_quoted([record.get(key, "") for key in names]) for record in records]
        table = Table(self._path, head, plain, labelled=self._labelled, live=True, clock=True)
        self.records.wanted = {self._columns[index] for index in table.rows.layout.features}
        if self._labels:
            if len(self._answers) != 1:
                raise EdgeflError("--labels gives one label or target to a row, which this job cannot use.")
            first = [records[0].get(key, "") for key in self._columns]
            if table.rows.time_of:
                with suppress(CellError):  # so that the readings settle the form of a time, and not a label
                    table.rows.times.parse(table.rows.time_of(first))
            self.intervals = Intervals(self._labels, table.rows.times if table.rows.time_of else None, settings)
        return table

    def _line(self, message: Message, record: Record) -> str:
        if record and (not self._table or self.records.wanted.isdisjoint(record)):
            self.records.skip(message, f"has no reading of {listed(sorted(self.records.wanted)) or 'a sensor'}")
        elif record and self._table:
            cells, rows = [record.get(key, "") for key in self._columns], self._table.rows
            if self.intervals:
                with suppress(CellError):  # the table counts it
                    time = rows.times.parse(rows.time_of(cells)) if rows.time_of else message.time
                    answer = self._columns.index(name_key(self._answers[0]))
                    cells[answer] = self.intervals.label_at(time, cells[answer])
            return _joined(cells)
        return "\n"

    def _with_arrivals(self, log: Log, messages: Sequence[Message]) -> Log:
        """Messages come in bursts, so their times of arrival break windows only where data.max_gap says how."""
        assert log.lines is not None
        times = [messages[line - _first_line(messages)].time for line in log.lines.tolist()]
        log = replace(log, timed=True, times=np.array(times) if self._settings.max_gap else None)
        if self._labelled:
            return log
        stamps = [datetime.fromtimestamp(time, timezone.utc).isoformat(timespec="milliseconds") for time in times]
        return replace(log, stamps=np.array(stamps, dtype=np.dtypes.StringDType()))


def _first_line(messages: Sequence[Message]) -> int:
    """Lines have 32 bits, which a fast topic uses up in weeks."""
    return (messages[0].number - 1) % 2**31 + 1


def _joined(cells: Sequence[str]) -> str:
    """One line, whatever the cells hold."""
    if (text := "".join(cells)).isprintable() and '"' not in text:
        return "\t".join(cells) + "\n"
    return _quoted(cells)


def _quoted(cells: Sequence[str]) -> str:
    line = io.StringIO()
    writer = csv.writer(line, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(" ".join(cell.split()) for cell in cells)
    return line.getvalue()
