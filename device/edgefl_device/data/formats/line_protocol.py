"""InfluxDB's line protocol: `measurement,tag=value field=1.5,count=3i 1700000000000000000`."""

import re

from edgefl_device.data.formats.base import (
    TIME,
    Decoded,
    Format,
    MalformedError,
    NoCells,
    Readings,
    unix_time,
    until_hopeless,
)
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.sources.base import Message

REMARKS = ("#", "//", "```", "CREATE DATABASE")  # of an export, or of text that was copied from a page

# Each pattern can match a text in one way only, so none backtracks far.
_NAME = r"[^\\,= ]*(?:\\.[^\\,= ]*)*"
_SERIES = re.compile(rf"([^\\, ]*(?:\\.[^\\, ]*)*)((?:,{_NAME}={_NAME})*) +")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(
    rf"({_NAME})=(?:(-?\d+)i|(\d+)u|([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|NaN|nan)"
    r'|(true|True|TRUE|t|T)|(false|False|FALSE|f|F)|"([^"\\]*(?:\\.[^"\\]*)*)")(,|(?= |\Z))',
    re.ASCII,
)
_TIME = re.compile(r"(?: +(-?\d{1,19}))?", re.ASCII)
_ESCAPE, _STRING_ESCAPE = re.compile(r"\\([,= \\])"), re.compile(r'\\(["\\])')
_LONGEST = 200_000  # a string may have 64 KB


class LineProtocol(Format):
    name = "InfluxDB line protocol"

    def __init__(self, encoding: str) -> None:
        self._decoder, self._seen = decoder_of(encoding), set[str]()

    def decode(self, message: Message) -> list[Decoded] | None:
        known = message.origin in self._seen
        if not known and b"=" not in message.data:
            return None
        lines = map(str.strip, text_of(message.data, self._decoder).split("\n"))
        points = until_hopeless(_point(line) for line in lines if line and not line.startswith(REMARKS))
        if not known and not any(points):
            return None
        self._seen.add(message.origin)
        return points


def is_point(line: str) -> bool:
    return not line.startswith("#") and bool(_point(line.strip()))


def point_readings(measurement: str, tags: dict[str, str], fields: dict[str, str], time: str) -> Readings:
    """A field that is only called "value" takes its measurement's name."""
    about = {TIME: time} if time else {}
    if fields.keys() == {"value"} and measurement:
        return Readings({measurement: fields["value"]}, about, tags, "value")
    return Readings(fields, about, tags, measurement)


def _point(line: str) -> Decoded:
    fault = NoCells("it is not line protocol")
    if len(line) > _LONGEST or not (series := _SERIES.match(line)) or not series[1]:
        return fault
    tags = {_plain(key): _plain(value) for key, value in sorted(_TAG.findall(series[2]))}
    fields, at, more = dict[str, str](), series.end(), ","
    while more:
        if not (field := _FIELD.match(line, at)) or not field[1]:
            return fault
        key, signed, unsigned, real, true, false, text, more = field.groups()
        number = signed or unsigned or real or (true and "true") or (false and "false")
        fields[_plain(key)], at = number or _STRING_ESCAPE.sub(r"\1", text), field.end()
    if not (time := _TIME.fullmatch(line, at)):
        return fault
    try:
        return point_readings(_plain(series[1]), tags, fields, time[1] and unix_time(int(time[1])))
    except MalformedError as error:
        return NoCells(str(error))


def _plain(name: str) -> str:
    return _ESCAPE.sub(r"\1", name) if "\\" in name else name
