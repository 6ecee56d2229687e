"""A task as one device sees it: its blobs decoded, checked, and fitted to the device's data and memory."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgefl_broker.errors import ProtocolError, TellableError
from edgefl_broker.protocol.replies import Reply
from edgefl_broker.protocol.tasks import Option, Role, Task
from edgefl_broker.protocol.wire import unpack_names
from edgefl_device.data import Samples
from edgefl_device.engines.runtime import Runtime
from edgefl_device.program import Program, Values
from edgefl_device.storage.batches import TRAINING, VALIDATION
from edgefl_device.storage.state import State
from edgefl_device.support.payloads import Floats, to_array
from edgefl_device.tasks.local import LocalData, Parts, WithShared
from edgefl_device.tasks.memory import Budget, MemoryPlan, Needs
from edgefl_device.tasks.summable import Summable, are_readings, summable
from edgefl_device.tasks.thresholds import with_own_scaling


@dataclass(frozen=True)
class Done:
    reply: Reply
    state: State | None = None  # after a task that contributes
    model_file: bytes | None = None  # to keep
    fitted: tuple[Needs, MemoryPlan] | None = None  # after running a program


@dataclass(frozen=True)
class Assignment:
    task: Task
    blobs: Mapping[Role, bytes]
    state: State
    data: LocalData
    runtime: Runtime
    stop: Callable[[], bool] | None = None
    budget: Budget | None = None
    recent: int = 0  # how many of the newest samples histograms are to cover; 0 for all

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return unpack_names(self.blob(Role.CLASSES))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return unpack_names(self.blobs.get(Role.COLUMNS, b""))

    @cached_property
    def parts(self) -> Parts:
        return self.data.parts(self.classes, self.columns)

    @property
    def floor(self) -> int:
        return self.data.batches.floor

    @cached_property
    def summable(self) -> Summable:
        options, traits, shape = self.task.options, self.data.settings.traits, self.parts.train.shape
        program = self.program if Role.PROGRAM in self.blobs else None
        frozen = program.frozen if program else Option.ALL_PARTS in options
        plain = are_readings(shape) or bool(program and not frozen and program.feature_width == math.prod(shape))
        by_class = traits.has_classes and plain and bool(program or Option.BY_CLASS in options)
        kind = {"detects": traits.needs_threshold, "targets": traits.has_targets}
        return summable(self.parts, self.data.batches, all_parts=frozen, by_class=by_class, **kind)

    @cached_property
    def scored(self) -> Samples:
        """What scores are measured on. Errors in numbers are sums of readings too; right answers are only counted."""
        traits = self.data.settings.traits
        if self.floor <= 1 or not (traits.has_targets or (traits.has_classes and self.program.frozen)):
            return self.parts.scored
        sides = self.summable.sides["validation"]
        return self.summable.of("validation", sides == VALIDATION if traits.has_targets else sides != TRAINING)

    @cached_property
    def training_samples(self) -> Samples | WithShared:
        own = self.parts.train
        return WithShared(own, self.blobs[Role.SHARED_SAMPLES]) if Role.SHARED_SAMPLES in self.blobs else own

    @cached_property
    def program(self) -> Program:
        self.blob(Role.PROGRAM)
        program = program_of(self.task, self.blobs, self.runtime)
        if program.shape != self.parts.train.shape:
            raise TellableError(f"its samples have the shape {self.parts.train.shape}, the fleet's {program.shape}")
        if program.outputs != self.parts.train.targets(slice(0)).shape[1]:
            raise ProtocolError("the task's program and class list disagree")
        return program

    @cached_property
    def values(self) -> Values:
        program = self.program
        model = self.array(Role.MODEL, program.weight_count + program.buffer_count)
        if Option.PERSONAL in self.task.options and (own := _widened(self.state.personal, program)).size == model.size:
            model = own
        constants = self.array(Role.CONSTANTS, program.constant_count)
        values = Values(model[: program.weight_count], model[program.weight_count :], constants)
        return with_own_scaling(program, values, self.parts.train)

    @property
    def prototypes(self) -> Floats | None:
        shape = (self.program.outputs, self.program.feature_width)
        return self.array(Role.PROTOTYPES, *shape) if Role.PROTOTYPES in self.blobs else None

    @cached_property
    def needs(self) -> Needs:
        engine = None if self.program.frozen else self.runtime.engine(self.program)
        return Needs(self.task, self.program, len(self.data.samples), len(self.training_samples), engine)

    @cached_property
    def plan(self) -> MemoryPlan:
        return self.budget.plan(self.needs) if self.budget else MemoryPlan(window=self.needs.window)

    def confined(self) -> tuple[Needs, MemoryPlan]:
        """Call before running the program, to hold it to the device's memory."""
        if self.budget:
            self.runtime.confine(self.plan.at_once, self.plan.feature_bytes)
        return self.needs, self.plan

    def array(self, role: Role, *shape: int) -> Floats:
        return to_array(self.blob(role), shape)

    def blob(self, role: Role) -> bytes:
        if role not in self.blobs:
            raise ProtocolError(f"the task names no {role.name} blob")
        return self.blobs[role]


def _widened(own: Floats, program: Program) -> Floats:
    """Weights from before classes were added. Each new class gets the mean of the others' in the last layer."""
    head = sorted(filter(None, program.head or ()), key=lambda slot: slot.offset)
    each = sum(slot.size for slot in head) // program.outputs
    new, rest = divmod(program.weight_count + program.buffer_count - own.size, each or 1)
    if not each or rest or not 0 < new < program.outputs:
        return own
    for slot in head:
        end = slot.offset + slot.size // program.outputs * (program.outputs - new)
        mean = own[slot.offset : end].reshape(program.outputs - new, -1).mean(axis=0)
        own = np.insert(own, end, np.tile(mean, new))
    return own


def program_of(task: Task, blobs: Mapping[Role, bytes], runtime: Runtime) -> Program:
    return runtime.program(task.blobs[Role.PROGRAM].digest, blobs[Role.PROGRAM], blobs.get(Role.LAYERS, b""))
