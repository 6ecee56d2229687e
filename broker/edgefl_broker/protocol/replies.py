"""A reply as it travels: fixed fields, then tagged sections."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag

from typing_extensions import Self

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.tasks import CodecId
from edgefl_broker.protocol.wire import Cursor, pack

HISTOGRAM_BINS = 32
HISTOGRAM_REACH = 4.0  # deviations either side of the mean


class Section(IntEnum):
    ERROR = 1
    NOTE = 2
    SHAPE = 3
    CLASSES = 4
    COLUMNS = 5
    LABEL_COUNTS = 6
    CHANNEL_SUMS = 7
    HISTOGRAMS = 8
    UPDATE = 9
    BUFFERS = 10
    CONTROL_CHANGE = 11
    CORRECT = 12
    HELD_CLASSES = 13
    CLASS_MEANS = 14
    FEATURE_SCATTER = 15
    METRICS = 16
    TARGET_SUMS = 17
    MASKING = 18
    PREDICTIONS = 19
    LOST_CLASSES = 20
    SINGLE_CLASSES = 21
    FEATURE_SUMS = 22
    TRAINING_SUMS = 23
    COMPARISON = 24
    BLOCK_THRESHOLDS = 25
    OFFSETS = 26
    ALL_SUMS = 27  # these sums take the place of all that it has sent before; unless it is empty, so will its next
    HELD_BACK = 28
    NOTHING_NEW = 29  # empty: its sums are of no sample, and correct none
    NOISY = 30
    WHOLE_NOISE = 31  # empty: it does not count on the noise of other devices
    NUMBER_LABELS = 32  # empty: its labels are fractions or nearly all differ, so it names none
    SENSORS = 33
    CONTRADICTED = 34
    OTHER_SUMS = 35  # beside it, FEATURE_SUMS are of the training part alone
    DIGEST = 36  # last, in a reply that was offered before it was worked out
    # No real device sends these two.
    CAUSE = 254  # what may be told of the error
    UNMASKED = 255  # what a simulated device would have masked


class Remark(IntFlag):
    PIXELS = 1 << 0  # the samples are stored as bytes
    STATE_LOST = 1 << 1  # the state that the task named was gone, so the device started afresh
    CUT_SHORT = 1 << 2  # it took fewer steps to meet the deadline
    THROTTLED = 1 << 3
    NOT_THROTTLED = 1 << 4
    OWN_FAULT = 1 << 5  # the error comes from the device's disk, memory or data, and not from the job
    DIVERGED = 1 << 6  # the error is that training gave numbers that are not finite
    PLAIN_UPDATE = 1 << 7  # its selection of steps strayed from their sum, so it sent the sum


_HEAD = "BBQiIffIff"  # the fields of a Reply, in order
_SECTIONS = {int(section) for section in Section}


@dataclass(frozen=True, kw_only=True)
class Reply:
    remarks: Remark = Remark(0)  # noqa: RUF009
    codec: int = CodecId.FLOAT32  # checked where it is used
    task: int = 0
    samples: int = 0
    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    memory_kib: int = 0
    temperature: float = math.nan
    power: float = math.nan
    sections: Mapping[Section, bytes | memoryview] = field(default_factory=dict)

    def encode(self) -> bytes:
        *head, sections = vars(self).values()
        parts = [pack(_HEAD, *head)]
        for section, data in sections.items():
            parts += [struct.pack("<BI", section, len(data)), data]
        return b"".join(parts)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        cursor = Cursor.after_version(data)
        head = cursor.named(cls, _HEAD)
        sections: dict[Section, bytes | memoryview] = {}
        seen = set()
        while cursor.remaining:
            tag, length = cursor.fields("BI")
            body = cursor.take(length)
            if tag in seen:
                raise ProtocolError(f"section {tag} appears twice")
            seen.add(tag)
            if tag in _SECTIONS:  # a later device may add sections
                sections[Section(tag)] = body
        return cls(**head | {"remarks": Remark(head["remarks"])}, sections=sections)
