"""InfluxDB's annotated CSV: tables one below another, each under its own annotations and header."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise

from edgefl_device.data.formats.base import Decoded, Format, NoCells, job_names, until_hopeless
from edgefl_device.data.formats.line_protocol import point_readings
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.names import quoted
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

# A spreadsheet may have saved it with another delimiter, or with quotes.
_ANNOTATION = re.compile(r'"?#(?:group|datatype|default)"?([,;\t])')
_HEADER = re.compile(r'(?:"")?([,;\t]) ?"?(?:result"?\1 ?"?table|error"?\1 ?"?reference)\b')
_PREAMBLE = 10  # lines
_OWN = {"", "result", "table", "_start", "_stop", "_time", "_measurement", "_field", "_value"}


def is_annotated(head: Sequence[str]) -> bool:
    """A query's result has its first column empty. A file made for `influx write` may not, and is plain CSV."""
    lines = [line for line in head if line.strip()][:_PREAMBLE]
    below = (line for above, line in pairwise(lines) if _ANNOTATION.match(above))
    return any(map(_HEADER.match, lines)) or any(line.startswith(",") for line in below)


class AnnotatedCsv(Format):
    """A job that names `_value` as a feature, or another column than `_field` as its channel, gets the plain rows."""

    name = "InfluxDB annotated CSV"

    def __init__(self, settings: ReaderSettings, encoding: str) -> None:
        self._decoder, self._seen = decoder_of(encoding), set[str]()
        self._plain = settings.channel != "_field" and bool({"_value", "_field"} & job_names(settings))
        self._annotations: dict[str, list[str]] = {}
        self._header: list[str] = []
        self._defaults: list[str] = []
        self._tags: list[str] = []

    def decode(self, message: Message) -> list[Decoded] | None:
        if message.origin not in self._seen:
            start = message.data[:30].decode("utf-8-sig", "replace")
            if not (found := _ANNOTATION.match(start) or _HEADER.match(start)):
                return None
            self.delimiter, self.decimal = found[1], "." * (found[1] == ",")
            self._seen.add(message.origin)
        lines = text_of(message.data, self._decoder).replace("\r", "").split("\n")
        return until_hopeless(one for line in lines if line.strip(',;\t" ') and (one := self._line(line)) is not None)

    def _line(self, line: str) -> Decoded | None:
        try:
            cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            return NoCells("it has a stray quotation mark")
        if cells[0].startswith("#"):
            self._annotations[cells[0]] = cells
        elif self._annotations or _HEADER.match(line):
            self._begin(cells)
        elif len(cells) != len(self._header):
            return NoCells(f"it has {len(cells)} cells, but the header names {len(self._header)}")
        else:
            rows = zip(self._header, cells, self._defaults, strict=True)
            return self._record({name: cell or default for name, cell, default in rows})
        return None

    def _begin(self, header: list[str]) -> None:
        def annotation(name: str) -> list[str]:
            return ["", *self._annotations.get(name, [])[1:], *[""] * len(header)][: len(header)]

        self._header, self._defaults = header, annotation("#default")
        if "_field" in header and "#group" not in self._annotations:
            self._tags = sorted(set(header) - _OWN)
        else:
            keyed = zip(header, annotation("#group"), strict=True)
            self._tags = sorted(name for name, flag in keyed if flag.lower() == "true" and name not in _OWN)
        self._annotations = {}

    def _record(self, row: dict[str, str]) -> Decoded:
        if row.keys() == {"", "error", "reference"}:
            return NoCells(f"the query failed here, with {quoted(row['error'])}")
        if self._plain:
            return row
        if "_value" in row:
            fields = {row.get("_field", "value"): row["_value"]}
        else:  # pivoted, with an empty cell where a field has no point
            fields = {name: cell for name, cell in row.items() if cell and name not in _OWN and name not in self._tags}
        tags = {name: row[name] for name in self._tags if row[name]}
        return point_readings(row.get("_measurement", ""), tags, fields, row.get("_time", ""))
