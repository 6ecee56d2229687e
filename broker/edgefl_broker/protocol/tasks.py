"""A task as it travels: fixed fields, and the names of the blobs that the device is to pull."""

import math
import struct
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from enum import IntEnum, IntFlag
from typing import ClassVar, Literal, NamedTuple

from typing_extensions import Self

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.capabilities import Capabilities, Capability
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.training import Optimizer, TrainingConfig
from edgefl_broker.protocol.wire import Cursor, digest_of, pack


class Kind(IntEnum):
    """Each kind of task: its id, the capability that it takes, whether it contributes, and its disclosure.

    One that contributes counts toward a round's quorum, and leaves state on the device. A "summed" result is of use
    only in a sum over devices, and secure aggregation hides it. A "public" one reaches the coordinator as it is.
    """

    DESCRIBE = 1, Capability.DESCRIBE, False, "public"
    TRAIN = 2, Capability.TRAIN, True, "summed"
    EVALUATE = 3, Capability.EVALUATE, False, "public"
    CLASS_STATISTICS = 4, Capability.CLASS_STATISTICS, False, "summed"
    KEEP_MODEL = 5, None, False, "public"
    MASKING = 6, Capability.SECURE_AGGREGATION, False, "public"  # a step of secure aggregation
    FEATURE_SUMS = 7, Capability.FEATURE_SUMS, True, "summed"

    capability: Capability | None
    contributes: bool
    summed: bool

    def __new__(
        cls, id: int, capability: Capability | None, contributes: bool, disclosure: Literal["summed", "public"]
    ) -> Self:
        kind = int.__new__(cls, id)
        kind._value_, kind.capability, kind.contributes = id, capability, contributes
        kind.summed = disclosure != "public"
        return kind


class Option(IntFlag):
    LABEL_COUNTS = 1 << 0  # the reply may say how many samples each class has
    CHANNEL_SUMS = 1 << 1
    PERSONAL = 1 << 2  # use the device's own weights; MODEL is only where they start
    ON_TRAINING_PART = 1 << 3
    FEATURE_SCATTER = 1 << 4
    CLASS_MEANS = 1 << 5  # after training, report each class's mean feature
    INTERIM = 1 << 6  # the model to keep is not the last: the job goes on
    TARGET_SUMS = 1 << 7
    PREDICTIONS = 1 << 8
    ALL_SUMS = 1 << 9  # the coordinator holds no sums of this device
    KEEP_SUMS = 1 << 10  # rows may leave, and their sums be asked for again
    SUMMED = 1 << 11  # a description or a score by class, of which only the fleet's total is wanted
    SKETCH = 1 << 12  # give each mean and deviation as the nearest power of two
    ALL_PARTS = 1 << 13  # the job sums the validation part too
    BY_CLASS = 1 << 14  # the job sums each class
    LISTED_CLASSES = 1 << 15  # the job names its classes, so the device need not


class Selector(IntEnum):
    ALL = 0
    HERDING = 1
    GRAB = 2
    RANDOM = 3


class CodecId(IntEnum):
    FLOAT32 = 32
    INT8 = 8
    INT4 = 4
    COMPACT = 1


class Role(IntEnum):
    CLASSES = 1
    COLUMNS = 2
    PROGRAM = 3
    CONSTANTS = 4
    MODEL = 5
    MODEL_BASE = 6  # named only, never pulled: the earlier model that MODEL_DIFFERENCE applies to
    MODEL_DIFFERENCE = 7
    CONTROL = 8
    PROTOTYPES = 9
    SHARED_SAMPLES = 10
    HISTOGRAM_SCALE = 11
    MODEL_FILE = 12
    MODEL_FILE_LAYOUT = 13
    LAYERS = 14
    PRIVACY = 15
    MASKING = 16
    MODEL_FILE_PARTS = 17  # MODEL_FILE without what CONSTANTS holds
    MODEL_HISTORY = 18
    FIT = 19  # what a device needs to fit a model of its own to frozen features
    BINS = 20  # under differential privacy: how many histograms, and the edges of each
    FEATURE_SCALE = 21  # and each feature's centre and unit
    CLASS_SCORES = 22  # the share of each class that the model gets right elsewhere


class BlobName(NamedTuple):
    length: int
    digest: bytes

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(len(data), digest_of(data))


_HEAD, _CONFIG = "BHIQQQIfBBfI", "IIIIBfffffB?ff"  # the fields of a Task and of a TrainingConfig, in order
_BLOB = "BI16s"
_ENUMS: dict[str, type] = {"kind": Kind, "options": Option, "codec": CodecId, "selector": Selector}
_ROLES = {int(role) for role in Role}


