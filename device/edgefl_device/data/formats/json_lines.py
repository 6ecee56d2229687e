"""JSON documents, one to a line or one to a message."""

import json
from typing import Any

from edgefl_device.data.formats.base import Decoded, Format, MalformedError, NoCells, until_hopeless
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.formats.shapes import Shapes
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

NO_OBJECT = NoCells("it is no JSON object")
JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as written


class JsonLines(Format):
    name = "JSON"

    def __init__(self, encoding: str, shapes: Shapes | None = None) -> None:
        self._decoder, self._shapes = decoder_of(encoding), shapes or Shapes(ReaderSettings())

    def decode(self, message: Message) -> list[Decoded] | None:
        if not (text := text_of(message.data, self._decoder).strip()).startswith(("{", "[")):
            return None
        if (document := parsed_line(text)) is not None:
            return self._records(document)
        lines = filter(str.strip, text.replace("\r", "\n").split("\n"))
        return until_hopeless(record for line in lines for record in self._records(parsed_line(line)))

    def _records(self, document: Any) -> list[Decoded]:
        try:
            return self._shapes.records(document)
        except MalformedError as error:
            return [NoCells(str(error))]


def parsed_line(line: str) -> Any:
    """A logger that means to write an array, and never closes it, ends each line with a comma."""
    return parsed(line.rstrip().removesuffix(","))


def parsed(text: str) -> Any:
    """None for what is no JSON."""
    try:
        return JSON.decode(text)
    except (ValueError, RecursionError):
        return None
