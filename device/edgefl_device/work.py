"""A device's work: (task, state) -> (reply, state). Real and simulated devices both run this."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.recipe import Recipe
from edgefl_broker.replies import Remark, Reply, Section
from edgefl_broker.tasks import Kind, Option, Role, Selector, Task
from edgefl_broker.wire import unpack_names
from edgefl_device.data import Samples
from edgefl_device.describe import describe
from edgefl_device.inference import Features, Runtime, class_statistics, score
from edgefl_device.local import LocalData, Parts, WithShared
from edgefl_device.payloads import Floats, pack, to_array, to_bytes
from edgefl_device.program import Program, Values
from edgefl_device.selection import selection
from edgefl_device.state import State


@dataclass(frozen=True)
class Done:
    reply: Reply
    state: State | None = None  # after training
    model_file: bytes | None = None  # after KEEP_MODEL


@dataclass(frozen=True)
class Work:
    task: Task
    blobs: Mapping[Role, bytes]
    state: State
    data: LocalData
    runtime: Runtime
    stop: Callable[[], bool] | None = None

    def perform(self) -> Done:
        """Do the task. What the user can mend comes back as a reply that names it."""
        start = time.monotonic()
        try:
            done = self._dispatch()
        except EdgeflError as error:
            done = Done(failure(str(error)))
        return replace(done, reply=replace(done.reply, task=self.task.id, seconds=time.monotonic() - start))

    def _dispatch(self) -> Done:
        match self.task.kind:
            case Kind.DESCRIBE:
                samples = self._parts.train if Role.CLASSES in self.blobs else self.data.samples
                return Done(describe(self.task, self.blobs, samples))
            case Kind.TRAIN:
                return self._train()
            case Kind.EVALUATE:
                return Done(self._evaluate())
            case Kind.CLASS_STATISTICS:
                return Done(Reply(samples=len(self._parts.train), sections=self._statistics(self._values)))
            case Kind.KEEP_MODEL:
                return Done(Reply(), model_file=self._model_file())

    def _train(self) -> Done:
        task, start, size = self.task, self._values, self._program.weight_count
        data = self._training_data()
        planned = planned_steps(len(data.labels), task.recipe)
        correction = None
        if Role.CONTROL in self.blobs:
            own_control = self.state.control if self.state.control.size == size else np.zeros(size, dtype=np.float32)
            correction = self._array(Role.CONTROL, size) - own_control
        chosen = None
        if task.selector is not Selector.ALL:
            memory = task.herding_kib * 1024
            chosen = selection(
                task.selector, size=size, steps=planned, keep=task.keep, memory=memory, seed=task.recipe.seed
            )

        trained = self.runtime.trainer(self._program).train(
            start,
            data,
            task.recipe,
            correction=correction,
            prototypes=self._prototypes,
            on_step=chosen.add if chosen else None,
            stop=self.stop,
        )
        end = trained.values
        if not (np.isfinite(end.weights).all() and np.isfinite(end.buffers).all()):
            raise EdgeflError("training diverged: the weights are no longer finite. Lower training.learning_rate")

        state, sections = self.state, self._note()
        if Option.PERSONAL in task.options:
            state = replace(state, personal=np.concatenate([end.weights, end.buffers]))
        else:
            update = chosen.update() if chosen else end.weights - start.weights
            if state.lineage == task.lineage and state.residual.size == size:
                update = update + state.residual
            sections[Section.UPDATE], sent = pack(update, task.bits)
            sections[Section.BUFFERS] = to_bytes(end.buffers)
            state = replace(state, lineage=task.lineage, residual=(update - sent)[: size if task.bits < 32 else 0])
        if correction is not None:
            distance = task.recipe.learning_rate * effective_steps(trained.steps, task.recipe.momentum)
            change = (start.weights - end.weights) / np.float32(distance) - correction - own_control
            # Move by what was sent rather than what was meant, so that the fleet's control stays our mean.
            sections[Section.CONTROL_CHANGE], sent = pack(change, task.bits)
            state = replace(state, control=own_control + sent)
        if Option.CLASS_MEANS in task.options:
            sections |= self._statistics(end)
        reply = Reply(
            remarks=Remark.CUT_SHORT if trained.steps < planned else Remark(0),
            bits=task.bits,
            samples=len(data.labels),
            steps=trained.steps,
            loss=trained.loss,
            sections=sections,
        )
        return Done(reply, state)

    def _training_data(self) -> Samples | WithShared | Features:
        own = self._parts.train
        if self._program.cached_features:
            return self.runtime.features(self._program, self._values, own, (self.data.key, "train"))
        return WithShared(own, self.blobs[Role.SHARED_SAMPLES]) if Role.SHARED_SAMPLES in self.blobs else own

    def _evaluate(self) -> Reply:
        part = "train" if Option.ON_TRAINING_PART in self.task.options else "validation"
        samples = getattr(self._parts, part)
        outputs = self.runtime.outputs(self._program, self._values, samples, (self.data.key, part))
        result = score(outputs, self._program.classes, self._prototypes)
        sections = {Section.CORRECT: to_bytes([result.correct.sum()], "<u4")}
        if Option.LABEL_COUNTS in self.task.options:
            sections = {
                Section.CORRECT: to_bytes(result.correct, "<u4"),
                Section.LABEL_COUNTS: to_bytes(result.seen, "<u4"),
            }
        return Reply(samples=len(samples), loss=result.loss, sections=sections)

    def _statistics(self, values: Values) -> dict[Section, bytes]:
        program, scatter = self._program, Option.FEATURE_SCATTER in self.task.options
        outputs = self.runtime.outputs(program, values, self._parts.train, (self.data.key, "train"))
        found = class_statistics(outputs, program.classes, program.feature_width, scatter=scatter)
        sections = {Section.HELD_CLASSES: to_bytes(found.held, "<u4"), Section.CLASS_MEANS: to_bytes(found.means)}
        if Option.LABEL_COUNTS in self.task.options:
            sections[Section.LABEL_COUNTS] = to_bytes(found.counts, "<u4")
        if found.scatter is not None:
            sections[Section.FEATURE_SCATTER] = to_bytes(found.scatter[np.triu_indices(program.feature_width)])
        return sections

    def _model_file(self) -> bytes:
        model = self._blob(Role.MODEL_FILE)
        if Option.PERSONAL not in self.task.options or not self.state.personal.size:
            return model
        layout = self._blob(Role.MODEL_FILE_LAYOUT)
        own, filled, taken = to_bytes(self.state.personal), bytearray(model), 0
        for offset, length in to_array(layout, (len(layout) // 8, 2), "<u4").tolist():
            if offset:
                filled[offset : offset + length] = own[taken : taken + length]
            taken += length
        if taken != len(own) or len(filled) != len(model):
            raise ProtocolError("the model file does not fit this device's own weights")
        return bytes(filled)

    def _note(self) -> dict[Section, bytes]:
        if not (strays := self._parts.strays):
            return {}
        listed = ", ".join(f'"{name}" ({count})' for name, count in list(strays.items())[:10])
        note = f"left out samples of classes that are new since the start: {listed}. Start a new run to learn them"
        return {Section.NOTE: note.encode()[:1000]}

    @cached_property
    def _parts(self) -> Parts:
        return self.data.parts(unpack_names(self._blob(Role.CLASSES)), unpack_names(self.blobs.get(Role.COLUMNS, b"")))

    @cached_property
    def _program(self) -> Program:
        data = self._blob(Role.PROGRAM)
        program = self.runtime.program(self.task.blobs[Role.PROGRAM].digest, data)
        if program.shape != self._parts.train.shape:
            raise EdgeflError(f"its samples have the shape {self._parts.train.shape}, the fleet's {program.shape}")
        if program.classes != len(self._parts.train.classes):
            raise ProtocolError("the task's program and class list disagree")
        return program

    @cached_property
    def _values(self) -> Values:
        program = self._program
        model = self._array(Role.MODEL, program.weight_count + program.buffer_count)
        if Option.PERSONAL in self.task.options and self.state.personal.size == model.size:
            model = self.state.personal
        constants = self._array(Role.CONSTANTS, program.constant_count)
        return Values(model[: program.weight_count], model[program.weight_count :], constants)

    @property
    def _prototypes(self) -> Floats | None:
        shape = (self._program.classes, self._program.feature_width)
        return self._array(Role.PROTOTYPES, *shape) if Role.PROTOTYPES in self.blobs else None

    def _array(self, role: Role, *shape: int) -> Floats:
        return to_array(self._blob(role), shape)

    def _blob(self, role: Role) -> bytes:
        if role not in self.blobs:
            raise ProtocolError(f"the task names no {role.name} blob")
        return self.blobs[role]


def failure(reason: str) -> Reply:
    return Reply(sections={Section.ERROR: reason.encode()[:1000]})


def planned_steps(samples: int, recipe: Recipe) -> int:
    steps = recipe.epochs * -(-samples // recipe.batch_size)
    return min(steps, recipe.max_steps or steps)


def effective_steps(steps: int, momentum: float) -> float:
    """How far that many SGD steps go along a constant gradient, in learning rates (Wang et al., 2020)."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
