"""A table file as a header and a stream of rows."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.names import name_key, tidy
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.cells import ENCODING_CURE, starts_as_number

HEAD_LINES = 200
_LONGEST_LINE = 1_000_000
_DELIMITERS = ",;\t|"


class Row(NamedTuple):
    number: int  # its first line, as an editor counts
    cells: list[str]


class TableText:
    """Iterate for the rows that hold anything, but for the last, which is then in `last_row`."""

    def __init__(self, path: Path, file: TextIO, settings: ReaderSettings) -> None:
        self.path = path
        self.last_row: Row | None = None
        self._last_line = ""
        head = _read_head(path, file)
        wanted = {name_key(name) for name in (settings.label, *settings.features)}
        self._skipped, self.delimiter = _find_header(head, wanted, settings.delimiter or _DELIMITERS)
        head = head[self._skipped :]
        head[0] = head[0].removeprefix("# ")  # as numpy.savetxt writes a header
        dialect = _find_dialect(head, self.delimiter)
        self._reader = csv.reader(self._remembered(chain(head, file)), strict=True, **dialect)
        self.header_number = self._skipped + 1
        try:
            self.header = [tidy(cell) for cell in next(self._reader)]
        except csv.Error as error:
            raise self._misquoted(self.header_number, error) from error
        self.first_rows: list[list[str]] = []
        with suppress(csv.Error):  # the full pass reports it
            self.first_rows.extend(csv.reader(head[self._reader.line_num :], **dialect))

    @property
    def ends_mid_line(self) -> bool:
        return bool(self._last_line.strip()) and not self._last_line.endswith(("\n", "\r"))

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        reader, skipped = self._reader, self._skipped
        held: tuple[int, list[str]] | None = None
        number = skipped + reader.line_num + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    if held:
                        yield held
                    held = number, cells
                number = skipped + reader.line_num + 1
        except csv.Error as error:
            if skipped + reader.line_num > number or not self.ends_mid_line:
                raise self._misquoted(number, error) from error
            if held:
                yield held
            held = number, []  # the file ends inside a quoted cell
        self.last_row = Row(*held) if held else None

    def _remembered(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._last_line = line
            yield line

    def _misquoted(self, number: int, error: csv.Error) -> EdgeflError:
        return EdgeflError(f"{self.path}, row {number}: {error}. Look there for a stray or unclosed quotation mark.")


def _read_head(path: Path, file: TextIO) -> list[str]:
    head, size = [], 0
    for line in islice(iter(lambda: file.readline(_LONGEST_LINE), ""), HEAD_LINES):
        if len(line) == _LONGEST_LINE:
            raise EdgeflError(f"{path} is no table: it has a line of over {_LONGEST_LINE:,} characters.")
        head.append(line.lstrip("\ufeff"))
        if (size := size + len(line)) > _LONGEST_LINE:
            break
    if not any(line.strip("\0 \t\r\n") for line in head):
        raise NoSamplesError(f"{path} is empty.")
    if "\0" in head[0]:
        raise EdgeflError(f"{path} is not {file.encoding} text. {ENCODING_CURE}")
    return head


def _find_header(head: list[str], wanted: set[str], delimiters: str) -> tuple[int, str]:
    """The first line that names the most wanted columns, and the delimiter with which it does.

    Between lines that name equally many, the one with more names wins, so "Label,pump 7" in a preamble does not.
    """
    scores: dict[tuple[int, str], tuple[int, int]] = {}
    for number, line in enumerate(head):
        for delimiter in delimiters:
            if delimiter in line or delimiter == delimiters[0]:
                cells = {name_key(cell.strip("#\"' \t\r\n")) for cell in line.split(delimiter)} - {""}
                scores[number, delimiter] = len(cells & wanted), sum(not starts_as_number(cell) for cell in cells)
    return max((found for found in scores if head[found[0]].strip()), key=scores.__getitem__)


def _find_dialect(lines: list[str], delimiter: str) -> dict[str, Any]:
    """Standard CSV, unless cells stand in single quotes or the rows line up only with backslash escapes."""
    text, edge = "".join(lines), f"[{re.escape(delimiter)}\r\n]"
    single = '"' not in text and re.search(f"(^|{edge}) *'[^']*'({edge}|$)", text)
    plain = {"delimiter": delimiter, "quotechar": "'" if single else '"', "skipinitialspace": True}
    return max(plain, plain | {"escapechar": "\\"}, key=lambda dialect: _whole_rows(lines, dialect))


def _whole_rows(lines: list[str], dialect: dict[str, Any]) -> int:
    """How many rows have as many cells as the first."""
    widths: list[int] = []
    with suppress(csv.Error):
        widths.extend(map(len, csv.reader(lines, strict=True, **dialect)))
    return widths.count(widths[0]) if widths else 0
