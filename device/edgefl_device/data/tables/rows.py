"""Rows of text gathered into compact columns of numbers."""

import logging
import math
import re
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TypeVar

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import UNLABELLED
from edgefl_device.data.faults import Drops
from edgefl_device.data.names import name_key, quoted
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.cells import ENCODING_CURE, MOST_NAMES, CellError, Names, Numbers, Times
from edgefl_device.data.tables.layout import Layout
from edgefl_device.data.tables.text import TableText

log = logging.getLogger("edgefl")

T = TypeVar("T")


class _RowError(Exception):
    def __init__(self, fault: str, cure: str, column: int | None = None) -> None:
        super().__init__(fault)
        self.cure, self.column = cure, column


class Rows:
    """Every sound row of a table. The arrays grow in place, and NumPy can use them without a copy."""

    def __init__(self, text: TableText, layout: Layout, settings: ReaderSettings, *, labelled: bool) -> None:
        self.values = array("f")
        self.labels, self.label_names = array("h"), Names(required=labelled)
        self.groups, self.group_names = array("h"), Names(required=True)
        self.steps = array("f")  # for windows: the time since the group's last row; NaN after a break
        self._text, self._layout, self._settings = text, layout, settings
        self._numbers = Numbers(settings.decimal, text.delimiter)
        self._times = Times(settings.time_format, Numbers(settings.decimal, text.delimiter))
        self._last_times: dict[int, float] = {}
        self._unnamed = [index for index in range(layout.width) if not text.header[index] and not settings.features]
        self._drops = Drops(text.path, settings, "row")
        self._repeated_headers: list[int] = []
        first = layout.features[0]
        self._pick: Callable[[list[str]], Sequence[str]] = (
            itemgetter(*layout.features) if len(layout.features) > 1 else itemgetter(slice(first, first + 1))
        )
        self._read()

    def _read(self) -> None:
        recent: deque[list[str]] = deque(maxlen=100)
        for number, cells in self._text:
            try:
                self._add(number, cells)
            except _RowError as error:
                self._pass_over(number, cells, error)
            recent.append(cells)
        if self._text.last_row:
            self._add_last(*self._text.last_row, recent)
        self._numbers.check_doubts()
        self._drops.report(kept=len(self.labels))
        if repeats := self._repeated_headers:
            log.warning("%s: the header is repeated, and was left out %d times.", self._place(repeats[0]), len(repeats))

    def _add(self, number: int, cells: list[str]) -> None:
        layout = self._layout
        if len(cells) != layout.width and (len(cells) < layout.width or any(map(str.strip, cells[layout.width :]))):
            fault = f"{self._place(number)}: it has {len(cells)} cells, but the header names {layout.width}"
            raise _RowError(fault, "Fix the row")
        values = self._numbers.plain(self._pick(cells)) or [self._number(number, cells, i) for i in layout.features]
        label, group = UNLABELLED, 0
        if layout.label is not None:
            label = self._cell(self.label_names.__getitem__, number, cells, layout.label)
        if layout.group is not None:
            group = self._cell(self.group_names.__getitem__, number, cells, layout.group)
        if self._settings.window:
            now = 0.0 if layout.time is None else self._cell(self._times.parse, number, cells, layout.time)
            self.steps.append(now - self._last_times.get(group, math.nan))
            self._last_times[group] = now
        if layout.group is not None:
            self.groups.append(group)
        self.labels.append(label)
        self.values.fromlist(values)
        if self._unnamed and (filled := [index for index in self._unnamed if cells[index].strip()]):
            log.warning("%s: column %d has no name, so it is left out.", self._text.path, filled[0] + 1)
            self._unnamed.remove(filled[0])

    def _number(self, number: int, cells: list[str], column: int) -> float:
        try:
            return self._cell(
                lambda cell: self._numbers.parse(cell, self._place(number, column)), number, cells, column
            )
        except _RowError as error:
            if not self.labels and not self._settings.features:
                error.cure = "If this column is no feature, name it in data.ignore or data.time. Otherwise fix the cell"
            raise

    def _cell(self, parse: Callable[[str], T], number: int, cells: list[str], column: int) -> T:
        try:
            return parse(cells[column])
        except CellError as error:
            raise _RowError(f"{self._place(number, column)} {error}", error.cure, column) from None
        except UnicodeError:
            fault = f"is not {self._settings.encoding} text. {ENCODING_CURE}"
        except OverflowError:
            fault = f"has over {MOST_NAMES:,} different names. Is it the right column for data.label or data.group?"
        raise EdgeflError(f"{self._place(number, column)} {fault}")

    def _pass_over(self, number: int, cells: list[str], error: _RowError) -> None:
        self._last_times.clear()
        if [name_key(cell.removeprefix("# ")) for cell in cells] == [name_key(name) for name in self._text.header]:
            self._repeated_headers.append(number)  # a logger that restarted
        else:
            self._drops.add(str(error), error.cure)

    def _add_last(self, number: int, cells: list[str], recent: Sequence[list[str]]) -> None:
        """Add the last row, unless a power failure cut it short."""
        mid_line = self._text.ends_mid_line and len(cells) == self._layout.width
        cut = len(cells) < self._layout.width and (bool(self.labels) or self._text.ends_mid_line)
        if not cut and not (cut := mid_line and self._looks_cut(cells[-1], [row[-1] for row in recent])):
            try:
                self._add(number, cells)
            except _RowError as error:
                if not (cut := mid_line and error.column == len(cells) - 1):
                    self._pass_over(number, cells, error)
        if cut:
            log.warning("%s: the last line is cut short, so it is left out.", self._place(number))

    def _looks_cut(self, cell: str, above: list[str]) -> bool:
        """Whether a last cell that can be read is still only the start of what was meant."""
        column = self._layout.width - 1
        if column in (self._layout.label, self._layout.group):
            return bool(cell.strip()) and (
                self.label_names if column == self._layout.label else self.group_names
            ).looks_cut(cell)
        decimals = [_decimals(other) for other in above]
        # Only a fixed format writes trailing zeros, and only then does a shorter number prove anything.
        fixed = len(set(map(len, decimals))) == 1 and any(digits[1:].endswith("0") for digits in decimals)
        return column in self._layout.features and fixed and len(_decimals(cell)) < len(decimals[0])

    def _place(self, number: int, column: int | None = None) -> str:
        place = f"{self._text.path}, row {number}"
        return place if column is None else f"{place}: {quoted(self._text.header[column])}"


def _decimals(cell: str) -> str:
    return "".join(re.split("[.,]", cell.strip())[1:])
