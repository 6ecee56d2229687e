"""CBOR (RFC 8949) and MessagePack, which hold what JSON does."""

import io
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import count
from typing import Any

from edgefl_device.data.formats.base import Decoded, Format, MalformedError
from edgefl_device.data.formats.flat import DEEPEST
from edgefl_device.data.formats.senml import CBOR_LABELS
from edgefl_device.data.formats.shapes import Shapes
from edgefl_device.data.sources.base import Message

CBOR, MESSAGEPACK = "CBOR", "MessagePack"
_FIRST_BYTES = {CBOR: {*range(0x80, 0xC0), 0xD8, 0xD9}, MESSAGEPACK: {*range(0x80, 0xA0), *range(0xDC, 0xE0)}}
# Big numbers, references, fractions, patterns and mail: no sensor sends them, and each can cost more than its bytes.
_COSTLY_TAGS = (2, 3, 5, 25, 29, 30, 35, 36)


class Packed(Format):
    """A map or an array may begin alike in both, so a message is of the one that reads all of it as text-keyed data."""

    def __init__(self, shapes: Shapes) -> None:
        self.name, self._shapes, self._seen = CBOR, shapes, set[str]()

    def decode(self, message: Message) -> list[Decoded] | None:
        kinds = [kind for kind, first in _FIRST_BYTES.items() if message.data[:1] and message.data[0] in first]
        for kind in sorted(kinds, key=lambda kind: kind != self.name):
            try:
                found = list(documents(kind, message.data))
                if found and found[-1][1] == len(message.data):
                    records = [record for document, _ in found for record in self._shapes.records(document)]
                    self.name = kind
                    self._seen.add(message.origin)
                    return records
            except MalformedError:
                continue
        if kinds and message.origin in self._seen:
            raise MalformedError(f"it is no {self.name} map or array")
        return None


def documents(kind: str, data: bytes) -> Iterator[tuple[Any, int]]:
    """Each whole item as JSON would give it, with its numbers as text, and the offset at which it ends."""
    budget = count(len(data), -1)
    for item, end in _cbor(data) if kind == CBOR else _messagepack(data):
        if not isinstance(item, dict | list | tuple) and not hasattr(item, "items"):
            raise MalformedError(f"it is no {kind} map or array")
        labelled = kind == CBOR and isinstance(item, list | tuple)
        yield _as_text(item, CBOR_LABELS if labelled else {}, budget, 0), end


def _cbor(data: bytes) -> Iterator[tuple[Any, int]]:
    import cbor2

    def refuse(*_: Any) -> None:
        raise ValueError

    file = io.BytesIO(data)
    decoder = cbor2.CBORDecoder(file, max_depth=DEEPEST, semantic_decoders=dict.fromkeys(_COSTLY_TAGS, refuse))
    try:
        while file.tell() < len(data):
            yield decoder.decode(), file.tell()
    except cbor2.CBORDecodeEOF:
        return
    except (cbor2.CBORError, ValueError, TypeError, ArithmeticError):
        raise MalformedError("it is not CBOR") from None


def _messagepack(data: bytes) -> Iterator[tuple[Any, int]]:
    import msgpack

    unpacker = msgpack.Unpacker(max_buffer_size=max(len(data), 1 << 20), timestamp=3)
    unpacker.feed(data)
    try:
        for item in unpacker:
            yield item, unpacker.tell()
    except (msgpack.UnpackException, ValueError, TypeError, OverflowError):
        raise MalformedError("it is not MessagePack") from None


def _as_text(item: Any, labels: dict[int, str], budget: Iterator[int], depth: int) -> Any:
    if depth > DEEPEST or next(budget) < 0:
        raise MalformedError("it is nested too deeply")
    if isinstance(item, bool):
        return str(item).lower()
    if isinstance(item, str | float | int | Decimal):
        return str(item)
    if isinstance(item, list | tuple) and not hasattr(item, "code"):  # a MessagePack extension is a tuple too
        return [_as_text(each, labels, budget, depth + 1) for each in item]
    if hasattr(item, "items"):
        if not all(isinstance(key, str | int) for key in item):
            raise MalformedError("it has a key that is no text")
        return {labels.get(key, str(key)): _as_text(each, labels, budget, depth + 1) for key, each in item.items()}
    return item.isoformat() if isinstance(item, datetime) else "" if item is None else "binary data"
