"""What `edgefl compile` writes: the tasks that one device gets in a short run of the job, and their blobs."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import ValidationError, convert
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.blob_index import ROUTES_TO_MODEL
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.tasks import BlobName, Role, Task
from edgefl_broker.protocol.wire import Cursor
from edgefl_device.data import Samples
from edgefl_device.data.samples import Answer
from edgefl_device.profile.figures import CodecBytes
from edgefl_device.support.files import write_atomically
from edgefl_device.support.traits import TRAITS

FORMAT = 2  # its tasks are in the protocol's version of that number
ROUNDS = 3  # of each phase: the first, which brings what travels once; a usual one; and the last
USUAL_ROUND, USUAL_HEAD_ROUND = 2, ROUNDS + 2

_MANIFEST = "script.json"
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True)
class Outline:
    """What a device's data is like."""

    shape: tuple[int, ...]
    classes: tuple[str, ...]
    columns: tuple[str, ...]
    pixels: bool  # stored as bytes
    samples: int
    objective: str = "classification"

    def made_up(self, count: int, distinct: int | None = None) -> Samples:
        """That many random samples of each class in turn, of which only `distinct` take up memory."""
        random, shape = np.random.default_rng(0), (min(count, distinct or count), *self.shape)
        values = random.integers(0, 256, shape, np.uint8) if self.pixels else random.random(shape, np.float32)
        rows, labels = np.arange(count) % len(values), np.arange(count) % len(self.classes)
        samples = Samples(values=values, rows=rows, labels=labels, classes=self.classes, columns=self.columns)
        if TRAITS[self.objective].has_classes:
            return samples
        answers = random.random((len(values), len(self.classes)), np.float32)
        answers = np.zeros_like(answers) if TRAITS[self.objective].needs_threshold else answers
        return replace(samples, labels=np.full(count, -1), target=Answer(), answers=answers)


@dataclass(frozen=True, kw_only=True)
class Script:
    job: str
    model: str
    strategy: str
    rounds: int
    head_rounds: int
    outline: Outline
    reader: str  # the settings, as a welcome carries them
    normalize: bool
    traffic: list[CodecBytes]  # of a device that holds every class
    tasks: list[Task]

    def write(self, path: Path, members: Mapping[str, bytes]) -> None:
        manifest = asdict(self) | {"format": FORMAT, "tasks": [task.encode().hex() for task in self.tasks]}
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in {_MANIFEST: json.dumps(manifest).encode(), **members}.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
        write_atomically(path, file.getvalue())

    @classmethod
    def read(cls, path: Path) -> Self:
        with _explained(path):
            manifest = json.loads(read_member(path, _MANIFEST))
            if manifest["format"] > FORMAT:
                raise EdgeflError(f"{path} has format {manifest['format']}, from a later edgefl. Upgrade edgefl here.")
            tasks = [_task(bytes.fromhex(task), manifest["format"]) for task in manifest["tasks"]]
            return replace(convert(manifest | {"tasks": []}, cls), tasks=tasks)


def blob_members(task: Task) -> dict[Role, str]:
    """The member that stands for each blob. Those of one role and length cost the same, so only the first is stored."""
    return {role: _member(role, name) for role, name in task.blobs.items() if role not in ROUTES_TO_MODEL}


def read_member(path: Path, name: str) -> bytes:
    with _explained(path), zipfile.ZipFile(path) as archive, archive.open(name) as member:
        if (size := archive.getinfo(name).file_size) > MAX_BLOB:
            raise ValueError(f"{name} has {size:,} bytes")
        data = io.BytesIO()
        while block := member.read(1 << 18):  # all at once, it would be held three times over
            data.write(block)
        return data.getvalue()


def _task(data: bytes, version: int) -> Task:
    if version == 1:  # the clip and the label offset followed the blobs, and only if one was set
        blobs = 89
        end = blobs + 1 + 21 * data[blobs]
        data = data[:blobs] + data[end:].ljust(8, b"\0") + data[blobs:end]
    return Task.read(Cursor(data[1:]))


def _member(role: Role, name: BlobName) -> str:
    return f"{role.name.lower()}-{name.digest.hex() if role in (Role.PROGRAM, Role.LAYERS) else name.length}"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeflError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (*_BAD_ARCHIVE, LookupError, TypeError, ValueError, ValidationError, ProtocolError) as error:
        raise EdgeflError(
            f"{path} is damaged, or was not written by `edgefl compile` ({error}). A job file's name must end in .toml."
        ) from error
