"""One table, from its lines to a log."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.changes import report_changes
from edgefl_device.data.faults import NoSamplesError, note
from edgefl_device.data.gaps import Gaps
from edgefl_device.data.logs import Log
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables import suspicions
from edgefl_device.data.tables.json_lines import JsonLines, is_json_lines
from edgefl_device.data.tables.layout import find_layout, wanted_names
from edgefl_device.data.tables.long import channel_columns, widen
from edgefl_device.data.tables.rows import Rows
from edgefl_device.data.tables.text import Delimited, Text, clean_head
from edgefl_device.data.targets import positions_of

_ASIDES = {
    "header": "the header is repeated, and was left out {} times.",
    "new header": "another header begins here. The rows below it are matched by its names.",
    "units": "left out {} rows of units or other words under the header.",
    "summary": "left out {} rows that hold totals or other summaries.",
    "NUL bytes": "left out {} lines with NUL bytes, which a power cut can leave in a file.",
    "cut": "the last line is cut short, so it is left out.",
}


class Table:
    """Finds the header in `head`, the first lines, and then reads the lines in one batch or as they are added.

    With `live`, lines are whole, and a row may await its label. With `clock`, times are parsed even where no sample
    depends on them. `path` is only for messages.
    """

    def __init__(
        self,
        path: Path,
        head: Sequence[str],
        settings: ReaderSettings,
        *,
        labelled: bool,
        live: bool = False,
        clock: bool = False,
    ) -> None:
        self._settings, self._live = settings, live
        self._leading_nuls = bool(head) and head[0].startswith("\0")
        head = clean_head(path, head, settings.encoding)
        self.text: Text
        if is_json_lines(head):
            awaited = (settings.targets or (settings.label,)) if live else ()
            self.text = JsonLines(path, head, awaited, all_named=bool(settings.features))
        else:
            self.text = Delimited(path, head, settings, wanted_names(settings))
        label_given = bool(settings.labels) or "{label}" in settings.file_names
        layout = find_layout(self.text, settings, labelled=labelled, label_given=label_given)
        clock = clock or bool(settings.window or settings.labels or settings.time_left or settings.channel)
        self.rows = Rows(self.text, layout, settings, labelled=labelled, live=live, clock=clock)
        self.drops = self.rows.drops
        self._gaps = Gaps(settings, self.drops)
        self._columns: tuple[str, ...] = ()
        self._unfinished: tuple[Log, NDArray[np.int16]] | None = None  # of a long table: the rows of its latest time
        self._overwritten = 0

    def read(self, lines: Iterable[str], first_line: int = 1, footer: bool | None = None) -> Log:
        """The rows in those lines, among which the header may be. With `footer`, they end the file."""
        footer = not self._live if footer is None else footer
        above, lines = max(self.text.body + 1 - first_line, 0), iter(lines)
        if first_line == 1:
            lines = chain([next(lines, "").lstrip("\ufeff\0")], lines)
        log, channels = self.rows.read(self.text.rows(islice(lines, above, None), first_line + above), footer=footer)
        targets = len(self.rows.layout.targets)
        if self._settings.channel:
            log = self._widened(log, np.frombuffer(channels, dtype=np.int16))
            targets = len(self._settings.targets) * (self._settings.objective == "regression")
            targets *= not self._settings.time_left
        if targets:
            values, answers = (np.ascontiguousarray(part) for part in np.hsplit(log.values, [-targets]))
            log = replace(log, columns=log.columns[:-targets], values=values, answers=answers)
        elif self._settings.objective == "forecast":  # taken before any filling
            chosen = positions_of(self._settings.targets or log.columns, log.columns)
            log = replace(log, answers=log.values.take(chosen, axis=1))
        return self._gaps.mend(log)

    def check(self, log: Log) -> None:
        """Refuse or report what the rows so far show."""
        rows, settings, path = self.rows, self._settings, self.text.path
        rows.numbers.check_doubts(even_usual=rows.numbers.in_doubt and suspicions.may_be_thousands(log))
        if self._leading_nuls:
            note(Code.OTHER, f"{path}, row 1: passed over NUL bytes at the start of the file.")
        for kind, count in (+rows.asides).items():
            words = _ASIDES[kind].format(count)
            if count == 1:
                words = words.replace("1 rows that hold", "a row that holds").replace("1 rows", "a row")
                words = words.replace("1 lines", "a line").replace("1 times", "once")
            note(Code.ROWS_LEFT_OUT, f"{path}, row {rows.first_aside[kind]}: {words}", count)
        if self._overwritten:
            note(
                Code.ROWS_LEFT_OUT,
                f"{path}: left out {self._overwritten:,} rows, since a later one has the same time and channel.",
                self._overwritten,
            )
        self.drops.report(kept=len(log))
        self._gaps.report(log)
        if not len(log):
            raise NoSamplesError(f"{path} has no rows below its header.")
        report_changes(log)
        if not settings.features:
            suspicions.report_counters(log)
            suspicions.report_giveaways(log, settings)
        if settings.classifies:
            suspicions.report_labels(log)
        if not settings.channel:
            suspicions.report_long_format(rows, self.text.first_rows, log, settings)

    def _widened(self, log: Log, channels: NDArray[np.int16]) -> Log:
        if self._unfinished:
            log, channels = self._unfinished[0].then(log), np.concatenate([self._unfinished[1], channels])
        names = self.rows.channel_names.by_code
        if (len(log) or not self._live) and not self._columns:
            self._columns = channel_columns(names, log, self._settings, strict=not self._live)
        if self._live and len(log):
            assert log.times is not None
            latest = log.times == log.times.max()
            if len(set(channels[latest].tolist())) >= len(self._columns):
                latest[:] = False
            self._unfinished = log.take(np.flatnonzero(latest)), channels[latest]
            log, channels = log.take(np.flatnonzero(~latest)), channels[~latest]
        columns = self._columns or channel_columns(names, log, self._settings, strict=False)
        log, overwritten = widen(log, channels, names, columns, self._settings)
        self._overwritten += overwritten
        return log
