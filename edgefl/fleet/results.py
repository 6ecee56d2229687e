"""What devices send back, checked before anything uses it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.payloads import Floats, Packed, expanded, to_array, unpack
from edgefl_device.program import Program
from edgefl_kernels import Quantized

_LARGEST = 1e18  # its square still fits float32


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

    @property
    def weights(self) -> Floats:
        """The change of the weights, as one float32 vector."""
        return expanded(self.change)

    def scaled(self, factor: float) -> Self:
        change, by = self.change, np.float32(factor)
        return replace(
            self, change=replace(change, scales=change.scales * by) if isinstance(change, Quantized) else change * by
        )


@dataclass(frozen=True, eq=False)
class Evaluation:
    device: str
    samples: int
    correct: int
    loss: float
    seen_by_class: NDArray[np.int64] | None = None
    correct_by_class: NDArray[np.int64] | None = None


@dataclass(frozen=True, eq=False)
class Statistics:
    """The features of the classes that a device holds."""

    device: str
    classes: NDArray[np.intp]
    means: Floats  # [len(classes), width]
    counts: NDArray[np.int64] | None = None  # one for each of `classes`
    scatter: Floats | None = None  # the upper triangle of Σ (f − class mean)(f − class mean)ᵀ


def section(reply: Reply, tag: Section) -> bytes | memoryview:
    if tag not in reply.sections:
        raise ProtocolError(f"its reply lacks the {_in_words(tag)}")
    return reply.sections[tag]


def array(reply: Reply, tag: Section, shape: tuple[int, ...], dtype: DTypeLike = "<f4") -> NDArray[Any]:
    data = section(reply, tag)
    try:
        values = to_array(data, shape, dtype)
    except ProtocolError as error:
        raise ProtocolError(f"its {_in_words(tag)} does not fit: {error}") from error
    return _bounded(values, tag) if values.dtype.kind == "f" else values.astype(np.int64)


def label_counts(reply: Reply, classes: int) -> NDArray[np.int64]:
    counts = array(reply, Section.LABEL_COUNTS, (classes,), "<u4")
    if counts.sum() != reply.samples:
        raise ProtocolError("its label counts do not add up to its sample count")
    return counts


def packed(reply: Reply, tag: Section, size: int) -> Packed:
    data = section(reply, tag)
    try:
        values = unpack(data, size, reply.bits)
    except ProtocolError as error:
        raise ProtocolError(f"its {_in_words(tag)} does not fit the model: {error}") from error
    _bounded(values.scales if isinstance(values, Quantized) else values, tag)
    return values


def buffers(reply: Reply, program: Program) -> Floats:
    values = array(reply, Section.BUFFERS, (program.buffer_count,)) if program.buffer_count else np.zeros(0, np.float32)
    for slot in program.buffers:
        if slot.name.endswith("running_var") and (slot.view(values) < 0).any():
            raise ProtocolError(f"its {slot.name} is negative")
    return values


def statistics(device: str, reply: Reply, program: Program, *, counts: bool, scatter: bool) -> Statistics:
    width = program.feature_width
    held = array(reply, Section.HELD_CLASSES, (len(section(reply, Section.HELD_CLASSES)) // 4,), "<u4")
    if not len(held) or (np.diff(held) <= 0).any() or held[-1] >= program.outputs:
        raise ProtocolError("its list of held classes is empty, out of order or out of range")
    return Statistics(
        device,
        held,
        array(reply, Section.CLASS_MEANS, (len(held), width)),
        label_counts(reply, program.outputs)[held] if counts else None,
        array(reply, Section.FEATURE_SCATTER, (width * (width + 1) // 2,)) if scatter else None,
    )


def _bounded(values: NDArray[Any], tag: Section) -> NDArray[Any]:
    largest = _LARGEST**2 if values.itemsize == 8 else _LARGEST
    if values.size and not -largest < values.min() <= values.max() < largest:
        raise ProtocolError(f"its {_in_words(tag)} holds NaN, infinity or a number too large to be real")
    return values


def _in_words(tag: Section) -> str:
    return tag.name.lower().replace("_", " ")
