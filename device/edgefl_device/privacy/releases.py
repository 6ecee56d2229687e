"""The noisy vectors that have left unmasked. The same question gets the same answer, even after a power cut."""

import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.tasks import Kind, Role, Task
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.privacy.bounded import Bounded
from edgefl_device.storage.state import State
from edgefl_device.support.files import write_atomically

FORMAT = 1
_OF_A_QUESTION = (Role.PRIVACY, Role.PROGRAM, Role.CONSTANTS, Role.BINS, Role.FEATURE_SCALE)
_STATE = "state."


class Releases:
    """Without a folder it keeps none."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def earlier(self, task: Task) -> Bounded | None:
        if not self._folder or not (path := self._folder / _name(task)).exists():
            return None
        try:
            arrays = safetensors.numpy.load_file(path)
        except safetensors.SafetensorError as error:
            raise TellableError("its record of an earlier answer is damaged, and it gives no second") from error
        if arrays["format"].item() > FORMAT:
            raise TellableError("its record of an earlier answer is from a later edgefl. Update edgefl on this device")
        own = {name.removeprefix(_STATE): array for name, array in arrays.items() if name.startswith(_STATE)}
        return Bounded(arrays["vector"], State.from_bytes(safetensors.numpy.save(own)) if own else None)

    def keep(self, task: Task, noisy: Bounded) -> None:
        """A coordinator that asks for a new step or sum has no use for the answers before."""
        if not self._folder:
            return
        if task.kind.contributes:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        arrays = {_STATE + name: array for name, array in noisy.state.tensors().items()} if noisy.state else {}
        arrays |= {"format": np.array([FORMAT], np.uint32), "vector": noisy.vector.astype(np.float32)}
        write_atomically(self._folder / _name(task), safetensors.numpy.save(arrays))


def _name(task: Task) -> str:
    """The coordinator counts each task of gradients, but each sample's sums only once."""
    which = task.id if task.kind is Kind.TRAIN else task.after * task.kind.contributes
    asked = [task.blobs[role].digest for role in _OF_A_QUESTION if role in task.blobs]
    return digest_of(b"".join([bytes([task.kind]), which.to_bytes(8, "little"), *asked])).hex() + ".safetensors"
