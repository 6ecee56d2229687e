"""Rows that end in a mark of their own, such as `7,walk,0.1,9.8;`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from edgefl_device.data.formats.base import Row
from edgefl_device.data.formats.delimited import Delimited
from edgefl_device.data.formats.lines import Lines
from edgefl_device.data.settings import ReaderSettings

CLOSING_MARKS = ";|#$*!~\x03"


def closing_mark(head: Sequence[str], settings: ReaderSettings) -> str:
    """One that nearly every row ends in and has nowhere else, while another character parts the cells."""
    rows = [line.rstrip() for line in head[len(head) // 2 :] if line.strip()]
    rows = rows[:-1] or rows
    for mark in CLOSING_MARKS.replace(settings.delimiter or "\n", ""):
        closed = [row for row in rows if row.endswith(mark) and row.count(mark) == 1]
        if not closed or len(closed) < 0.9 * len(rows):
            continue
        names = next((line for line in head if not re.search(r"(^|[\s,;])[-+]?\d", line)), "")
        parted = len(settings.header) > 1 or settings.delimiter or re.search(r"[,\t;|]", names.replace(mark, ""))
        if parted and not re.search(rf"{re.escape(mark)}\s*\S", names):  # else "1,5;" is a number and an empty cell
            return mark
    return ""


class ClosedRows(Delimited):
    def __init__(
        self, lines: Lines, head: Sequence[str], settings: ReaderSettings, wanted: Iterable[str], mark: str
    ) -> None:
        self._mark = mark
        super().__init__(lines, list(map(self._opened, head)), settings, wanted)

    def rows(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        return super().rows(map(self._opened, lines), first_line)

    def _opened(self, line: str) -> str:
        return line.rstrip("\r\n ").removesuffix(self._mark) + "\n"
