"""What devices send back, checked before anything uses it."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl.support.tags import stored
from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_device.codecs import Packed, codec_of, codec_with, expanded
from edgefl_device.objectives import Sums
from edgefl_device.objectives.classification import read_label_counts
from edgefl_device.objectives.comparison import Comparison
from edgefl_device.objectives.feature_sums import FeatureSums
from edgefl_device.program import Program
from edgefl_device.support.payloads import Floats, section, section_array

stored("Comparison")(Comparison)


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


@stored("Evaluation")
@dataclass(frozen=True, eq=False)
class Evaluation:
    device: str
    samples: int
    correct: int
    loss: float
    sums: Sums = field(default_factory=dict)  # the objective's own
    comparison: Comparison | None = None  # of a frozen model with those that the device fits itself
    block_thresholds: NDArray[np.float64] | None = None  # what a frozen detector needs, to find the device normal


@dataclass(frozen=True, eq=False)
class ClassScores:
    seen: NDArray[np.int64]
    correct: NDArray[np.int64]


@dataclass(frozen=True)
class Sender:
    device: str
    whole: bool  # its sums take the place of all that it has sent
    cut_short: bool  # it has more
    held_back: int  # samples, until it has enough for a sum
    replaces: bool = False  # all of its sums will be whole

    @classmethod
    def of(cls, device: str, reply: Reply) -> Self:
        held = section_array(reply, Section.HELD_BACK, (1,), "<u4")[0] if Section.HELD_BACK in reply.sections else 0
        whole = reply.sections.get(Section.ALL_SUMS)
        return cls(device, whole is not None, Remark.CUT_SHORT in reply.remarks, int(held), bool(whole))


@dataclass(frozen=True, eq=False)
class Increment:
    """The sums of samples that were not counted before: of one device, or under masks of several."""

    total: FeatureSums
    trained: FeatureSums
    senders: tuple[Sender, ...]
    apart: bool = False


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


def increment(device: str, reply: Reply, shape: tuple[int, int], apart: bool) -> Increment:
    def sums_in(tag: Section) -> FeatureSums:
        with section(reply, tag) as data:
            sums = FeatureSums.from_bytes(data)
            if sums.cross.shape != shape or sums.count >> 48:
                raise ProtocolError(f"it is of {sums.count:,} samples and {len(sums.features)} features")
        if tag is not Section.TRAINING_SUMS and (sums.variances() < 0).any():
            raise ProtocolError("one of its features has a negative variance")
        return sums

    total = trained = sums_in(Section.FEATURE_SUMS)
    if Section.TRAINING_SUMS in reply.sections:
        trained = sums_in(Section.TRAINING_SUMS)
    elif Section.OTHER_SUMS in reply.sections:
        total = trained + sums_in(Section.OTHER_SUMS)
    elif not shape[1]:  # a detector's scatter is about the device's own mean
        trained = replace(total, features=np.zeros(shape[0]))
    return Increment(total, trained, (Sender.of(device, reply),), apart)


def own_figures(reply: Reply, program: Program) -> tuple[Comparison | None, NDArray[np.float64] | None]:
    """What an evaluation of a frozen program adds."""
    sizes = {Section.COMPARISON: 4, Section.BLOCK_THRESHOLDS: len(program.blocks)}
    found = {tag: section_array(reply, tag, (size,), "<f8") for tag, size in sizes.items() if tag in reply.sections}
    if any((numbers < 0).any() for numbers in found.values()):
        raise ProtocolError("one of its errors or thresholds is negative")
    comparison = Comparison(*found[Section.COMPARISON].tolist()) if Section.COMPARISON in found else None
    return comparison, found[Section.BLOCK_THRESHOLDS].clip(min=1e-12) if Section.BLOCK_THRESHOLDS in found else None
