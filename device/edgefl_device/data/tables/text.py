"""A table file as a header and a stream of rows."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import clevercsv

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.names import name_key, tidy
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.cells import ENCODING_CURE, starts_as_number

HEAD_LINES = 200
_LONGEST_LINE = 1_000_000
_DIALECT_SAMPLE = 4_000  # characters; detection is slow, and more of a log tells it nothing new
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
        self._skipped, delimiters = _find_header(head, wanted, settings.delimiter or _DELIMITERS)
        head = head[self._skipped :]
        head[0] = head[0].removeprefix("# ")  # as numpy.savetxt writes a header
        dialect = _find_dialect(head, delimiters)
        self.delimiter: str = dialect["delimiter"]
        self._reader = csv.reader(self._remembered(chain(head, file)), skipinitialspace=True, strict=True, **dialect)
        self.header_number = self._skipped + 1
        try:
            self.header = [tidy(cell) for cell in next(self._reader)]
        except csv.Error as error:
            raise self._misquoted(self.header_number, error) from error
        self.first_rows: list[list[str]] = []
        with suppress(csv.Error):  # the full pass reports it
            self.first_rows.extend(csv.reader(head[self._reader.line_num :], skipinitialspace=True, **dialect))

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


def _find_header(head: list[str], wanted: set[str], delimiters: str) -> tuple[int, list[str]]:
    """The first line that names the most wanted columns, and the delimiters with which it does.

    Between lines that name equally many, the one with more names wins, so "Label,pump 7" in a preamble does not.
    """
    scores: dict[tuple[int, str], tuple[int, int]] = {}
    for number, line in enumerate(head):
        for delimiter in delimiters:
            if delimiter in line or delimiter == delimiters[0]:
                cells = {name_key(cell.strip("#\"' \t\r\n")) for cell in line.split(delimiter)} - {""}
                scores[number, delimiter] = len(cells & wanted), sum(not starts_as_number(cell) for cell in cells)
    best = max(scores.values())
    header = next(number for (number, _), score in scores.items() if score == best and head[number].strip())
    return header, [delimiter for delimiter in delimiters if scores.get((header, delimiter)) == best]


def _find_dialect(lines: list[str], delimiters: list[str]) -> dict[str, Any]:
    text = "".join(lines)[:_DIALECT_SAMPLE].replace("\0", "")
    found = clevercsv.Detector().detect(text[: text.rfind("\n") + 1] or text, delimiters=delimiters)
    if found is None or found.delimiter not in delimiters:
        return {"delimiter": delimiters[0]}
    # clevercsv takes almost any punctuation for a quote or an escape, and a sample without quotes says nothing of
    # the rows below it.
    quote = "'" if found.quotechar == "'" and '"' not in text else '"'
    return {"delimiter": found.delimiter, "quotechar": quote, "escapechar": "\\" if found.escapechar == "\\" else None}
