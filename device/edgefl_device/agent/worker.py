"""The slow side of a real device: reading data and doing tasks, away from the network thread."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl_broker import log
from edgefl_broker.protocol.notes import gist, pack_notes, unpack_notes
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role, Task
from edgefl_device.agent.sensors import read_sensors
from edgefl_device.data import ReaderSettings, Samples, TrainedSet
from edgefl_device.data.live.feed import Feed, TooFewError
from edgefl_device.data.settings import ENDLESS, PRIVATE
from edgefl_device.engines.runtime import Runtime
from edgefl_device.privacy import Guard
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.storage.batches import Batches
from edgefl_device.storage.models import ModelStore
from edgefl_device.storage.state import State, StateFolder
from edgefl_device.support.process import peak_memory, resident_memory, return_freed_memory, trim_memory
from edgefl_device.tasks.assignment import Done, program_of
from edgefl_device.tasks.failures import failure
from edgefl_device.tasks.local import LocalData, fit
from edgefl_device.tasks.memory import Budget, MemoryPlan, Needs, data_bytes, megabytes
from edgefl_device.tasks.screen import Screen
from edgefl_device.tasks.sensors import SensorCheck, check_sensors
from edgefl_device.tasks.work import Work

_TRAINING_SHARE = 0.7  # of the time left; the rest is for the upload
_NO_NEW_DATA = (Kind.KEEP_MODEL, Kind.MASKING)
_WORTH_OF_A_LABEL = 10_000  # in samples, so that an endless job takes it up at once
_LEAST_RECENT = 200  # samples; a histogram of fewer is mostly noise


class Worker:
    """A feed is asked before each round, and so is a function with `fresh`. `memory` limits the whole process."""

    def __init__(
        self,
        read: Callable[[ReaderSettings], Samples] | Feed,
        *,
        fresh: bool,
        overrides: Sequence[str],
        folder: Path,
        runtime: Runtime,
        memory: int | None = None,
        guard: Guard | None = None,
        book: AlarmBook | None = None,
    ) -> None:
        return_freed_memory()
        self.budget: Budget | None = None
        self.fitted: tuple[Needs, MemoryPlan] | None = None  # the latest task's
        self.compiling = False  # for the agent, which then asks for more time
        self._guard = guard or Guard(folder)
        self.private = self._guard.demands.epsilon is not None  # not even a count may leave without noise
        self.endless = self._detects = False
        self._batches, self._book, self._labels = Batches(1), book, 0
        self._checked: tuple[object, SensorCheck | None] = None, None
        self._read, self._fresh, self._overrides = read, fresh or isinstance(read, Feed), overrides
        self._folder, self._runtime, self._memory = folder, runtime, memory
        self._states, self._models = StateFolder(folder / "state"), ModelStore(folder, "onnx" if memory else None)
        self._settings = ReaderSettings()
        self._data: LocalData | None = None
        self._run = self._round = self._reads = 0
        self._trained: TrainedSet | None = None
        self._screen: Screen | None = None
        self._arrived: tuple[int, int] | None = None  # a feed's count at the first histogram, and at the latest
        self._adaptation, self._noted = "", gist(())

    def prepare(self, run: int, settings: str) -> None:
        """Read the data as the job says, unless this is the same run resumed."""
        self.endless, was_private = False, self.private
        with suppress(ValueError, AttributeError):
            self.endless = bool(json.loads(settings).get(ENDLESS))
            self.private = self._guard.demands.epsilon is not None or bool(json.loads(settings).get(PRIVATE))
        wanted = ReaderSettings.from_json(settings).overridden(self._overrides)
        self._detects = wanted.traits.needs_threshold
        if isinstance(self._read, Feed):
            self._read.begin(run, endless=self.endless, memory=self._memory)
        if self._data is None or (run, wanted, self.private) != (self._run, self._settings, was_private):
            self._run, self._settings, self._round = run, wanted, 1
            self.budget = self._data = self._arrived = None
            self._trained = TrainedSet(self._folder / "trained.bin", run) if self._fresh else None
            self._screen = (
                Screen(self._folder, run, self._book) if self._fresh and wanted.traits.needs_threshold else None
            )
            floor = 1 if self.private else self._guard.demands.min_summed
            self._batches = Batches(floor, self._folder / "batches.safetensors", run)
            if len(samples := self._load().samples) < floor:
                self._data = None
                raise TooFewError(f"It has {len(samples)} samples, and sends no sum of under {floor} (--min-summed).")
            log.info("Read %d samples of shape %s", len(samples), "×".join(map(str, samples.shape)))

    @property
    def arrived(self) -> int | None:
        """How many samples have come so far, if that is known."""
        if self.private or not isinstance(self._read, Feed):
            return None if self.private or self._fresh else 0
        return self._read.arrived + _WORTH_OF_A_LABEL * (self._book.labels if self._book else 0)

    @property
    def watches(self) -> bool:
        """Whether its alarms are of use without `--publish`."""
        return self.endless and self._detects

    def look(self) -> str:
        """Take in new data. Returns why none can come, if none can."""
        return self._read.poll() if isinstance(self._read, Feed) else ""

    def forget(self) -> None:
        """Make the next `prepare` read the data again."""
        self._data = None

    def finish(self, run: int, last_round: int | None) -> None:
        """The run is over. Raises if the model here could pass for its final one, and is not."""
        self._models.require_final(run, last_round)

    def perform(self, task: Task, blobs: dict[Role, bytes], wanted: Callable[[], bool]) -> bytes:
        try:
            self._compile(task, blobs)
            trim_memory()
            deadline = time.monotonic() + (_TRAINING_SHARE * task.seconds or math.inf)
            reply = self._reply(task, blobs, lambda: time.monotonic() > deadline or not wanted())
        except Exception as error:  # perhaps from a library or the user's own function; the next task may do better
            log.debug("The task failed", exc_info=True)
            reply = replace(failure(error), task=task.id)
        if self.budget:
            self._runtime.close_sessions()
        self._log(task, reply)
        return self._guard.released(blobs, _with_readings(reply)).encode()

    def _log(self, task: Task, reply: Reply) -> None:
        if error := reply.sections.get(Section.ERROR):
            log.warning("Round %d: %s", task.round, str(error, errors="replace"))
        if (notes := unpack_notes(reply.sections.get(Section.NOTE, b""))) and gist(notes) != self._noted:
            log.warning("Round %d: %s", task.round, "; ".join(notes))
            self._noted = gist(notes)
        if reply.steps:
            log.info("Round %d: %d steps in %.1f s, loss %.4f", task.round, reply.steps, reply.seconds, reply.loss)

    def _compile(self, task: Task, blobs: dict[Role, bytes]) -> None:
        self.compiling = Role.PROGRAM in blobs
        try:
            if self.compiling:
                self._runtime.prepare(program_of(task, blobs, self._runtime))
        finally:
            self.compiling = False

    def _reply(self, task: Task, blobs: dict[Role, bytes], stop: Callable[[], bool]) -> Reply:
        introduces = task.kind is Kind.DESCRIBE and Role.CLASSES not in blobs  # it may be asked again before round 1
        new_round = task.round > self._round and task.kind not in _NO_NEW_DATA
        if self._data is None or (self._fresh and new_round) or (introduces and isinstance(self._read, Feed)):
            self._load()
            self._round = max(self._round, task.round)
        self._folder.mkdir(parents=True, exist_ok=True)  # it may have been deleted
        done = self._work(task, blobs, stop)
        self.fitted = done.fitted
        if self.budget and done.fitted and task.kind.contributes:
            self._say_how_it_fits(self.budget, *done.fitted)
        if done.state is not None:
            self._states.save(task, done.state)
            self._models.outdate()
        if done.model_file is not None:
            self._models.keep(done.model_file, self._run, task.model_round, final=Option.INTERIM not in task.options)
        if task.kind.contributes and isinstance(self._read, Feed) and (notes := self._read.news()):
            notes += unpack_notes(done.reply.sections.get(Section.NOTE, b""))
            return replace(done.reply, sections={**done.reply.sections, Section.NOTE: pack_notes(notes)})
        return done.reply

    def _recent(self) -> int:
        """How many samples a histogram is to cover: those since the last, or 0 for all while none has been added."""
        if not isinstance(self._read, Feed):
            return 0
        now = self._read.arrived
        first, latest = self._arrived or (now, now)
        self._arrived = first, now
        return 0 if now == first else max(now - latest, _LEAST_RECENT)

    def _work(self, task: Task, blobs: dict[Role, bytes], stop: Callable[[], bool]) -> Done:
        """The old state is let go on return, before the new one is written."""
        assert self._data is not None
        trains = task.kind.contributes
        state = self._states.open(task) if trains or Option.PERSONAL in task.options else State()
        recent = self._recent() if Role.HISTOGRAM_SCALE in blobs else 0
        work = Work(task, blobs, state or State(), self._data, self._runtime, stop, self.budget, recent)
        done = self._guard.perform(work)
        if trains and Section.ERROR not in done.reply.sections and (check := self._sensors(work)):
            sections = {**done.reply.sections, Section.SENSORS: check.encode()}
            done = replace(done, reply=replace(done.reply, sections=sections))
        if state is None and trains:
            return replace(done, reply=replace(done.reply, remarks=done.reply.remarks | Remark.STATE_LOST))
        return done

    def _sensors(self, work: Work) -> SensorCheck | None:
        """Of all that it holds, alarms too. Ten samples more may change it, and one may not."""
        if self.private or not isinstance(self._read, Feed):
            return None
        if self._checked[0] != (key := (self._run, self._read.arrived // 10, work.task.blobs[Role.CONSTANTS])):
            program, samples = work.program, fit(work.data.samples, work.classes, work.columns)[0]
            slots = [slot for slot in map(program.constant, ("<mean>", "<deviation>")) if slot]
            fleet = np.stack([slot.view(work.values.constants).ravel() for slot in slots]) if slots else None
            scaled = fleet is not None and fleet.shape == (2, samples.shape[0]) and fleet[0].any()
            path = self._folder / "sensors.safetensors"
            self._checked = (
                key,
                check_sensors(samples, fleet if scaled and not program.own_scaling else None, path, self._run),
            )
        return self._checked[1]

    def _say_how_it_fits(self, budget: Budget, needs: Needs, plan: MemoryPlan) -> None:
        if (adaptation := " and ".join(plan.adaptations(needs))) not in ("", self._adaptation):
            log.info("To stay within %s, this device %s", megabytes(budget.limit), adaptation)
        self._adaptation = adaptation

    def _load(self) -> LocalData:
        if isinstance(self._read, Feed):
            samples = self._read.refresh(self._settings)
            labels, self._labels = self._labels, self._book.labels if self._book else 0
            if self._data and self._data.samples is samples and labels == self._labels:
                return self._data
        else:
            self._data = None  # so that two copies are never held
            samples = self._read(self._settings)
        self._runtime.forget_features()
        self._reads += 1
        records = self._trained, self._screen, self._batches
        self._data = LocalData(samples, self._settings, self._reads, *records, unfiltered=self.private)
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
