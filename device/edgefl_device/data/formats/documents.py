"""Files that are not laid out in lines, as lines of JSON: an array of rows, indented objects, CBOR and MessagePack."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.formats.base import MalformedError
from edgefl_device.data.formats.json_lines import JSON, parsed
from edgefl_device.data.formats.lines import Lines
from edgefl_device.data.formats.packed import CBOR, MESSAGEPACK, documents
from edgefl_device.data.formats.senml import is_senml
from edgefl_device.data.sources.base import Message

LARGEST_ITEM = 30_000_000  # that must be parsed at once
_PACKED = {".cbor": CBOR, ".senmlc": CBOR, ".msgpack": MESSAGEPACK, ".mpk": MESSAGEPACK}
_BEGINS = re.compile(r'\s*(\[\s*(\{\s*"|\[|\]\s*\Z)|\{\s*")')
_BETWEEN = re.compile(r"[\s,]*")
_ENOUGH = 1 << 16
_LONGEST_TOKEN = len("-Infinity")


def lines_of(path: Path, encoding: str, *, lone: bool = True) -> Lines:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return _PackedLines(path, _PACKED[suffix]) if suffix in _PACKED else _TextLines(path, encoding, lone=lone)


class _TextLines(Lines):
    """It reads lines, unless the text begins a JSON document that its first line does not end."""

    def __init__(self, path: Path, encoding: str, *, lone: bool) -> None:
        super().__init__(path, encoding, lone=lone)
        self._start: list[Message] | None = []  # until the pieces show which it is
        self._text, self._tried, self._passed = "", 0, 0  # what is left; its length at the last try; the lines before
        self._in_array = False

    def of(self, pieces: Iterable[Message]) -> Iterator[str]:
        pieces = iter(pieces)
        while self._start is not None:
            if (piece := next(pieces, None)) is None:
                return iter(())
            self._start.append(piece)
            if (is_document := self._is_document(self._start)) is not None:
                pieces, self._start = chain(self._start, pieces), None
                self.format = "JSON" * is_document
        return self._items(pieces) if self.format else super().of(pieces)

    def _is_document(self, start: list[Message]) -> bool | None:
        data = b"".join(piece.data for piece in start)
        ended = not start[-1].data or len(data) >= _ENOUGH
        try:
            text = data.decode(self._encoding, "ignore").replace("\ufeff", "").lstrip()
        except UnicodeError:
            return False
        if len(lines := text.replace("\r", "\n").split("\n")) == 1 and text[:2] == "[{" and parsed(text):
            return True
        lines = list(filter(str.strip, lines if ended else lines[:-1]))[:2]
        if text[:1] not in "[{" or any(parsed(line) is not None for line in lines[:1]):
            return False
        if len(lines) < 2 and not ended:
            return None
        cut_line = text.startswith("{") and len(lines) > 1 and lines[1].startswith("{")
        return bool(_BEGINS.match(text)) and not cut_line

    def _items(self, pieces: Iterator[Message]) -> Iterator[str]:
        for piece in pieces:
            self._text += self._decoded(piece)
            if not piece.data:
                yield from self._taken()
                yield from self._left_over()
                return
            if len(self._text) >= 2 * self._tried:  # each try parses a long item from its start
                yield from self._taken()
        yield from self._taken()

    def _taken(self) -> list[str]:
        """The items that have ended. Those of an array stay together, as a message of several rows."""
        text, at, lines, rows = self._text, 0, list[str](), list[str]()
        while (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "]" and self._in_array:
                lines, rows, at, self._in_array = lines + _joined(rows), [], at + 1, False
                continue
            opens = text[at] == "[" and not self._in_array
            try:
                item, end = JSON.raw_decode(text, _BETWEEN.match(text, at + opens).end())  # type: ignore[union-attr]
                if opens and not is_senml(item):  # whose records rely on those before them
                    at, self._in_array = at + 1, True
                    continue
                end = JSON.raw_decode(text, at)[1] if opens else end
            except (ValueError, RecursionError):
                break
            (rows if self._in_array else lines).append(text[at:end].replace("\r", " ").replace("\n", " "))
            at = end
        self._passed += text.count("\n", 0, at)
        self._text, self._tried, self.unfinished = text[at:], len(text) - at, False
        if self._tried > LARGEST_ITEM:
            self._check(self._text)
            raise _too_large(self.path)
        self.next_line += len(lines := lines + _joined(rows))
        return lines

    def _left_over(self) -> list[str]:
        """A last item that is cut short, as a line that the table counts."""
        if re.fullmatch(r"\s*(\[\s*\])?\s*", self._text):
            return []
        self._check(self._text)
        self.unfinished = True
        return ["{"]

    def _check(self, text: str) -> None:
        try:
            JSON.raw_decode(text)
        except json.JSONDecodeError as error:
            if error.pos < len(text.rstrip("\0 \r\n")) - _LONGEST_TOKEN and not error.msg.startswith("Unterminated"):
                place = f"{self.path}, line {self._passed + error.lineno}"
                raise EdgeflError(f"{place} is not JSON: {error.msg.removesuffix(' at')}. Mend it there.") from None
        except RecursionError:
            raise EdgeflError(f"{self.path}, line {self._passed + 1} is nested too deeply.") from None


class _PackedLines(Lines):
    """One item, or many one after another."""

    def __init__(self, path: Path, kind: str) -> None:
        super().__init__(path, "utf-8")
        self.format, self._data, self._tried, self._passed = kind, b"", 0, 0

    def of(self, pieces: Iterable[Message]) -> Iterator[str]:
        for piece in pieces:
            self._data += piece.data
            if not piece.data or len(self._data) >= 2 * self._tried:
                yield from self._taken()
            if not piece.data and self._data:
                self.unfinished = True
                yield "{"
                return
        yield from self._taken()

    def _taken(self) -> list[str]:
        lines, end = [], 0
        try:
            for document, end in documents(self.format, self._data):  # noqa: B007
                lines.append(json.dumps(document))
        except MalformedError as error:
            place = f"{self.path}, byte {self._passed + end:,}"
            raise EdgeflError(f"{place}: {error}. Keep only the bytes before that one, as `head -c` does.") from None
        self._data, self._passed, self.unfinished = self._data[end:], self._passed + end, False
        self._tried, self.next_line = len(self._data), self.next_line + len(lines)
        if self._tried > LARGEST_ITEM:
            raise _too_large(self.path)
        return lines


def _joined(rows: list[str]) -> list[str]:
    return [f"[{','.join(rows)}]"] if rows else []


def _too_large(path: Path) -> EdgeflError:
    return EdgeflError(f"{path} has an item of over {LARGEST_ITEM // 10**6} MB. Write each of its rows as one item.")
