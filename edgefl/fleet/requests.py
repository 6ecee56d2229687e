"""The tasks that a strategy can give. Each knows its wire form, and how to check its reply."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgefl.fleet import results
from edgefl.fleet.model import Model
from edgefl.fleet.packing import Blob, Packer, lineage
from edgefl.fleet.results import ClassScores, Evaluation, Increment, Statistics, Update
from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role, Selector, Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.codecs import CODECS
from edgefl_device.data import Samples
from edgefl_device.objectives import metrics_of
from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.program import ANOMALY, Program
from edgefl_device.support.payloads import Floats, section_array
from edgefl_device.tasks.local import pack_shared

Answer = TypeVar("Answer")
Blobs = dict[Role, Blob]


class Request(ABC, Generic[Answer]):
    KIND: ClassVar[Kind]
    NEEDS_SAMPLES: ClassVar[bool] = True

    @property
    def summed(self) -> bool:
        """As `Task.summed` will be."""
        return self.KIND.summed

    @abstractmethod
    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]: ...

    @abstractmethod
    def read(self, device: str, task: Task, reply: Reply) -> Answer:
        """Raises ProtocolError with the reason to reject the reply."""

    @property
    @abstractmethod
    def reply_bytes(self) -> int:
        """The most that the arrays of an honest reply can take."""


class Confirmed(Request[str]):
    """Its answer is only which device has done it."""

    reply_bytes = 0

    def read(self, device: str, task: Task, reply: Reply) -> str:
        return device


def flags(**wanted: bool) -> Option:
    return Option(sum(Option[name.upper()] for name, on in wanted.items() if on))


def optional(packer: Packer, **arrays: NDArray[np.generic] | None) -> Blobs:
    return {Role[name.upper()]: packer.blob(array) for name, array in arrays.items() if array is not None}


def _with_fit(packer: Packer, model: Model) -> Blobs:
    if packer.to_board:  # it fits no weights of its own
        return packer.validated(model)
    return packer.model(model) | ({Role.FIT: packer.blob(model.fit, bytes)} if model.fit else {})


def _needs_own_sums(model: Model) -> bool:
    """A device makes its own detector from them, and they are part of its state."""
    return model.program.frozen and model.program.loss == ANOMALY


def _statistics_bytes(program: Program) -> int:
    return 4 * program.outputs * (program.feature_width + 2)


@dataclass(frozen=True)
class Selection:
    """Send only some of the local steps."""

    selector: Selector
    keep: float
    memory: int


@dataclass(frozen=True, eq=False)
class Train(Request[Update]):
    """Train the model on the device's data, with the job's [training] settings, and send the change."""

    KIND = Kind.TRAIN

    model: Model
    _: KW_ONLY
    proximal: float = 0.0
    control: Floats | None = None  # SCAFFOLD's c: the device corrects each gradient by c − c_i
    selection: Selection | None = None
    shared: Callable[[], Samples] | None = None  # more samples to train on; they travel once
    steps: int | None = None  # in place of the job's epochs
    learning_rate: float | None = None

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        config = replace(config, proximal=self.proximal)
        if self.steps is not None:
            config = replace(config, epochs=self.steps, max_steps=self.steps)
        if self.learning_rate is not None:
            config = replace(config, learning_rate=self.learning_rate)
        if self.model.program.cached_features:
            config = replace(config, crop=0, flip=False)
        task = Task(kind=self.KIND, config=config, lineage=zlib.crc32(lineage(self.model).encode()))
        if chosen := self.selection:
            task = replace(task, selector=chosen.selector, keep=chosen.keep, herding_kib=chosen.memory // 1024)
        blobs = packer.model(self.model) | optional(packer, control=self.control)
        if (shared := self.shared) is not None:
            blobs[Role.SHARED_SAMPLES] = Blob.made_by(lambda: pack_shared(shared()))
        return task, blobs

    def read(self, device: str, task: Task, reply: Reply) -> Update:
        program = self.model.program
        if not reply.steps:
            raise ProtocolError("it claims to have taken no steps")
        change = results.packed(reply, Section.UPDATE, program.weight_count)
        control = None if self.control is None else results.packed(reply, Section.CONTROL_CHANGE, program.weight_count)
        buffers = results.buffers(reply, program)
        return Update(device, reply.samples, reply.steps, reply.loss, change, buffers, control, task.round)

    @property
    def reply_bytes(self) -> int:
        program = self.model.program
        vector = max(codec.most_bytes(program.weight_count) for codec in CODECS.values())
        return vector * (1 if self.control is None else 2) + 4 * program.buffer_count


@dataclass(frozen=True, eq=False)
class TrainPersonal(Request[Statistics | None]):
    """Train the device's own model, which starts as `model` and never leaves it.

    With prototypes (a row of NaN where a class has none), features are pulled toward them, and the reply is each
    class's mean feature.
    """

    KIND = Kind.TRAIN

    model: Model
    _: KW_ONLY
    prototypes: Floats | None = None
    prototype_weight: float = 0.0

    @property
    def summed(self) -> bool:
        return self.prototypes is not None

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        options = flags(personal=True, class_means=self.prototypes is not None)
        task = Task(kind=self.KIND, options=options, config=replace(config, prototype_weight=self.prototype_weight))
        return task, packer.model(self.model) | optional(packer, prototypes=self.prototypes)

    def read(self, device: str, task: Task, reply: Reply) -> Statistics | None:
        if self.prototypes is None:
            return None
        return results.statistics(device, reply, self.model.program, counts=False, scatter=False)

    @property
    def reply_bytes(self) -> int:
        return _statistics_bytes(self.model.program)


@dataclass(frozen=True, eq=False)
class Evaluate(Request[Evaluation]):
    """Score a model on the device's validation part, or on its training part."""

    KIND, NEEDS_SAMPLES = Kind.EVALUATE, False

    model: Model
    _: KW_ONLY
    on_training_part: bool = False
    personal: bool = False
    prototypes: Floats | None = None
    by_class: bool = False
    predictions: bool = False

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        options = flags(on_training_part=self.on_training_part, personal=self.personal, label_counts=self.by_class)
        options |= flags(predictions=self.predictions, personal=_needs_own_sums(self.model) and not packer.to_board)
        blobs = _with_fit(packer, self.model) | optional(packer, prototypes=self.prototypes)
        return Task(kind=self.KIND, options=options), blobs

    def read(self, device: str, task: Task, reply: Reply) -> Evaluation:
        sums = metrics_of(self.model.program).read(reply, self.model.program, detailed=self.by_class)
        correct, own = int(np.sum(sums.get("correct", 0))), results.own_figures(reply, self.model.program)
        return Evaluation(device, reply.samples, correct, reply.loss, sums, *own)

    @property
    def reply_bytes(self) -> int:
        return metrics_of(self.model.program).most_bytes(self.model.program)


