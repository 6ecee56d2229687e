"""JSON objects, one to a line or one to a message. A key is a column, and a nested one is written "outer.inner"."""

import json
from collections.abc import Iterable
from typing import Any

from edgefl_device.data.formats.base import Format, NoCells, Record
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.sources.base import Message

NO_OBJECT = NoCells("it is no JSON object")
_parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode  # numbers stay as written


class JsonLines(Format):
    def __init__(self, encoding: str) -> None:
        self._decoder = decoder_of(encoding)

    def decode(self, message: Message) -> list[Record | NoCells] | None:
        if not (text := text_of(message.data, self._decoder).strip()).startswith(("{", "[")):
            return None
        if record := _record(text):
            return [record]
        return [_record(line) or NO_OBJECT for line in text.replace("\r", "\n").split("\n") if line.strip()]


def _record(text: str) -> Record:
    """Empty for what is no JSON object."""
    try:
        return _flattened(value.items(), "") if isinstance(value := _parse(text), dict) else {}
    except (ValueError, RecursionError):
        return {}


def _flattened(items: Iterable[tuple[Any, Any]], prefix: str) -> Record:
    record = {}
    for key, value in items:
        if isinstance(value, str):
            record[f"{prefix}{key}"] = value
        elif isinstance(value, dict | list):
            record |= _flattened(value.items() if isinstance(value, dict) else enumerate(value), f"{prefix}{key}.")
        else:
            record[f"{prefix}{key}"] = "" if value is None else str(value).lower()
    return record
