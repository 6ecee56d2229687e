"""A source's first lines, which settle its format and its columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.formats.annotated_csv import is_annotated
from edgefl_device.data.formats.base import Text
from edgefl_device.data.formats.closed_rows import ClosedRows, closing_mark
from edgefl_device.data.formats.delimited import Delimited
from edgefl_device.data.formats.json_lines import parsed_line
from edgefl_device.data.formats.line_protocol import REMARKS, is_point
from edgefl_device.data.formats.lines import LONGEST_LINE, Lines
from edgefl_device.data.formats.records import Records
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

HEAD_LINES = 200
Line = TypeVar("Line", str, Message)


def fill_head(head: list[Line], lines: Iterator[Line]) -> bool:
    """Move lines to those that settle the header and the columns. Returns whether they are enough."""
    size = sum(map(_size, head))
    while len(head) < HEAD_LINES and size <= LONGEST_LINE:
        if (line := next(lines, None)) is None:
            return False
        head.append(line)
        size += _size(line)
    return True


def _size(line: str | Message) -> int:
    """A topic's head is read again as each message joins it, so its bytes weigh more. No few messages fill it."""
    return len(line) if isinstance(line, str) else min(4 * len(line.data), LONGEST_LINE // 8)


def open_text(
    lines: Lines,
    head: Sequence[str],
    settings: ReaderSettings,
    named: Sequence[str],
    expected: Iterable[str] = (),
    whole: Iterable[str] = (),
) -> Text:
    if not any(map(str.strip, head)):
        raise NoSamplesError(f"{lines.path} is empty.")
    if lines.format or _holds_records(head):
        text = Records(lines.path, head, settings, named, expected, whole=whole)
        text.format = text.format.replace("JSON", lines.format or "JSON Lines", 1)
        return text
    if mark := closing_mark(head, settings):
        return ClosedRows(lines, head, settings, named, mark)
    return Delimited(lines, head, settings, named)


def _holds_records(head: Sequence[str]) -> bool:
    """A title may come first, or a line that is cut, as in a log that was rotated by size."""
    lines = [line for line in map(str.strip, head) if line and not line.startswith(REMARKS)][:10]
    documents = [isinstance(document, dict | list) and bool(document) for document in map(parsed_line, lines)]
    most = max(sum(documents), sum(map(is_point, lines)))
    return any(documents[:2]) or is_annotated(head) or 2 * most >= max(len(lines), 1)