@dataclass(frozen=True, kw_only=True)
class Task:
    KIND: ClassVar[str] = "task"

    kind: Kind
    options: Option = Option(0)  # noqa: RUF009
    round: int = 0
    id: int = 0  # the coordinator's session in the high 32 bits, a counter in the low
    after: int = 0  # this device's last counted training task: start from the state it left
    saved: int = 0  # the same at the last checkpoint: keep that state too
    lineage: int = 0  # error feedback carries over only between tasks of one lineage; see also `model_round`
    seconds: float = 0.0  # time left for the reply to arrive; 0 is no limit
    codec: CodecId = CodecId.FLOAT32
    selector: Selector = Selector.ALL
    keep: float = 1.0
    herding_kib: int = 0
    config: TrainingConfig = field(default_factory=TrainingConfig)
    blobs: Mapping[Role, BlobName] = field(default_factory=dict)

    @property
    def model_round(self) -> int:
        """Of the model to keep. One that devices get late, or go back to, is older than its task."""
        return self.lineage if Option.INTERIM in self.options else self.round

    @property
    def summed(self) -> bool:
        """Whether it sends anything that secure aggregation hides. A personal model itself never leaves."""
        stays = self.kind is Kind.TRAIN and Option.PERSONAL in self.options and Option.CLASS_MEANS not in self.options
        return (self.kind.summed and not stays) or Option.SUMMED in self.options

    @property
    def sends_moments(self) -> bool:
        """Whether it asks for this device's own means and deviations, exactly."""
        return bool(self.options & (Option.CHANNEL_SUMS | Option.TARGET_SUMS)) and Option.SKETCH not in self.options

    @property
    def needs(self) -> Capabilities:
        """What a device must be able to do for this task."""
        config = self.config
        uses = (
            (self.kind.capability, True),
            (Capability.MOMENTUM, config.momentum),
            (Capability.ADAM, config.optimizer is Optimizer.ADAM),
            (Capability.PROXIMAL_TERM, config.proximal),
            (Capability.AUGMENTATION, config.crop or config.flip),
            (Capability.GRADIENT_CLIPPING, config.clip),
            (Capability.LABEL_OFFSET, config.label_offset),
            (Capability.CONTROL_VARIATE, Role.CONTROL in self.blobs),
            (Capability.PROTOTYPES, Role.PROTOTYPES in self.blobs),
            (Capability.SHARED_SAMPLES, Role.SHARED_SAMPLES in self.blobs),
            (Capability.VALUE_HISTOGRAMS, Role.HISTOGRAM_SCALE in self.blobs),
            (Capability.MODEL_FILE, Role.MODEL_FILE in self.blobs),
            (Capability.MODEL_FILE_PARTS, Role.MODEL_FILE_PARTS in self.blobs),
            (Capability.DIFFERENTIAL_PRIVACY, Role.PRIVACY in self.blobs),
            (Capability.SECURE_AGGREGATION, Role.MASKING in self.blobs),
            (Capability.PERSONAL_MODEL, Option.PERSONAL in self.options),
            (Capability.FEATURE_SCATTER, Option.FEATURE_SCATTER in self.options),
            (Capability.HERDING, self.selector is not Selector.ALL),
        )
        return Capabilities(capability for capability, used in uses if used and capability is not None)

    def encode(self) -> bytes:
        *head, config, blobs = vars(self).values()
        names = b"".join(struct.pack("<" + _BLOB, role, *name) for role, name in blobs.items())
        return pack(f"{_HEAD}{_CONFIG}B", *head, *astuple(config), len(blobs)) + names

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        head, config, blobs = cursor.named(cls, _HEAD), cursor.named(TrainingConfig, _CONFIG), _read_blobs(cursor)
        if not 0 < head["keep"] <= 1 or not config["batch_size"] or not config["epochs"]:
            raise ProtocolError("the task's kept share, batch size or epochs are out of range")
        if not all(0 <= number < math.inf for number in (head["seconds"], *config.values())):
            raise ProtocolError("the task holds a negative or infinite number")
        try:
            head |= {name: kind(head[name]) for name, kind in _ENUMS.items()}
            config["optimizer"] = Optimizer(config["optimizer"])
        except ValueError as error:
            raise ProtocolError(f"the task is of a kind that this version does not know: {error}") from error
        return cls(**head, config=TrainingConfig(**config), blobs=blobs)


def _read_blobs(cursor: Cursor) -> dict[Role, BlobName]:
    blobs = {}
    for _ in range(*cursor.fields("B")):
        role, length, digest = cursor.fields(_BLOB)
        if length > MAX_BLOB:
            raise ProtocolError(f"the task names a blob of {length:,} bytes; the limit is {MAX_BLOB:,}")
        if role in _ROLES:  # a later coordinator may add roles that are safe to skip
            blobs[Role(role)] = BlobName(length, digest)
    return blobs
