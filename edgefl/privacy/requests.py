"""Tasks as they go out in a private job."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgefl.fleet import results
from edgefl.fleet.descriptions import Introduction
from edgefl.fleet.packing import Blob, Packer
from edgefl.fleet.requests import Answer, Blobs, Request
from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Role, Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.codecs import expanded
from edgefl_device.privacy import shamir
from edgefl_device.privacy.contribution import Vectors
from edgefl_device.privacy.steps import KEY, Start, Step
from edgefl_device.support.payloads import section, section_array, to_array

_FLAGS = (Section.ALL_SUMS, Section.HELD_BACK, Section.NOTHING_NEW, Section.WHOLE_NOISE)

_UNMASKED = msgspec.msgpack.Decoder(list[tuple[str, memoryview]])


@dataclass(frozen=True, eq=False)
class Announced(Request[Answer]):
    """Any task, with the job's protections named, so that a device can hold the coordinator to them."""

    inner: Request[Answer]
    terms: bytes
    masked: bool
    classes: tuple[str, ...]  # the job's; under differential privacy a device names none

    def __post_init__(self) -> None:
        object.__setattr__(self, "NEEDS_SAMPLES", self.inner.NEEDS_SAMPLES)

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task, blobs = self.inner.pack(packer, config)
        if self.masked and Role.MASKING not in blobs:
            if task.summed:
                raise EdgeflError(f"With [privacy], a {type(self.inner).__name__} would leave a device unmasked.")
            blobs = blobs | {Role.MASKING: Blob.of(Start().encode())}
        return task, {Role.PRIVACY: Blob.of(self.terms)} | blobs if self.terms else blobs

    def read(self, device: str, task: Task, reply: Reply) -> Answer:
        answer: Any = self.inner.read(device, task, reply)
        if self.terms and isinstance(answer, Introduction) and not answer.classes:
            answer = replace(answer, classes=self.classes)
        return answer  # type: ignore[no-any-return]

    @property
    def reply_bytes(self) -> int:
        return self.inner.reply_bytes


@dataclass(frozen=True, eq=False)
class OnTerms(Request[Answer]):
    """A task with noise of its own."""

    inner: Request[Answer]
    terms: bytes

    def __post_init__(self) -> None:
        object.__setattr__(self, "KIND", self.inner.KIND)

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task, blobs = self.inner.pack(packer, config)
        return task, blobs | {Role.PRIVACY: Blob.of(self.terms)}

    def read(self, device: str, task: Task, reply: Reply) -> Answer:
        return self.inner.read(device, task, reply)

    @property
    def reply_bytes(self) -> int:
        return self.inner.reply_bytes


@dataclass(frozen=True)
class Entry:
    """What a device says openly of the result that it holds back."""

    device: str
    task: int
    samples: int
    steps: int
    loss: float
    keys: bytes
    exponents: list[int]
    learning_rate: float
    weight_decay: float
    # Format 2 of the journal.
    remarks: int = 0
    sections: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, device: str, task: Task, reply: Reply, keys: bytes = b"", exponents: Sequence[int] = ()) -> "Entry":
        said = {int(tag): bytes(reply.sections[tag][:4]) for tag in _FLAGS if tag in reply.sections}
        figures = reply.samples, reply.steps, reply.loss
        rates = task.config.learning_rate, task.config.weight_decay
        return cls(device, task.id, *figures, keys, list(exponents), *rates, int(reply.remarks), said)

    @property
    def reply(self) -> Reply:
        said = {Section(tag): data for tag, data in self.sections.items()}
        work: dict[str, Any] = {"samples": self.samples, "steps": self.steps, "loss": self.loss}
        return Reply(task=self.task, remarks=Remark(self.remarks), sections=said, **work)


class Held(NamedTuple):
    entry: Entry
    vectors: Vectors = ()  # unless they are masked
    seed: int = 0


@dataclass(frozen=True, eq=False)
class HeldBack(Request[Held]):
    """Do the task, keep its result, and send only the keys for a masked sum. A rehearsal sends the result too."""

    KIND = Kind.MASKING

    inner: Request[Any]
    start: Start
    exponents: int
    rehearsed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "NEEDS_SAMPLES", self.inner.NEEDS_SAMPLES)

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task, blobs = self.inner.pack(packer, config)
        return task, blobs | {Role.MASKING: Blob.of(self.start.encode())}

    def read(self, device: str, task: Task, reply: Reply) -> Held:
        from edgefl_device.privacy.primitives import agree

        if task.kind is Kind.TRAIN and not reply.steps:
            raise ProtocolError("it claims to have taken no steps")
        if Section.HELD_BACK in reply.sections:
            section_array(reply, Section.HELD_BACK, (1,), "<u4")
        with section(reply, Section.MASKING) as data:
            keys, exponents = bytes(data[: 2 * KEY]), to_array(data[2 * KEY :], (self.exponents,), "i1").tolist()
            if not self.rehearsed:
                agree(shamir.new_secret(), (keys[:KEY], keys[KEY:]), b"")  # a bad key would fail all its neighbours
        arrays = _UNMASKED.decode(reply.sections[Section.UNMASKED]) if self.rehearsed else []
        vectors = [np.frombuffer(data, dtype) for dtype, data in arrays]
        return Held(Entry.of(device, task, reply, keys, exponents), vectors, task.config.seed)

    @property
    def reply_bytes(self) -> int:
        return 2 * KEY + self.exponents + self.rehearsed * self.inner.reply_bytes


@dataclass(frozen=True, eq=False)
class Unmasked(Request[Held]):
    """Under differential privacy without masks: the device adds all the noise, and sends its vector."""

    KIND = Kind.MASKING

    inner: Request[Any]
    size: int

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        return self.inner.pack(packer, config)

    def read(self, device: str, task: Task, reply: Reply) -> Held:
        coded = expanded(results.packed(reply, Section.UPDATE, self.size - 1)) if task.kind is Kind.TRAIN else ()
        vector = np.concatenate([coded, section_array(reply, Section.NOISY, (self.size - len(coded),))])
        return Held(Entry.of(device, task, reply), [vector])

    @property
    def reply_bytes(self) -> int:
        return 5 * self.size


@dataclass(frozen=True, eq=False)
class MaskingStep(Request[tuple[str, bytes | memoryview]]):
    KIND, NEEDS_SAMPLES = Kind.MASKING, False

    step: Step
    size: int

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task = Task(kind=self.KIND, config=TrainingConfig(seed=config.seed))
        return task, {Role.MASKING: Blob.of(self.step.encode())}

    def read(self, device: str, task: Task, reply: Reply) -> tuple[str, bytes | memoryview]:
        with section(reply, Section.MASKING) as data:
            to_array(data, (self.size,), "u1")
        return device, data

    @property
    def reply_bytes(self) -> int:
        return self.size
