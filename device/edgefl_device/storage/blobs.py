"""A device's blobs, on disk under their digests, so that each travels once. One that is damaged is pulled again."""

from contextlib import suppress
from pathlib import Path

from edgefl_broker import log
from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.blob_index import ROUTES_TO_MODEL, BlobIndex
from edgefl_broker.protocol.tasks import BlobName, Role, Task
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.codecs.differences import apply_difference
from edgefl_device.support.files import write_atomically


class DiskBlobStore:
    """Once it is open, only `put` raises OSError."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._held = BlobIndex()
        self.reopen()

    def reopen(self) -> None:
        """Keep what is intact, for two rounds unless the run turns out to need it."""
        self._held = BlobIndex()
        for path in self._folder.glob("*"):
            with suppress(OSError):
                digest = digest_of(path.read_bytes())
                if path.name == digest.hex():
                    self._held.current.add(digest)
                else:  # cut short by a power failure
                    path.unlink()

    def begin(self, task: Task) -> None:
        self._delete(*self._held.begin(task))

    def missing(self, task: Task) -> list[tuple[Role, BlobName]]:
        return self._held.missing(task, self._read)

    def put(self, task: Task, role: Role, data: bytes) -> None:
        step = self._held.next_step(task, self._read) if role is Role.MODEL_DIFFERENCE else None
        self._write(role, data)
        if step and (base := self._read(step.base)):
            try:
                model = apply_difference(base, data)
                if digest_of(model) != step.result:
                    raise ProtocolError("it gives another model")
            except ProtocolError as error:  # the model is then still missing, and is pulled whole
                log.warning("The model's difference cannot be used: %s", error)
                return
            self._write(Role.MODEL, model)
            self._delete(*self._held.passed(task, step))

    def load(self, task: Task) -> dict[Role, bytes] | None:
        """None if one was damaged or deleted, and is missing again."""
        blobs = {role: self._read(name.digest) for role, name in task.blobs.items() if role not in ROUTES_TO_MODEL}
        return blobs if all(task.blobs[role].digest in self._held for role in blobs) else None

    def _write(self, role: Role, data: bytes) -> None:
        digest = digest_of(data)
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(digest), data, durable=False)
        self._held.add(role, digest)

    def _read(self, digest: bytes) -> bytes:
        """Empty, and no longer held, unless it is intact."""
        with suppress(OSError):
            if digest_of(data := self._path(digest).read_bytes()) == digest:
                return data
        log.warning("%s is damaged or gone, and is fetched again", self._path(digest))
        self._held.discard(digest)
        return b""

    def _delete(self, *digests: bytes) -> None:
        for digest in digests:
            with suppress(OSError):
                self._path(digest).unlink()

    def _path(self, digest: bytes) -> Path:
        return self._folder / digest.hex()
