"""Which format a message has."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from edgefl_device.data.cells import is_reading
from edgefl_device.data.formats.annotated_csv import AnnotatedCsv
from edgefl_device.data.formats.base import (
    VALUE,
    Decoded,
    Format,
    MalformedError,
    NoCells,
    Readings,
    Record,
    job_names,
    unbatched,
)
from edgefl_device.data.formats.csv_lines import CsvLines
from edgefl_device.data.formats.json_lines import NO_OBJECT, JsonLines, parsed
from edgefl_device.data.formats.levels import Levels, has_wildcard, levels_of
from edgefl_device.data.formats.line_protocol import REMARKS, LineProtocol
from edgefl_device.data.formats.lines import LONGEST_LINE, TOO_LONG
from edgefl_device.data.formats.packed import Packed
from edgefl_device.data.formats.series import USUAL
from edgefl_device.data.formats.shapes import Shapes
from edgefl_device.data.formats.sparkplug import Sparkplug
from edgefl_device.data.formats.values import Presence, Values
from edgefl_device.data.names import is_time_name
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

_MOST_TOPICS = 10_000
_CAPTURE_KEYS = {"tst", "topic", "qos", "retain", "payloadlen", "mid", "properties", "payload"}
_PLAIN = re.compile(r"-?\d+\.")
_SERIES = re.compile(r",[^,]*,\d+,|[^#,\[{\s]\S*")  # a table of annotated CSV; a measurement and its tags
_NUMBERS = str.maketrans("", "", "0123456789.-")
_NO_LEVELS, _TOO_LONG = Levels(), TOO_LONG.encode()


class Undecoded(NoCells):
    """A message that may well hold readings."""


class Decoder:
    """Reads one source's messages in order. `pattern` is a topic's filter, and empty for a file's lines.

    A file's line that has a "topic" and a "payload", as `mosquitto_sub -F %j` writes, is read as that message.
    """

    def __init__(self, settings: ReaderSettings, shapes: Shapes, pattern: str, wanted: set[str], decimal: str) -> None:
        self._settings, self._pattern, self._wanted = settings, pattern, wanted
        self._wild, self._csv = has_wildcard(pattern), dict[str, CsvLines]()
        self._captures = not pattern and not any(name.startswith("payload") for name in job_names(settings))
        self._unnamed_values = {"value", "val", "v"} - job_names(settings)
        encoding = settings.encoding if pattern else "utf-8"
        self._of_lines: list[Format] = [
            JsonLines(encoding, shapes),
            AnnotatedCsv(settings, encoding),
            LineProtocol(encoding),
        ]
        self._of_topics = [Sparkplug(settings), Presence(), Packed(shapes), *self._of_lines]
        self._values, self._commas = Values(settings), decimal == ","

    def decode(self, message: Message) -> tuple[Levels, Format | None, Sequence[Decoded]]:
        levels, kind, records = self._decode(message)
        if (levels.others or levels.channel) and self._unnamed_values:
            records = [self._bare(record) if type(record) is dict else record for record in records]
        if self._commas and kind and kind.decimal == ".":
            for record in unbatched(records):
                if isinstance(record, dict):
                    record.update({name: cell.replace(".", ",") for name, cell in record.items() if _PLAIN.match(cell)})
        return levels, kind, records

    def _bare(self, record: Record) -> Record:
        """An object such as {"value": 21.5, "unit": "C"} is named by its topic, as a bare value is."""
        key = next((name for name in record if name.lower() in self._unnamed_values), None)
        about = {name: cell for name, cell in record.items() if name != key}
        if key is None or any(is_reading(cell) and not is_time_name(name) for name, cell in about.items()):
            return record
        return Readings({VALUE: record[key]}, about)

    def _decode(self, message: Message) -> tuple[Levels, Format | None, Sequence[Decoded]]:
        pattern = self._pattern
        if self._captures and b'"payload"' in message.data and (captured := _captured(message)):
            message, pattern = captured, "#"
        levels = levels_of(message.origin, pattern) if pattern else _NO_LEVELS
        if len(message.data) > LONGEST_LINE if pattern else message.data == _TOO_LONG:
            return levels, None, [NoCells(f"it has over {LONGEST_LINE:,} bytes")]
        try:
            for kind in self._of_topics if pattern else self._of_lines:
                if (records := kind.decode(message)) is not None:
                    return levels, kind, records
            if not pattern:
                return levels, None, [] if message.data.decode().startswith(REMARKS) else [NO_OBJECT]
            kind = self._csv_lines(message.origin)
            bare = not (self._settings.header or kind.headers) and (pattern == "#" or self._is_bare())
            if bare and (records := self._values.decode(message)) is not None:
                return levels, self._values, records
            return levels, kind, kind.decode(message)
        except MalformedError as error:
            return levels, None, [Undecoded(str(error))]

    def _is_bare(self) -> bool:
        """On a lone topic, a job's features name a line's cells."""
        return self._wild or not self._settings.features

    def _csv_lines(self, topic: str) -> CsvLines:
        """Each topic has its own header."""
        if (key := topic * (self._wild or not self._pattern)) not in self._csv:
            if len(self._csv) > _MOST_TOPICS:
                self._csv.clear()
            self._csv[key] = CsvLines(self._settings, self._wanted)
        return self._csv[key]


def _captured(line: Message) -> Message | None:
    document = parsed(line.data.decode(errors="replace"))
    if not isinstance(document, dict) or not all(isinstance(document.get(key), str) for key in ("topic", "payload")):
        return None
    if not all(key in _CAPTURE_KEYS or is_time_name(key) for key in document):
        return None
    return Message(document["topic"], line.number, 0, document["payload"].encode(errors="replace"))


def unlike_lines(lines: Iterable[str]) -> Iterator[str]:
    """Only the first few of those that differ in nothing but the numbers that follow their series."""
    seen: Counter[tuple[str, str]] = Counter()
    for line in lines:
        series = _SERIES.match(line)
        if not series or seen[shape := (series[0], line.translate(_NUMBERS))] < USUAL:
            yield line
            if series and len(seen) < _MOST_TOPICS:
                seen[shape] += 1
