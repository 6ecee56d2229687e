"""A device's work: (task, state) -> (reply, state). Real and simulated devices both run this."""

import time
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.data import Samples, relabel, reorder_columns
from edgefl_device.engines.predictor import holds_trained_weights
from edgefl_device.program import Values
from edgefl_device.program.model_parts import assemble
from edgefl_device.storage.state import State
from edgefl_device.tasks.assignment import Assignment
from edgefl_device.tasks.describe import describe
from edgefl_device.tasks.evaluate import evaluate
from edgefl_device.tasks.memory import MemoryPlan, Needs
from edgefl_device.tasks.thresholds import filled, with_own_threshold
from edgefl_device.tasks.train import DivergedError, effective_steps, statistics, train

__all__ = ["Done", "Work", "effective_steps", "failure"]

_MOST_NEW_CLASSES, _NEW_CLASS_BYTES = 100, 2000
_SAMPLES_OF_A_CLASS = 10  # fewer may be a slip of the pen


@dataclass(frozen=True)
class Done:
    reply: Reply
    state: State | None = None  # after training
    model_file: bytes | None = None  # after KEEP_MODEL
    fitted: tuple[Needs, MemoryPlan] | None = None  # after running a program


class Work(Assignment):
    def perform(self) -> Done:
        """Do the task. What the user can mend comes back as a reply that names it."""
        start, news = time.monotonic(), {}
        try:
            if self.task.kind is Kind.TRAIN:
                news = self._new_classes()
            done = self._dispatch()
        except EdgeflError as error:
            done = Done(failure(str(error), own=not isinstance(error, ProtocolError | DivergedError)))
        sections, seconds = {**done.reply.sections, **news}, time.monotonic() - start
        return replace(done, reply=replace(done.reply, task=self.task.id, seconds=seconds, sections=sections))

    def _dispatch(self) -> Done:
        if self.task.kind is Kind.DESCRIBE:
            samples = self.parts.train if Role.CLASSES in self.blobs else self.data.samples
            return Done(describe(self.task, self.blobs, samples, self._newest()))
        if self.task.kind is Kind.KEEP_MODEL:
            return Done(Reply(), model_file=self._model_file())
        if self.budget:
            self.runtime.confine(self.plan.at_once, self.plan.feature_bytes)
        if self.task.kind is Kind.TRAIN:
            done = Done(*train(self))
        elif self.task.kind is Kind.EVALUATE:
            key, options = self.data.key, self.task.options
            done = Done(evaluate(self.runtime, self.program, self.values, self.parts, key, options, self.prototypes))
        else:
            done = Done(Reply(samples=len(self.parts.train), sections=statistics(self, self.values)))
        return replace(done, fitted=(self.needs, self.plan))

    def _newest(self) -> Samples | None:
        samples = self.data.samples
        if not self.recent:
            return None
        return reorder_columns(samples.subset(np.arange(len(samples))[-self.recent :]), self.columns)

    def _new_classes(self) -> dict[Section, bytes]:
        """The classes that this device has and the fleet lacks, the most frequent first."""
        try:
            unknown_classes = self.parts.unknown_classes
        except EdgeflError:  # perhaps it has no others
            unknown_classes = relabel(self.data.samples, self.classes)[1]
        names = [
            name
            for name, count in Counter(unknown_classes).most_common(_MOST_NEW_CLASSES)
            if count >= _SAMPLES_OF_A_CLASS
        ]
        while len(pack_names(names)) > _NEW_CLASS_BYTES:
            names.pop()
        return {Section.CLASSES: pack_names(names)} if names else {}

    def _model_file(self) -> bytes:
        if Role.MODEL_FILE_PARTS in self.blobs:
            model = assemble(self.blobs[Role.MODEL_FILE_PARTS], self.blob(Role.CONSTANTS))
        else:
            model = self.blob(Role.MODEL_FILE)
        personal = Option.PERSONAL in self.task.options
        if personal and not self.state.personal.size and not holds_trained_weights(model):
            raise EdgeflError("it has no trained weights of its own, so it does not take this model")
        if Role.PROGRAM in self.blobs and self.program.own_constants:
            values = with_own_threshold(self.runtime, self.program, self.values, self.parts.train)
        elif personal and self.state.personal.size:
            values = Values(self.state.personal, self.state.personal[:0], self.state.personal[:0])
        else:
            return model
        return filled(model, self.blob(Role.MODEL_FILE_LAYOUT), values)


def failure(reason: str, *, own: bool = True) -> Reply:
    """`own` says that the cause is this device's disk, memory or data, and not the job."""
    return Reply(remarks=Remark.OWN_FAULT if own else Remark(0), sections={Section.ERROR: reason.encode()[:1000]})
