"""A table in a file that is being written."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.data.faults import NoSamplesError, noting
from edgefl_device.data.file_names import named_log
from edgefl_device.data.logs import Log
from edgefl_device.data.tables import Table
from edgefl_device.data.tables.cells import ENCODING_CURE
from edgefl_device.data.tables.text import HEAD_LINES
from edgefl_device.live.cutter import Cutter
from edgefl_device.live.tail import Tail


class RewrittenError(Exception):
    """What was read before no longer holds, so everything must be read again."""


class TableFile:
    """`header` names the columns if the file does not, as after a rotation that the logger knows nothing of."""

    def __init__(self, path: Path, settings: ReaderSettings, *, labelled: bool, header: tuple[str, ...] = ()) -> None:
        self.tail = Tail(path, settings.encoding)
        self.table: Table | None = None
        self.cutter = Cutter(settings, labelled=labelled)
        self.took_unfinished = False  # its last row had no line end, and may yet turn out longer
        self.first_row, self.last_line = b"", 0  # the first row's values and time, by which the table is known
        self.last_time: float | None = None
        self._settings, self._labelled, self._header = settings, labelled, header
        self._dropped_at_first = 0
        self._head: list[str] = []

    @property
    def header(self) -> tuple[str, ...]:
        return tuple(self.table.text.header) if self.table else self._header

    @property
    def dropped_since(self) -> int:
        """The bad rows among those that were added."""
        return self.table.drops.count - self._dropped_at_first if self.table else 0

    def read_first(self, *, at_rest: bool) -> Log:
        """All the rows so far. In a file `at_rest`, the last may lack its line end."""
        settings, tail = self._settings, Tail(self.tail.path, self._settings.encoding)
        self.tail = tail
        if not settings.keep:
            settings.check_size(tail.path, tail.stamp.size)
        lines = self._lines(at_rest)
        head = self._head = list(islice(lines, HEAD_LINES))
        table, lines, first_line = self._open(head), chain(head, lines), 1
        if settings.keep and self._labelled and not settings.channel and not settings.whole_files:
            newest = deque(enumerate(lines, 1), maxlen=settings.keep + HEAD_LINES)
            lines, first_line = (line for _, line in newest), newest[0][0]
        table.check(log := table.read(lines, first_line, footer=True))
        assert log.lines is not None
        self.table, self._dropped_at_first = table, table.drops.count
        self.took_unfinished = bool(tail.unfinished) and log.lines[-1] == tail.next_line
        return self._noted(log)

    def read_on(self) -> Log | None:
        """The rows that were added."""
        with noting(aloud=False):
            if self.table is None:
                try:
                    return self.read_first(at_rest=False)
                except NoSamplesError as error:
                    self.cutter.why_none = str(error)
                    return None
            first_line, lines = self.tail.next_line, self._lines(at_rest=False)
            if early := list(islice(lines, max(0, HEAD_LINES + 1 - first_line))):
                self._head[first_line - 1 :] = early
                if self._open(self._head).rows.columns != self.table.rows.columns:
                    raise RewrittenError  # its first few rows gave a false idea of the columns
            log = self.table.read(chain(early, lines), first_line)
            self.table.rows.numbers.check_doubts()
        return self._noted(log) if len(log) else None

    def cut(self, log: Log) -> Samples | None:
        log = replace(log, path=self.tail.path)
        with noting(aloud=False):
            return self.cutter.add(named_log(log, None, self._settings, labelled=self._labelled))

    def _noted(self, log: Log) -> Log:
        assert log.lines is not None
        clock = log.times if log.stamps is None else log.stamps
        self.first_row = self.first_row or log.values[0].tobytes() + (b"" if clock is None else str(clock[0]).encode())
        self.last_line, self.last_time = int(log.lines[-1]), None if log.times is None else float(log.times[-1])
        return log

    def _open(self, head: list[str]) -> Table:
        try:
            return Table(self.tail.path, head, self._settings, labelled=self._labelled, live=True)
        except EdgeflError as error:
            if not self._header or isinstance(error, NoSamplesError):
                raise
        settings = replace(self._settings, header=self._header)
        return Table(self.tail.path, head, settings, labelled=self._labelled, live=True)

    def _lines(self, at_rest: bool) -> Iterator[str]:
        try:
            yield from self.tail.lines()
        except UnicodeError as error:
            raise EdgeflError(f"{self.tail.path} is not {self._settings.encoding} text. {ENCODING_CURE}") from error
        # A header that is half written would be refused for the columns that it lacks.
        if at_rest and self.tail.unfinished and (self.tail.next_line > 1 or self._settings.header):
            yield self.tail.unfinished