@dataclass(frozen=True, eq=False)
class CountByClass(Request[ClassScores]):
    """How many validation samples of each class a model gets right. Only the fleet's total is wanted."""

    KIND, NEEDS_SAMPLES, summed = Kind.EVALUATE, False, True

    model: Model
    _: KW_ONLY
    personal: bool = False
    prototypes: Floats | None = None

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task = Task(kind=self.KIND, options=flags(personal=self.personal, label_counts=True, summed=True))
        return task, packer.model(self.model) | optional(packer, prototypes=self.prototypes)

    def read(self, device: str, task: Task, reply: Reply) -> ClassScores:
        sums = metrics_of(self.model.program).read(reply, self.model.program, detailed=True)
        return ClassScores(sums["seen"], sums["correct"])

    @property
    def reply_bytes(self) -> int:
        return 8 * self.model.program.outputs


@dataclass(frozen=True, eq=False)
class CountContradicted(Request[tuple[str, float | None]]):
    """The share of a device's samples that a model gets wrong, in classes that it gets right elsewhere.

    A microcontroller cannot tell.
    """

    KIND, NEEDS_SAMPLES, reply_bytes = Kind.EVALUATE, False, 8

    model: Model
    recall: Floats
    on_training_part: bool = False

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task = Task(kind=self.KIND, options=flags(on_training_part=self.on_training_part))
        return task, packer.model(self.model) | optional(packer, class_scores=self.recall)

    def read(self, device: str, task: Task, reply: Reply) -> tuple[str, float | None]:
        if Section.CONTRADICTED not in reply.sections:
            return device, None
        return device, float(section_array(reply, Section.CONTRADICTED, (1,), "<u4")[0]) / max(reply.samples, 1)


