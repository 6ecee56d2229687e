"""Taking a real worker through a script's tasks, with no broker, to see what they cost."""

import itertools
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Kind, Role, Task
from edgefl_device.agent.worker import Worker
from edgefl_device.data import ReaderSettings, Samples, read_samples, reorder_columns
from edgefl_device.engines.runtime import Runtime
from edgefl_device.objectives.statistics import channel_sums
from edgefl_device.privacy import Demands, Guard
from edgefl_device.profile.script import Script, blob_members, read_member
from edgefl_device.support.payloads import to_bytes
from edgefl_device.support.process import installed_memory, peak_memory, resident_memory
from edgefl_device.tasks.assignment import program_of
from edgefl_device.tasks.memory import MemoryPlan, Needs, data_bytes, megabytes

_TRAINING_SECONDS = 0.7  # of each task; the steps that are left would take no more memory
_LEAST_RUNS = 4  # ONNX Runtime's allocator has settled by then
_GENTLE = 1e-3  # on the learning rate, so that made-up labels cannot make training diverge


class RefusedError(EdgeflError):
    """The worker answered a task with an error."""

    def __init__(self, reason: str) -> None:
        self.reason = reason.rstrip(".")
        super().__init__(f"The device cannot do this job: {self.reason}.")


@dataclass(frozen=True)
class Scene:
    """How one task went."""

    task: Task
    seconds: float
    steps: int
    unheld_classes: int  # those that its class means leave out
    fitted: tuple[Needs, MemoryPlan] | None


class Replay:
    """`samples` made-up samples are used unless there is `data`."""

    def __init__(self, path: Path, script: Script, data: Path | None, samples: int, overrides: Sequence[str]) -> None:
        self.samples = self.idle = self.data_bytes = self.peak = 0
        self._path, self._script, self._overrides = path, script, overrides
        self._data, self._count = data, samples
        self._scale = b""

    def run(self, runtime: Runtime, memory: int | None) -> list[Scene]:
        with tempfile.TemporaryDirectory(prefix="edgefl-") as folder, ThreadPoolExecutor(1) as thread:
            worker = Worker(
                self._read,
                fresh=False,
                overrides=self._overrides,
                folder=Path(folder),
                runtime=runtime,
                memory=memory,
                guard=Guard(None, Demands(min_summed=1)),
            )
            thread.submit(worker.prepare, 0, self._script.reader).result()
            tasks = [task for task in self._script.tasks if not self._has_blank_file(task)]
            scenes = [thread.submit(self._perform, worker, runtime, task).result() for task in tasks]
        self.peak = peak_memory()
        return scenes

    def _has_blank_file(self, task: Task) -> bool:
        """The first release recorded zeros in place of the model file, which a worker refuses to keep."""
        member = blob_members(task).get(Role.MODEL_FILE)
        return member is not None and not any(read_member(self._path, member)[:64])

    def _read(self, settings: ReaderSettings) -> Samples:
        outline = self._script.outline
        samples = self._made_up() if self._data is None else read_samples(self._data, settings)
        self.samples, self.data_bytes = len(samples), data_bytes(samples)
        self.idle = resident_memory() - samples.values.nbytes
        if self._data and self._script.normalize and samples.shape == outline.shape:
            some = samples.subset(np.arange(0, len(samples), len(samples) // 100 + 1))
            mean, square = channel_sums(reorder_columns(some, outline.columns)) / len(some)
            self._scale = to_bytes([mean, np.sqrt(np.maximum(square - mean**2, 1e-6 * square + 1e-12))])
        return samples

    def _made_up(self) -> Samples:
        outline = self._script.outline
        if 0 < installed_memory() < (size := self._count * data_bytes(outline.made_up(1))):
            raise EdgeflError(f"{self._count:,} samples take {megabytes(size)}, more than this machine has.")
        return outline.made_up(self._count)

    def _perform(self, worker: Worker, runtime: Runtime, task: Task) -> Scene:
        blobs = {role: read_member(self._path, name) for role, name in blob_members(task).items()}
        if self._scale and Role.CONSTANTS in blobs and Role.MODEL_FILE_PARTS not in blobs:  # those have a digest
            blobs[Role.CONSTANTS] = self._scale + memoryview(blobs[Role.CONSTANTS])[len(self._scale) :]
        gentle = replace(task, config=replace(task.config, learning_rate=_GENTLE * task.config.learning_rate))
        if Role.PROGRAM in blobs:  # compiling happens once, and is no part of a round
            runtime.prepare(program_of(task, blobs, runtime))
        start = time.perf_counter()
        encoded = worker.perform(gentle, blobs, _for_a_while() if task.kind is Kind.TRAIN else lambda: True)
        seconds, reply = time.perf_counter() - start, Reply.decode(encoded)
        if Section.ERROR in reply.sections:
            raise RefusedError(str(reply.sections[Section.ERROR], errors="replace"))
        held = reply.sections.get(Section.HELD_CLASSES)
        unheld = 0 if held is None else len(self._script.outline.classes) - len(held) // 4
        return Scene(task, seconds, reply.steps, unheld, worker.fitted)


def _for_a_while() -> Callable[[], bool]:
    runs, end = itertools.count(1), time.monotonic() + _TRAINING_SECONDS
    return lambda: next(runs) < _LEAST_RUNS or time.monotonic() < end
