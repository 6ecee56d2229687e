"""What a simulation worker runs. It holds no state of any device, so its work can be repeated anywhere."""

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.messages import decode
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import Role, Task
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.engines.runtime import Runtime
from edgefl_device.privacy import perform_simulated
from edgefl_device.storage.batches import Batches
from edgefl_device.storage.state import State
from edgefl_device.tasks.local import LocalData
from edgefl_device.tasks.work import Work

_DEVICES_KEPT_READY = 256


@dataclass(frozen=True)
class TaskBatch:
    tasks: list[tuple[str, bytes, State]]  # device, its task as it would travel, and its state
    blobs: Mapping[bytes, bytes]
    secrets: Mapping[str, bytes] = field(default_factory=dict)  # what each device keeps between the steps of masking
    floor: int = 1
    skips_masks: bool = False


@dataclass(frozen=True)
class TaskResult:
    reply: bytes
    state: State | None
    own_model: bytes | None
    secrets: bytes | None = None
    unsent: int = 0  # bytes of the reply that no real device would send


class Site:
    def __init__(
        self,
        samples: Samples,
        devices: Mapping[str, NDArray[np.intp]],
        settings: ReaderSettings,
        engine: str | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> None:
        self._engine, self._stop = engine, stop
        self._local = threading.local()  # a Runtime serves one thread
        self._data = functools.lru_cache(_DEVICES_KEPT_READY)(
            lambda device, floor, private: LocalData(
                samples.subset(devices[device]), settings, device, batches=Batches(floor), unfiltered=private
            )
        )

    def perform(self, batch: TaskBatch) -> list[TaskResult]:
        if not hasattr(self._local, "runtime"):
            self._local.runtime = Runtime(engine=self._engine)
        answers = []
        for device, message, state in batch.tasks:
            task = decode(Task.KIND, message)
            assert isinstance(task, Task)
            blobs = {role: batch.blobs[name.digest] for role, name in task.blobs.items() if name.digest in batch.blobs}
            private = Role.PRIVACY in blobs
            data = self._data(device, 1 if private else batch.floor, private)
            work = Work(task, blobs, state, data, self._local.runtime, self._stop)
            done, secrets = perform_simulated(work, batch.secrets.get(device, b""), rehearsed=batch.skips_masks)
            unsent = sum(5 + len(data) for tag, data in done.reply.sections.items() if tag >= Section.CAUSE)
            own_model = done.model_file if Role.MODEL_FILE_LAYOUT in task.blobs else None
            answers.append(TaskResult(done.reply.encode(), done.state, own_model, secrets, unsent))
        return answers


SITES: dict[str, Site] = {}  # in a worker process, one for each simulation that it serves


def perform(key: str, batch: TaskBatch) -> list[TaskResult]:
    return SITES[key].perform(batch)
