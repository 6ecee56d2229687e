"""Files that begin with four letters, their format's version, and a checksum of the rest."""

import struct
from dataclasses import dataclass
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.wire import DIGEST_SIZE, digest_of
from edgefl_device.support.files import write_atomically

_HEAD = struct.Struct(f"<4sI{DIGEST_SIZE}s")


@dataclass(frozen=True)
class Seal:
    magic: bytes
    version: int
    damaged: str  # what to say of a file that is, after its path

    def write(self, path: Path, body: bytes) -> None:
        write_atomically(path, _HEAD.pack(self.magic, self.version, digest_of(body)) + body)

    def read(self, path: Path) -> bytes:
        data = path.read_bytes() if path.exists() else b""
        magic, version, digest = _HEAD.unpack(data[: _HEAD.size].ljust(_HEAD.size))
        if magic == self.magic and version > self.version:
            raise EdgeflError(
                f"{path} has format {version}, and this edgefl reads up to {self.version}. Upgrade edgefl."
            )
        if magic != self.magic or digest != digest_of(body := data[_HEAD.size :]):
            raise EdgeflError(f"{path} {self.damaged}")
        return body
