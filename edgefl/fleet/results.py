"""What devices send back, checked before anything uses it."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.codecs import Packed, codec_of, codec_with, expanded
from edgefl_device.objectives import Sums
from edgefl_device.objectives.classification import read_label_counts
from edgefl_device.program import Program
from edgefl_device.support.payloads import Floats, section, section_array


@dataclass(frozen=True, eq=False)
class Update:
    """One device's training."""

    device: str
    samples: int
    steps: int
    loss: float
    change: Packed  # of the weights, as it travelled
    buffers: Floats
    control_change: Packed | None = None
    round: int = 0  # in which its task was given

    @property
    def weights(self) -> Floats:
        """The change of the weights, as one float32 vector."""
        return expanded(self.change)

    def scaled(self, factor: float) -> Self:
        return replace(self, change=codec_of(self.change).scaled(self.change, np.float32(factor)))


@dataclass(frozen=True, eq=False)
class Evaluation:
    device: str
    samples: int
    correct: int
    loss: float
    sums: Sums = field(default_factory=dict)  # the objective's own


@dataclass(frozen=True, eq=False)
class Statistics:
    """The features of the classes that a device holds."""

    device: str
    classes: NDArray[np.intp]
    means: Floats  # [len(classes), width]
    counts: NDArray[np.int64] | None = None  # one for each of `classes`
    scatter: Floats | None = None  # the upper triangle of Σ (f − class mean)(f − class mean)ᵀ


def packed(reply: Reply, tag: Section, size: int) -> Packed:
    with section(reply, tag) as data:
        return codec_with(reply.codec).decode(data, size)


def buffers(reply: Reply, program: Program) -> Floats:
    values = (
        section_array(reply, Section.BUFFERS, (program.buffer_count,))
        if program.buffer_count
        else np.zeros(0, np.float32)
    )
    for slot in program.buffers:
        if slot.name.endswith("running_var") and (slot.view(values) < 0).any():
            raise ProtocolError(f"its {slot.name} is negative")
    return values


def statistics(device: str, reply: Reply, program: Program, *, counts: bool, scatter: bool) -> Statistics:
    width = program.feature_width
    held = section_array(reply, Section.HELD_CLASSES, None, "<u4")
    if not len(held) or (np.diff(held) <= 0).any() or held[-1] >= program.outputs:
        raise ProtocolError("its list of held classes is empty, out of order or out of range")
    return Statistics(
        device,
        held,
        section_array(reply, Section.CLASS_MEANS, (len(held), width)),
        read_label_counts(reply, program.outputs)[held] if counts else None,
        section_array(reply, Section.FEATURE_SCATTER, (width * (width + 1) // 2,)) if scatter else None,
    )
