"""Tasks as they go out in a private job."""

from dataclasses import dataclass, replace
from typing import Any

from edgefl.fleet.descriptions import Introduction
from edgefl.fleet.packing import Blob, Packer
from edgefl.fleet.requests import Answer, Blobs, Request
from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Kind, Role, Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.privacy import shamir
from edgefl_device.privacy.steps import KEY, Start, Step
from edgefl_device.support.payloads import section, to_array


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
        return task, blobs | {Role.PRIVACY: Blob.of(self.terms)} if self.terms else blobs

    def read(self, device: str, task: Task, reply: Reply) -> Answer:
        answer: Any = self.inner.read(device, task, reply)
        if self.terms and isinstance(answer, Introduction) and not answer.classes:
            answer = replace(answer, classes=self.classes)
        return answer  # type: ignore[no-any-return]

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


@dataclass(frozen=True, eq=False)
class HeldBack(Request[Entry]):
    """Do the task, keep its result, and send only the keys for a masked sum."""

    KIND = Kind.MASKING

    inner: Request[Any]
    start: Start
    vectors: int

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task, blobs = self.inner.pack(packer, config)
        return task, blobs | {Role.MASKING: Blob.of(self.start.encode())}

    def read(self, device: str, task: Task, reply: Reply) -> Entry:
        from edgefl_device.privacy.primitives import agree

        if task.kind is Kind.TRAIN and not reply.steps:
            raise ProtocolError("it claims to have taken no steps")
        with section(reply, Section.MASKING) as data:
            keys, exponents = bytes(data[: 2 * KEY]), to_array(data[2 * KEY :], (self.vectors,), "i1").tolist()
            agree(shamir.new_secret(), (keys[:KEY], keys[KEY:]), b"")  # a bad key would fail all its neighbours
        rates = task.config.learning_rate, task.config.weight_decay
        return Entry(device, task.id, reply.samples, reply.steps, reply.loss, keys, exponents, *rates)

    @property
    def reply_bytes(self) -> int:
        return 2 * KEY + self.vectors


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
