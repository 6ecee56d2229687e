"""The pieces that every message is made of: little-endian fields, text and digests."""

import hashlib
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from edgefl_broker.errors import ProtocolError, VersionError

VERSION = 2
DIGEST_SIZE = 16


def digest_of(data: bytes | bytearray | memoryview) -> bytes:
    """The name and checksum of a blob."""
    return hashlib.sha256(data).digest()[:DIGEST_SIZE]


def pack(layout: str, *fields: Any, version: int = VERSION) -> bytes:
    """The start of a message: its version, then these fields."""
    return struct.pack("<B" + layout, version, *fields)


def pack_text(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<H", len(encoded)) + encoded


def pack_extras(extras: Mapping[Any, bytes]) -> bytes:
    """Tagged fields that may follow a message's fixed ones. Empty ones are left out."""
    return b"".join(struct.pack("<BH", tag, len(data)) + data for tag, data in extras.items() if data)


def pack_names(names: Iterable[str]) -> bytes:
    return b"".join(map(pack_text, names))


def unpack_names(data: bytes | memoryview) -> tuple[str, ...]:
    cursor, names = Cursor(data), []
    while cursor.remaining:
        names.append(cursor.text())
    return tuple(names)


def mismatch(*, device: int, coordinator: int) -> str:
    """What both sides say when their versions differ."""
    return (
        f"the device speaks protocol version {device}, and the coordinator {coordinator}. Install the same edgefl "
        "on both, and build any firmware again. Their state is kept"
    )


def printable(text: str, limit: int = 500) -> str:
    """A peer's text, safe to put in a log or on a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:limit])


class Cursor:
    """Reads fields in turn, and raises ProtocolError rather than run past the end."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._rest = memoryview(data)

    @classmethod
    def after_version(cls, data: bytes | memoryview, own: int = VERSION) -> "Cursor":
        cursor = cls(data)
        (version,) = cursor.fields("B")
        if version != own:
            raise VersionError(version, own)
        return cursor

    @property
    def remaining(self) -> int:
        return len(self._rest)

    def take(self, size: int) -> memoryview:
        if size > self.remaining:
            raise ProtocolError("the message is cut short")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def named(self, kind: Any, layout: str) -> dict[str, Any]:
        """As the first fields of that dataclass."""
        return {field.name: value for field, value in zip(fields(kind), self.fields(layout), strict=False)}

    def text(self) -> str:
        (size,) = self.fields("H")
        return str(self.take(size), errors="replace")

    def extras(self) -> dict[int, bytes]:
        """The tagged fields that fill the rest, as far as they are whole."""
        found = {}
        with suppress(ProtocolError):
            while self.remaining:
                tag, size = self.fields("BH")
                found[tag] = bytes(self.take(size))
        return found
