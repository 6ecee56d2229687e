"""A device's blobs, on disk under their digests, so that each travels once."""

import logging
from pathlib import Path

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.blob_index import BlobIndex
from edgefl_broker.protocol.tasks import BlobName, Role, Task
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.codecs.differences import apply_difference
from edgefl_device.files import write_atomically

log = logging.getLogger("edgefl")


class DiskBlobStore:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._held = BlobIndex()
        self.reopen()

    def reopen(self) -> None:
        """Keep what is intact, for two rounds unless the run turns out to need it."""
        self._held = BlobIndex()
        for path in self._folder.iterdir():
            digest = digest_of(path.read_bytes())
            if path.name == digest.hex():
                self._held.current.add(digest)
            else:  # cut short by a power failure
                path.unlink()

    def begin(self, task: Task) -> None:
        for digest in self._held.begin(task):
            self._path(digest).unlink(missing_ok=True)

    def missing(self, task: Task) -> list[tuple[Role, BlobName]]:
        return self._held.missing(task)

    def put(self, task: Task, role: Role, data: bytes) -> None:
        self._write(role, data)
        if role is Role.MODEL_DIFFERENCE:
            try:
                self._write(Role.MODEL, apply_difference(self._read(task.blobs[Role.MODEL_BASE]), data))
            except ProtocolError as error:  # the model is then still missing, and is pulled whole
                log.warning("The model's difference cannot be used: %s", error)

    def load(self, task: Task) -> dict[Role, bytes]:
        skipped = (Role.MODEL_BASE, Role.MODEL_DIFFERENCE)
        return {role: self._read(name) for role, name in task.blobs.items() if role not in skipped}

    def _write(self, role: Role, data: bytes) -> None:
        digest = digest_of(data)
        write_atomically(self._path(digest), data, durable=False)
        self._held.add(role, digest)

    def _read(self, name: BlobName) -> bytes:
        return self._path(name.digest).read_bytes()

    def _path(self, digest: bytes) -> Path:
        return self._folder / digest.hex()