@dataclass(frozen=True, eq=False)
class ClassStatistics(Request[Statistics]):
    """Report each class's sample count and mean feature and, if asked, the features' scatter."""

    KIND = Kind.CLASS_STATISTICS

    model: Model
    _: KW_ONLY
    scatter: bool = False

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        options = flags(label_counts=True, feature_scatter=self.scatter)
        return Task(kind=self.KIND, options=options), packer.model(self.model)

    def read(self, device: str, task: Task, reply: Reply) -> Statistics:
        return results.statistics(device, reply, self.model.program, counts=True, scatter=self.scatter)

    @property
    def reply_bytes(self) -> int:
        width = self.model.program.feature_width
        return _statistics_bytes(self.model.program) + 2 * width * (width + 1) * self.scatter


@dataclass(frozen=True, eq=False)
class SumFeatures(Request[Increment]):
    """Report the sums of a frozen model's features, over the samples that the device has not counted yet."""

    KIND = Kind.FEATURE_SUMS

    model: Model
    _: KW_ONLY
    whole: bool  # over all of its samples, as if it had counted none
    lasting: bool  # it is to keep the sums, since its rows may leave
    apart: bool = False  # its sums are to judge a model of the others
    start: str = ""  # names what the coordinator holds

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        options = flags(all_sums=self.whole, keep_sums=self.lasting)
        return Task(kind=self.KIND, options=options), packer.model(self.model)

    def read(self, device: str, task: Task, reply: Reply) -> Increment:
        found = results.increment(device, reply, self.shape, self.apart)
        if self.whole and not found.senders[0].whole:
            raise ProtocolError("it sent only its newest sums, and was asked for all")
        return found

    @property
    def reply_bytes(self) -> int:
        return 2 * FeatureSums.most_bytes(*self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        program = self.model.program
        return program.feature_width, 0 if program.loss == ANOMALY else program.outputs


@dataclass(frozen=True, eq=False)
class KeepModel(Confirmed):
    """Keep a trained model: as an ONNX file if one is given, else as weights for the firmware's own program."""

    KIND, NEEDS_SAMPLES = Kind.KEEP_MODEL, False

    model: Model
    _: KW_ONLY
    file: bytes | None
    parts: bytes | None = None  # the file without its frozen layers, to send in its place
    layout: NDArray[np.uint32] | None = None  # where a device writes its own numbers into the file
    prototypes: Floats | None = None
    personal: bool = False
    interim: bool = False
    correction: float = 0.0  # the device is to fit a frozen model to its own samples, under this penalty

    def for_device(self, device: str) -> "KeepModel":
        return replace(self, correction=self.model.personal[device]) if device in self.model.personal else self

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        task = Task(kind=self.KIND, options=flags(personal=self.personal, interim=self.interim))
        if self.file is None:
            return task, packer.model(self.model) | optional(packer, prototypes=self.prototypes)
        own = self.model.program.own_constants or self.correction
        blobs = _with_fit(packer, self.model) if own else {}
        if Role.FIT in blobs:
            options = task.options | flags(personal=_needs_own_sums(self.model))
            task = replace(task, options=options, config=replace(task.config, weight_decay=self.correction))
        if self.parts is None:
            blobs[Role.MODEL_FILE] = packer.blob(self.file, bytes)
        else:
            blobs[Role.MODEL_FILE_PARTS] = packer.blob(self.parts, bytes)
            blobs[Role.CONSTANTS] = packer.blob(self.model.values.constants)
        if self.layout is not None and (own or self.personal):
            blobs[Role.MODEL_FILE_LAYOUT] = packer.blob(self.layout, lambda layout: layout.astype("<u4").tobytes())
        return task, blobs
