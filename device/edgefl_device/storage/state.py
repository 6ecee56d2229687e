"""What a device remembers between rounds, kept under the id of the task that left it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.tasks import Task
from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.storage.counted import Counted
from edgefl_device.support.files import replacing
from edgefl_device.support.payloads import Floats

FORMAT = 2  # with counted samples; a state without them has format 1
_ARRAYS = ("residual", "control", "personal")
_COUNTED = "counted."


def _empty() -> Floats:
    return np.zeros(0, dtype=np.float32)


@dataclass(frozen=True)
class State:
    residual: Floats = field(default_factory=_empty)  # what quantization has dropped so far
    lineage: int = 0  # the model that the residual belongs to
    control: Floats = field(default_factory=_empty)  # SCAFFOLD's c_i
    personal: Floats = field(default_factory=_empty)  # its own weights, then buffers
    counted: Counted | None = None

    def tensors(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {_COUNTED + name: array for name, array in self.counted.arrays().items()} if self.counted else {}
        numbers = {"format": FORMAT if self.counted else 1, "lineage": self.lineage}
        numbers["checksum"] = _checksum(self.lineage, arrays)
        return {name: np.array([own], np.uint32) for name, own in numbers.items()} | arrays

    @classmethod
    def from_bytes(cls, data: bytes) -> "State | None":
        """The state, or None if the bytes are damaged."""
        try:
            arrays = safetensors.numpy.load(data)
            if (found := arrays["format"].item()) > FORMAT:
                raise TellableError(f"its state has format {found}, from a later edgefl. Update edgefl on this device")
            lineage = arrays["lineage"].item()
            if "checksum" in arrays and arrays["checksum"].item() != _checksum(lineage, arrays):
                return None
            own = {name.removeprefix(_COUNTED): array for name, array in arrays.items() if name.startswith(_COUNTED)}
            counted = Counted.from_arrays(own) if own else None
            return cls(lineage=lineage, counted=counted, **{name: arrays[name] for name in _ARRAYS})
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            return None


def _checksum(lineage: int, arrays: dict[str, Any]) -> int:
    """A card that loses power may keep a file's length and not its contents."""
    checksum = lineage
    for name in (*_ARRAYS, *sorted(name for name in arrays if name.startswith(_COUNTED))):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).ravel().data, checksum)
    return checksum


class _SumsOnDisk(Sequence[FeatureSums]):
    """A task needs its old sums only at its end, and one at a time."""

    def __init__(self, path: Path, count: int) -> None:
        self._path, self._count = path, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        with safetensors.safe_open(self._path, "numpy") as file:
            return FeatureSums.from_bytes(file.get_tensor(f"{_COUNTED}sums{range(self._count)[index]}").data)


class StateFolder:
    """Holds up to three states: the checkpoint's, the last counted one, and the one that may yet be counted."""

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        self._folder, self._durable = folder, durable

    def load(self, task: Task) -> State | None:
        """The state to start this task from, or None if it has been lost."""
        if not task.after:
            return State()
        try:
            return State.from_bytes(self._path(task.after).read_bytes())
        except OSError:
            return None

    def open(self, task: Task) -> State | None:
        """`load`, but the sums stay on disk until they are used. It serves only until the task's own state is saved."""
        if (state := self.load(task)) is None or state.counted is None:
            return state
        sums = _SumsOnDisk(self._path(task.after), len(state.counted.sums))
        return replace(state, counted=replace(state.counted, sums=sums))

    def save(self, task: Task, state: State) -> None:
        if self._folder.is_file():
            self._folder.unlink()
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in set(self._folder.iterdir()) - {self._path(task.after), self._path(task.saved)}:
            if not path.is_dir():
                path.unlink(missing_ok=True)
        try:
            with replacing(self._path(task.id), durable=self._durable) as path:
                safetensors.numpy.save_file(state.tensors(), path)  # as bytes, they would be in memory twice more
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {self._folder}: {error}") from error

    def _path(self, task_id: int) -> Path:
        return self._folder / f"{task_id:016x}.safetensors"
