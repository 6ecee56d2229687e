"""The slow side of a real device: reading data and doing tasks, away from the network thread."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role, Task
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.files import write_atomically
from edgefl_device.inference import Runtime
from edgefl_device.local import LocalData
from edgefl_device.memory import Budget, MemoryPlan, Needs, data_bytes, megabytes, resident_memory, return_freed_memory
from edgefl_device.sensors import peak_memory, read_sensors
from edgefl_device.state import State, StateFolder
from edgefl_device.work import Done, Work, failure

log = logging.getLogger("edgefl")

_TRAINING_SHARE = 0.7  # of the time left; the rest is for the upload


class Worker:
    """With `fresh`, `read` is called again before each round. `memory` limits the whole process."""

    def __init__(
        self,
        read: Callable[[ReaderSettings], Samples],
        *,
        fresh: bool,
        overrides: Sequence[str],
        folder: Path,
        runtime: Runtime,
        memory: int | None = None,
    ) -> None:
        return_freed_memory()
        self.budget: Budget | None = None
        self.fitted: tuple[Needs, MemoryPlan] | None = None  # the latest task's
        self._read, self._fresh, self._overrides = read, fresh, overrides
        self._folder, self._runtime, self._memory = folder, runtime, memory
        self._states = StateFolder(folder / "state")
        self._settings = ReaderSettings()
        self._data: LocalData | None = None
        self._run = self._round = self._reads = 0
        self._adaptation = ""

    def prepare(self, run: int, settings: str) -> None:
        """Read the data as the job says, unless this is the same run resumed."""
        wanted = ReaderSettings.from_json(settings).overridden(self._overrides)
        if self._data is None or (run, wanted) != (self._run, self._settings):
            self._run, self._settings, self._round = run, wanted, 1
            self.budget = None
            samples = self._load().samples
            log.info("Read %d samples of shape %s", len(samples), "×".join(map(str, samples.shape)))

    def perform(self, task: Task, blobs: dict[Role, bytes], wanted: Callable[[], bool]) -> bytes:
        deadline = time.monotonic() + (_TRAINING_SHARE * task.seconds or math.inf)
        try:
            reply = self._reply(task, blobs, lambda: time.monotonic() > deadline or not wanted())
        except (EdgeflError, OSError, MemoryError) as error:
            reply = replace(failure(str(error) or "it ran out of memory"), task=task.id)
        if self.budget:
            self._runtime.close_sessions()
        for section in (Section.ERROR, Section.NOTE):
            if section in reply.sections:
                log.warning("Round %d: %s", task.round, str(reply.sections[section], errors="replace"))
        if reply.steps:
            log.info("Round %d: %d steps in %.1f s, loss %.4f", task.round, reply.steps, reply.seconds, reply.loss)
        return _with_readings(reply).encode()

    def _reply(self, task: Task, blobs: dict[Role, bytes], stop: Callable[[], bool]) -> Reply:
        if self._data is None or (self._fresh and task.round > self._round):
            self._round = task.round
            self._load()
        done = self._work(task, blobs, stop)
        self.fitted = done.fitted
        if self.budget and done.fitted and task.kind is Kind.TRAIN:
            self._say_how_it_fits(self.budget, *done.fitted)
        if done.state is not None:
            self._states.save(task, done.state)
        if done.model_file is not None:
            write_atomically(self._folder / "model.onnx", done.model_file)
            log.info("The final model is in %s", self._folder / "model.onnx")
        return done.reply

    def _work(self, task: Task, blobs: dict[Role, bytes], stop: Callable[[], bool]) -> Done:
        """The old state is let go on return, before the new one is written."""
        assert self._data is not None
        trains = task.kind is Kind.TRAIN
        state = self._states.load(task) if trains or Option.PERSONAL in task.options else State()
        done = Work(task, blobs, state or State(), self._data, self._runtime, stop, self.budget).perform()
        if state is None and trains:
            return replace(done, reply=replace(done.reply, remarks=done.reply.remarks | Remark.STATE_LOST))
        return done

    def _say_how_it_fits(self, budget: Budget, needs: Needs, plan: MemoryPlan) -> None:
        if (adaptation := " and ".join(plan.adaptations(needs))) not in ("", self._adaptation):
            log.info("To stay within %s, this device %s", megabytes(budget.limit), adaptation)
        self._adaptation = adaptation

    def _load(self) -> LocalData:
        self._data = None  # so that two copies are never held
        self._runtime.forget_features()
        self._reads += 1
        self._data = LocalData(samples := self._read(self._settings), self._settings, key=self._reads)
        if self._memory:
            # Measured once a run, so that every round is planned alike.
            idle = self.budget.idle if self.budget else resident_memory() - samples.values.nbytes
            self.budget = Budget(self._memory, idle, data_bytes(samples))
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
