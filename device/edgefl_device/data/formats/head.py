"""A source's first lines, which settle its format and its columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.formats.base import Text
from edgefl_device.data.formats.delimited import Delimited
from edgefl_device.data.formats.lines import LONGEST_LINE, Lines
from edgefl_device.data.formats.records import Records, holds_records
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

HEAD_LINES = 200
Line = TypeVar("Line", str, Message)


def fill_head(head: list[Line], lines: Iterator[Line]) -> bool:
    """Move lines to those that settle the header and the columns. Returns whether they are enough."""
    size = sum(map(len, head))
    while len(head) < HEAD_LINES and size <= LONGEST_LINE:
        if (line := next(lines, None)) is None:
            return False
        head.append(line)
        size += len(line)
    return True


def open_text(
    lines: Lines, head: Sequence[str], settings: ReaderSettings, named: Sequence[str], expected: Iterable[str] = ()
) -> Text:
    if not any(map(str.strip, head)):
        raise NoSamplesError(f"{lines.path} is empty.")
    if head[0].strip() == "[" or head[0].lstrip().startswith('[{"'):
        raise EdgeflError(f"{lines.path} is a JSON array. Write one object to a line, as `jq -c '.[]'` does.")
    if holds_records(head):
        return Records(lines.path, head, settings, named, expected)
    return Delimited(lines, head, settings, named)
