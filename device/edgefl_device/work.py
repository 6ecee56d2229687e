"""A device's work: (task, state) -> (reply, state). Real and simulated devices both run this."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role, Selector, Task
from edgefl_broker.protocol.wire import unpack_names
from edgefl_device.codecs import codec_with
from edgefl_device.data import Samples
from edgefl_device.describe import describe
from edgefl_device.engines import Data, Trained
from edgefl_device.inference import Runtime
from edgefl_device.local import LocalData, Parts, WithShared
from edgefl_device.memory import Budget, MemoryPlan, Needs
from edgefl_device.objectives import metrics_of
from edgefl_device.objectives.prototypes import class_statistics
from edgefl_device.payloads import Floats, to_array, to_bytes
from edgefl_device.program import Program, Values
from edgefl_device.selection import selection
from edgefl_device.state import State


@dataclass(frozen=True)
class Done:
    reply: Reply
    state: State | None = None  # after training
    model_file: bytes | None = None  # after KEEP_MODEL
    fitted: tuple[Needs, MemoryPlan] | None = None  # after running a program


@dataclass(frozen=True)
class Work:
    task: Task
    blobs: Mapping[Role, bytes]
    state: State
    data: LocalData
    runtime: Runtime
    stop: Callable[[], bool] | None = None
    budget: Budget | None = None

    def perform(self) -> Done:
        """Do the task. What the user can mend comes back as a reply that names it."""
        start = time.monotonic()
        try:
            done = self._dispatch()
        except EdgeflError as error:
            done = Done(failure(str(error)))
        return replace(done, reply=replace(done.reply, task=self.task.id, seconds=time.monotonic() - start))

    def _dispatch(self) -> Done:
        if self.task.kind is Kind.DESCRIBE:
            samples = self._parts.train if Role.CLASSES in self.blobs else self.data.samples
            return Done(describe(self.task, self.blobs, samples))
        if self.task.kind is Kind.KEEP_MODEL:
            return Done(Reply(), model_file=self._model_file())
        if self.budget:
            self.runtime.confine(self._plan.at_once, self._plan.feature_bytes)
        if self.task.kind is Kind.TRAIN:
            done = self._train()
        elif self.task.kind is Kind.EVALUATE:
            done = Done(self._evaluate())
        else:
            done = Done(Reply(samples=len(self._parts.train), sections=self._statistics(self._values)))
        return replace(done, fitted=(self._needs, self._plan))

    def _train(self) -> Done:
        task, state, sections = self.task, self.state, self._note()
        trained, selected = self._take_steps()
        end = trained.values
        if not (np.isfinite(end.weights).all() and np.isfinite(end.buffers).all()):
            raise EdgeflError("training diverged: the weights are no longer finite. Lower training.learning_rate")
        if Option.CLASS_MEANS in task.options:
            sections |= self._statistics(end)
        if Option.PERSONAL in task.options:
            state = replace(state, personal=np.concatenate([end.weights, end.buffers]))

        # From here on vectors are overwritten once they have served, since each is as large as the model.
        moved = np.subtract(end.weights, self._values.weights, out=end.weights)
        if Role.CONTROL in self.blobs:
            sections[Section.CONTROL_CHANGE], control = self._control_change(moved, trained.steps)
            state = replace(state, control=control)
        if Option.PERSONAL not in task.options:
            sections[Section.UPDATE], residual = self._update(moved if selected is None else selected)
            sections[Section.BUFFERS] = to_bytes(end.buffers)
            state = replace(state, lineage=task.lineage, residual=residual)
        reply = Reply(
            remarks=Remark.CUT_SHORT if trained.steps < self._needs.steps else Remark(0),
            codec=task.codec,
            samples=self._needs.trained,
            steps=trained.steps,
            loss=trained.loss,
            sections=sections,
        )
        return Done(reply, state)

    def _take_steps(self) -> tuple[Trained, Floats | None]:
        """The trained values and, where the task selects among the steps, the update that they make."""
        task, program, plan = self.task, self._program, self._plan
        data: Data = self._training_samples
        if program.cached_features:
            data = self.runtime.features(program, self._values, self._parts.train, (self.data.key, "train"))
        chosen = None
        if task.selector is not Selector.ALL:
            chosen = selection(
                task.selector,
                size=program.weight_count,
                steps=self._needs.steps,
                keep=task.keep,
                window=plan.window,
                seed=task.recipe.seed,
                numba=plan.numba,
            )
        trained = self.runtime.engine(program).train(
            self._values,
            data,
            task.recipe,
            correction=self._control - self._own_control if Role.CONTROL in self.blobs else None,
            prototypes=self._prototypes,
            on_step=chosen.add if chosen else None,
            micro_batch=plan.micro_batch(self._needs),
            stop=self.stop,
        )
        if self.budget:
            self.runtime.close_sessions()
        with np.errstate(all="ignore"):
            return trained, chosen.update() if chosen else None

    def _update(self, change: Floats) -> tuple[bytes, Floats]:
        """The change with what quantization dropped before, and what it drops now."""
        state = self.state
        if state.lineage == self.task.lineage and state.residual.size == change.size:
            change += state.residual
        codec = codec_with(self.task.codec)
        packed, sent = codec.encode(change)
        return packed, State().residual if codec.lossless else np.subtract(change, sent, out=change)

    def _control_change(self, moved: Floats, steps: int) -> tuple[bytes, Floats]:
        """It moves c_i by what was sent rather than what was meant, so that the fleet's control stays our mean."""
        recipe = self.task.recipe
        change = moved / np.float32(-recipe.learning_rate * effective_steps(steps, recipe.momentum))
        change -= self._control
        packed, sent = codec_with(self.task.codec).encode(change)
        return packed, np.add(self._own_control, sent, out=change)

    def _evaluate(self) -> Reply:
        part = "train" if Option.ON_TRAINING_PART in self.task.options else "validation"
        samples = getattr(self._parts, part)
        outputs = self.runtime.outputs(self._program, self._values, samples, (self.data.key, part))
        metrics = metrics_of(self._program)
        sums, loss = metrics.sums(outputs, self._program, self._prototypes)
        sections = metrics.sections(sums, detailed=Option.LABEL_COUNTS in self.task.options)
        return Reply(samples=len(samples), loss=loss, sections=sections)

    def _statistics(self, values: Values) -> dict[Section, bytes]:
        outputs = self.runtime.outputs(self._program, values, self._parts.train, (self.data.key, "train"))
        return class_statistics(outputs, self._program, self.task.options)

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
        notes = self._parts.notes()
        if self._plan.window < self._needs.window:
            notes.append(f"chose among {self._plan.window} steps at a time, to stay within its --memory")
        return {Section.NOTE: "; ".join(notes).encode()[:1000]} if notes else {}

    @cached_property
    def _training_samples(self) -> Samples | WithShared:
        own = self._parts.train
        return WithShared(own, self.blobs[Role.SHARED_SAMPLES]) if Role.SHARED_SAMPLES in self.blobs else own

    @cached_property
    def _needs(self) -> Needs:
        return Needs(self.task, self._program, len(self.data.samples), len(self._training_samples))

    @cached_property
    def _plan(self) -> MemoryPlan:
        return self.budget.plan(self._needs) if self.budget else MemoryPlan(window=self._needs.window)

    @cached_property
    def _parts(self) -> Parts:
        return self.data.parts(unpack_names(self._blob(Role.CLASSES)), unpack_names(self.blobs.get(Role.COLUMNS, b"")))

    @cached_property
    def _program(self) -> Program:
        data = self._blob(Role.PROGRAM)
        program = self.runtime.program(self.task.blobs[Role.PROGRAM].digest, data)
        if program.shape != self._parts.train.shape:
            raise EdgeflError(f"its samples have the shape {self._parts.train.shape}, the fleet's {program.shape}")
        if program.outputs != self._parts.train.targets(slice(0)).shape[1]:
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
    def _control(self) -> Floats:
        return self._array(Role.CONTROL, self._program.weight_count)

    @property
    def _own_control(self) -> Floats:
        own = self.state.control
        return own if own.size == self._program.weight_count else np.zeros(1, dtype=np.float32)

    @property
    def _prototypes(self) -> Floats | None:
        shape = (self._program.outputs, self._program.feature_width)
        return self._array(Role.PROTOTYPES, *shape) if Role.PROTOTYPES in self.blobs else None

    def _array(self, role: Role, *shape: int) -> Floats:
        return to_array(self._blob(role), shape)

    def _blob(self, role: Role) -> bytes:
        if role not in self.blobs:
            raise ProtocolError(f"the task names no {role.name} blob")
        return self.blobs[role]


def failure(reason: str) -> Reply:
    return Reply(sections={Section.ERROR: reason.encode()[:1000]})


def effective_steps(steps: int, momentum: float) -> float:
    """How far that many SGD steps go along a constant gradient, in learning rates (Wang et al., 2020)."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
