"""A CSV or TSV file, as people really save it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from statistics import median_low
from typing import Any

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.cells import starts_as_number
from edgefl_device.data.formats.base import NoCells, Row, Text
from edgefl_device.data.formats.lines import Lines
from edgefl_device.data.names import listed, name_key, tidy
from edgefl_device.data.settings import ReaderSettings

ROW_NAMES = "(row names)"

_DELIMITERS = ",;\t|"
_COUNTER_NAME = re.compile(r"(id|i|n|no|nr|index|row|record|sample|step|cycle|t|time.*)\.?")


class Delimited(Text):
    def __init__(self, lines: Lines, head: Sequence[str], settings: ReaderSettings, wanted: Iterable[str]) -> None:
        self.path, self.decimal, self._lines = lines.path, settings.decimal, lines
        delimiters = settings.delimiter or _DELIMITERS
        if settings.header:
            self._body, self.delimiter = _find_first_row(self.path, head, settings.header, settings.delimiter)
        else:
            self._body, self.delimiter = _find_header(head, set(map(name_key, wanted)), delimiters)
        head = [head[self._body].removeprefix("# "), *head[self._body + 1 :]]  # as numpy.savetxt writes a header
        self._dialect = _find_dialect(head, self.delimiter)
        self.header_number, self.header, above = self._body + 1, list(map(tidy, settings.header)), 0
        if not settings.header:
            reader = csv.reader(head, strict=True, **self._dialect)
            try:
                self.header, above = list(map(tidy, next(reader))), reader.line_num
            except csv.Error as error:
                raise self._misquoted(self.header_number, error) from error
        self._body += above
        self.first_rows = []
        with suppress(csv.Error):  # the full pass reports it
            self.first_rows.extend(row for row in csv.reader(head[above:], **self._dialect) if "".join(row).strip())
        if not settings.header:
            self._name_row_names(head[above:])

    def rows(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        above = max(self._body + 1 - first_line, 0)
        source, first_line = islice(lines, above, None), first_line + above
        reader = csv.reader(source, strict=True, **self._dialect)
        number = first_line
        try:
            for cells in reader:
                if (cells and cells[0].strip()) or any(map(str.strip, cells)):
                    yield number, cells
                number = first_line + reader.line_num
        except csv.Error as error:
            is_last = first_line + reader.line_num <= number + 1 and next(source, None) is None
            if not (is_last and self._lines.unfinished):
                raise self._misquoted(number, error) from error
            yield number, NoCells("it ends inside quotation marks")

    def _name_row_names(self, lines: Sequence[str]) -> None:
        """R writes a name before each row, and none for that column."""
        rows, width = self.first_rows[:-1] or self.first_rows, len(self.header) + 1
        if not rows or not self.header[-1] or any(len(row) != width for row in rows):
            return
        if not any(row[-1].strip() for row in rows):
            return
        names = [row[0].strip() for row in rows]
        numbered = names == [str(number + 1) for number in range(len(names))]
        quotes = lines[0].startswith('"') and lines[0].count('"') < 2 * width
        words = len(set(names)) == len(names) > 1 and not any(map(starts_as_number, names))
        if not (quotes or words or (numbered and not _COUNTER_NAME.fullmatch(name_key(self.header[0])))):
            raise EdgeflError(
                f"{self.path}, row {self.header_number}: the header names {width - 1} columns, but the rows have "
                f"{width} cells. Add the missing name to it, or give all the names in data.header."
            )
        self.header.insert(0, ROW_NAMES)

    def _misquoted(self, number: int, error: csv.Error) -> EdgeflError:
        return EdgeflError(f"{self.path}, row {number}: {error}. Look there for a stray or unclosed quotation mark.")


def _find_first_row(path: Path, head: Sequence[str], header: Sequence[str], delimiter: str) -> tuple[int, str]:
    """For a file without a header: the first line with a cell for each name, and the delimiter that gives that."""
    counts: dict[str, list[int]] = {}
    for between in delimiter or _DELIMITERS + " ":
        cells = (next(csv.reader([line.strip()], delimiter=between, skipinitialspace=True), []) for line in head)
        counts[between] = [len(row) - (len(row) > len(header) and not row[-1]) for row in cells]
    best = max(counts, key=lambda between: counts[between].count(len(header)))
    if len(header) not in counts[best]:
        found = max(max(widths) for widths in counts.values())
        raise EdgeflError(f"{path} has {found} columns, but data.header names {len(header)}: {listed(header)}.")
    numeric = (number for number, line in enumerate(head) if re.match(r'[\s"]*[-+.]?\d', line))
    return min(counts[best].index(len(header)), next(numeric, len(head))), best


def _find_header(head: Sequence[str], wanted: set[str], delimiters: str) -> tuple[int, str]:
    """The first line that names the most wanted columns, and the delimiter with which it does.

    Between lines that name equally many, one as wide as the rows wins, and then the one with more names. So neither
    "Label,pump 7" in a preamble does, nor a logger's long first line.
    """
    scores: dict[tuple[int, str], tuple[int, bool, int]] = {}
    for delimiter in delimiters:
        width = median_low(line.count(delimiter) for line in head[len(head) // 2 :])
        for number, line in enumerate(head):
            if line.strip() and (delimiter in line or delimiter == delimiters[0]):
                cells = {name_key(cell.strip("#\"' \t\r\n")) for cell in line.split(delimiter)} - {""}
                names = sum(not starts_as_number(cell) for cell in cells)
                fits = width > 0 and abs(line.count(delimiter) - width) <= 1 and 2 * names > len(cells)
                scores[number, delimiter] = len(cells & wanted), fits, names
    most = max(score[0] for score in scores.values())
    # A header that comes again further down, with more columns, does not make the rows above it a preamble.
    rows = (number for number, line in enumerate(head) if starts_as_number(line.lstrip('"')) and number)
    named = min(number for (number, _), score in scores.items() if score[0] == most)
    end = next((number for number in rows if number > named), len(head)) if most else len(head)
    return max((found for found in sorted(scores, key=itemgetter(0)) if found[0] < end), key=scores.__getitem__)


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
