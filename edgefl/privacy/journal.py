"""privacy.bin: what a run has spent, and the sums that it has asked to be opened.

Unlike the checkpoint it never goes back. It is written before the step that it records, so a round that is repeated
or resumed spends budget again, and reuses its sum rather than ask for a second one.
"""

import struct
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, with_config

from edgefl.privacy.requests import Entry
from edgefl.privacy.summing import MaskedSum
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.wire import DIGEST_SIZE, digest_of
from edgefl_device.files import write_atomically
from edgefl_device.privacy.ring import Part

FORMAT = 1
_MAGIC = b"EFLJ"
_HEAD = struct.Struct(f"<4sI{DIGEST_SIZE}s")


@dataclass(frozen=True)
class Sum:
    entries: dict[int, Entry]  # the survivors', by position
    parts: list[Part]
    steps: list[float]
    masked: MaskedSum | None  # until it is opened
    opened: bytes = b""


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass
class Book:
    noise: float = 0.0
    steps_allowed: int = 0
    steps_spent: int = 0
    round: int = 0  # of the latest sum of updates
    sums: dict[str, Sum] = field(default_factory=dict)  # that one, and the latest of class statistics
    smallest_sum: int = 0  # in devices


class Journal:
    def __init__(self, path: Path, new: Book | None) -> None:
        """Without `new`, the run is being resumed."""
        self.path, self._adapter = path, TypeAdapter(Book)
        self.book = new or self._read()
        if new:
            self.save()

    def save(self) -> None:
        body = self._adapter.dump_json(self.book)
        write_atomically(self.path, _HEAD.pack(_MAGIC, FORMAT, digest_of(body)) + body)

    def _read(self) -> Book:
        data = self.path.read_bytes() if self.path.exists() else b""
        magic, version, digest = _HEAD.unpack(data[: _HEAD.size].ljust(_HEAD.size))
        if magic == _MAGIC and version > FORMAT:
            raise EdgeflError(
                f"{self.path} has format {version}, and this edgefl reads up to {FORMAT}. Upgrade edgefl."
            )
        if magic != _MAGIC or digest != digest_of(data[_HEAD.size :]):
            raise EdgeflError(
                f"{self.path} is missing or damaged. It says what the run has revealed, so the run cannot go on "
                "without it. Start another with another --out; the two runs' privacy losses add up."
            )
        return self._adapter.validate_json(data[_HEAD.size :])
