"""The slow side of a real device: reading data and doing tasks, away from the network thread."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_broker.replies import Remark, Reply, Section
from edgefl_broker.tasks import Kind, Role, Task
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.files import write_atomically
from edgefl_device.inference import Runtime
from edgefl_device.local import LocalData
from edgefl_device.sensors import peak_memory, read_sensors
from edgefl_device.state import State, StateFolder
from edgefl_device.work import Work, failure

log = logging.getLogger("edgefl")

_TRAINING_SHARE = 0.7  # of the time left; the rest is for the upload


class Worker:
    """With `fresh`, `read` is called again before each round."""

    def __init__(
        self,
        read: Callable[[ReaderSettings], Samples],
        *,
        fresh: bool,
        overrides: Sequence[str],
        folder: Path,
        runtime: Runtime,
    ) -> None:
        self._read, self._fresh, self._overrides = read, fresh, overrides
        self._folder, self._runtime = folder, runtime
        self._states = StateFolder(folder / "state")
        self._settings = ReaderSettings()
        self._data: LocalData | None = None
        self._run = self._round = self._reads = 0

    def prepare(self, run: int, settings: str) -> None:
        """Read the data as the job says, unless this is the same run resumed."""
        wanted = ReaderSettings.from_json(settings).overridden(self._overrides)
        if self._data is None or (run, wanted) != (self._run, self._settings):
            self._run, self._settings, self._round = run, wanted, 1
            samples = self._load().samples
            log.info("Read %d samples of shape %s", len(samples), "×".join(map(str, samples.shape)))

    def perform(self, task: Task, blobs: dict[Role, bytes], wanted: Callable[[], bool]) -> bytes:
        deadline = time.monotonic() + (_TRAINING_SHARE * task.seconds or math.inf)
        try:
            reply = self._reply(task, blobs, lambda: time.monotonic() > deadline or not wanted())
        except (EdgeflError, OSError, MemoryError) as error:
            reply = replace(failure(str(error) or "it ran out of memory"), task=task.id)
        for section in (Section.ERROR, Section.NOTE):
            if section in reply.sections:
                log.warning("Round %d: %s", task.round, str(reply.sections[section], errors="replace"))
        if reply.steps:
            log.info("Round %d: %d steps in %.1f s, loss %.4f", task.round, reply.steps, reply.seconds, reply.loss)
        return _with_readings(reply).encode()

    def _reply(self, task: Task, blobs: dict[Role, bytes], stop: Callable[[], bool]) -> Reply:
        data = self._data
        if data is None or (self._fresh and task.round > self._round):
            self._round, data = task.round, self._load()
        state = self._states.load(task)
        done = Work(task, blobs, state or State(), data, self._runtime, stop).perform()
        if done.state is not None:
            self._states.save(task, done.state)
        if done.model_file is not None:
            write_atomically(self._folder / "model.onnx", done.model_file)
            log.info("The final model is in %s", self._folder / "model.onnx")
        lost = state is None and task.kind is Kind.TRAIN
        return replace(done.reply, remarks=done.reply.remarks | Remark.STATE_LOST) if lost else done.reply

    def _load(self) -> LocalData:
        self._data = None  # so that two copies are never held
        self._reads += 1
        self._data = LocalData(self._read(self._settings), self._settings, key=self._reads)
        return self._data


def _with_readings(reply: Reply) -> Reply:
    sensors = read_sensors()
    throttling = {None: Remark(0), True: Remark.THROTTLED, False: Remark.NOT_THROTTLED}[sensors.throttled]
    return replace(
        reply,
        remarks=reply.remarks | throttling,
        memory_kib=peak_memory() // 1024,
        temperature=math.nan if sensors.temperature is None else sensors.temperature,
        power=math.nan if sensors.power is None else sensors.power,
    )
