"""What can be summed under masks: how it is scaled to integers, and how the sum is given to a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from edgefl.fleet.descriptions import Describe, Description
from edgefl.fleet.model import Model
from edgefl.fleet.results import ClassScores, Increment, Sender, Statistics, Update
from edgefl.privacy.requests import Entry
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.objectives.feature_sums import Doubles, FeatureSums, lower_triangle
from edgefl_device.privacy import ring
from edgefl_device.privacy.ring import Part
from edgefl_device.privacy.steps import Form
from edgefl_device.support.payloads import to_floats

UPDATES = "updates"

_LEVELS = 500  # each side of zero, for each device
# Triangles take 8 bytes a value while both fit in 5 MB, and where so many devices' rounding would add up.
_MOST_WIDE_VALUES, _MOST_NARROW_DEVICES = 300_000, 256


@dataclass(frozen=True)
class Scale:
    parts: list[Part]
    steps: list[float]  # what 1 stands for, in each part
    factors: list[list[float]]  # for each device and part: its weight over the step
    units: tuple[float, ...] = ()


@dataclass(frozen=True)
class Opened:
    totals: Sequence[Doubles]
    entries: Sequence[Entry]  # in the order of their names
    round: int
    sharers: int = 1


class Summed(ABC):
    """Equal for tasks that go into one sum."""

    form: ClassVar[Form] = Form.PLAIN
    optional: ClassVar[bool] = False  # where it cannot be masked, the run does without

    @property
    def name(self) -> str:
        """In the journal, which keeps a sum for when its round is repeated. It keeps none without a name."""
        return ""

    @property
    def of(self) -> str:
        """What its tasks start from. A kept sum of something else is of no use."""
        return ""

    @property
    def exponents(self) -> int:
        """How many each device gives."""
        return 1

    def is_idle(self, entry: Entry) -> bool:
        """Whether a device has nothing to add, and so would hide nobody."""
        return False

    @abstractmethod
    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale: ...

    def totals(self, integers: Sequence[NDArray[Any]], steps: Sequence[float], units: Sequence[float]) -> list[Doubles]:
        totals = [one * step for one, step in zip(integers, steps, strict=True)]
        if self.form is Form.PLAIN:
            return totals
        if self.form is Form.VALUES:
            return [totals[0] * units]
        products = lower_triangle(np.outer(units, units))
        return [totals[0], *(triangle * products for triangle in totals[1:])]

    @abstractmethod
    def answers(self, opened: Opened) -> list[Any]: ...


def digest_of_model(model: Model) -> str:
    """Of all but its weights."""
    return digest_of(model.program.digest + model.values.constants.tobytes()).hex()


@dataclass(frozen=True)
class Updates(Summed):
    """Each device's update becomes the mean of them all, so a strategy that averages them gets that mean."""

    name, exponents = UPDATES, 3

    model: Model
    controlled: bool
    weight: Callable[[int, int], float]
    lossless: bool

    @property
    def of(self) -> str:
        return digest_of_model(self.model)

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        program = self.model.program
        width = 4 if self.lossless else narrowest(_LEVELS * len(entries))
        controls = program.weight_count * self.controlled
        parts = [Part(program.weight_count, width), Part(program.buffer_count, 8), Part(controls, width)]
        weights = [self._weights(one) for one in entries]
        return _fitting(parts, np.multiply(weights, _sizes(entries)).sum(axis=0), weights)

    def answers(self, opened: Opened) -> list[Update]:
        weights = np.sum([self._weights(one) for one in opened.entries], axis=0)
        change, buffers, control = (to_floats(one / weight) for one, weight in zip(opened.totals, weights, strict=True))
        own = change, buffers, control if self.controlled else None
        return [Update(one.device, one.samples, one.steps, one.loss, *own, opened.round) for one in opened.entries]

    def _weights(self, one: Entry) -> tuple[float, float, float]:
        return self.weight(one.samples, one.steps), one.samples, 1


@dataclass(frozen=True)
class ClassSums(Summed):
    """The statistics of all the devices, as if one device held them. Without counts, as if each holder had the mean."""

    classes: int
    width: int
    counted: bool
    scatter: bool
    weights: str = ""  # their digest, unless the devices have their own

    @property
    def name(self) -> str:
        return f"{self.weights} {self.scatter}" if self.counted else UPDATES

    @property
    def of(self) -> str:
        return str(self.classes)

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        size = self.classes * (1 + self.width) + self.scatter * self.width * (self.width + 1) // 2
        return _fitting([Part(size, 8)], _sizes(entries).sum(axis=0), [(1,)] * len(entries))

    def answers(self, opened: Opened) -> list[Statistics]:
        found, sums, products = np.split(opened.totals[0], [self.classes, self.classes * (1 + self.width)])
        held = np.flatnonzero(found > 0.5)
        sums, counts = sums.reshape(self.classes, self.width)[held], np.rint(found[held]).astype(np.int64)
        means = to_floats(sums / counts[:, None])
        if not self.counted:
            return [Statistics("", held[counts > k], means[counts > k]) for k in range(counts.max())]
        scatter = to_floats(products - (means.T @ sums)[np.triu_indices(self.width)]) if self.scatter else None
        return [Statistics("", held, means, counts, scatter)]


@dataclass(frozen=True)
class Moments(Summed):
    """One description of all the devices."""

    form = Form.VALUES

    request: Describe

    @property
    def exponents(self) -> int:
        return 1 + sum(self._lengths)

    @property
    def _lengths(self) -> list[int]:
        asked, outputs = self.request, self.request.schema.outputs
        return [
            1,
            2 * asked.schema.shape[0] * asked.sums,
            3 * outputs * asked.target_sums,
            outputs * asked.label_counts,
        ]

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        units = tuple(_sizes(entries)[:, 1:].sum(axis=0).tolist())
        return _fitting([Part(len(units), 8)], [1.0], [(1,)] * len(entries), units)

    def answers(self, opened: Opened) -> list[Description]:
        count, sums, targets, labels = np.split(opened.totals[0], np.cumsum(self._lengths)[:-1])
        targets = targets.reshape(3, -1)
        targets[0] = np.rint(targets[0])
        samples, counts = round(count[0]), np.rint(labels).astype(np.int64) if len(labels) else None
        return [
            Description(
                "", samples, counts, sums.reshape(2, -1) if samples else None, None, targets if targets.size else None
            )
        ]


@dataclass(frozen=True)
class RightAnswers(Summed):
    optional = True

    classes: int

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        return Scale([Part(2 * self.classes, 8)], [1.0], [[1.0]] * len(entries))

    def is_idle(self, entry: Entry) -> bool:
        return not entry.samples

    def answers(self, opened: Opened) -> list[ClassScores]:
        return [ClassScores(*opened.totals[0].astype(np.int64).reshape(2, -1))] if opened.totals else []


@dataclass(frozen=True)
class Features(Summed):
    """The default learner's sums, as one increment."""

    form = Form.TRIANGLES

    width: int
    outputs: int
    apart: bool
    start: str

    @property
    def name(self) -> str:
        return "features apart" if self.apart else "features"

    @property
    def of(self) -> str:
        return self.start

    @property
    def exponents(self) -> int:
        return 3 + self.width

    def is_idle(self, entry: Entry) -> bool:
        return Section.NOTHING_NEW in entry.sections

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        """In the units of its two features, no sum of products exceeds 1, but for float32's rounding."""
        sizes, values = _sizes(entries), self.width * (self.width + 1) // 2
        narrow = self.outputs and values > _MOST_WIDE_VALUES and len(entries) <= _MOST_NARROW_DEVICES
        triangle, bound = (Part(values, 4), 1.01) if narrow else (Part(values, 8), 16.0)
        rest = Part(2 * (1 + self.width + (self.width + 2) * self.outputs), 8)
        units = tuple(np.linalg.norm(sizes[:, 3:], axis=0).tolist())
        return _fitting([rest, triangle, triangle], [sizes[:, 0].sum(), bound, bound], [(1,) * 3] * len(entries), units)

    def answers(self, opened: Opened) -> list[Increment]:
        senders = tuple(Sender.of(one.device, one.reply) for one in opened.entries)
        if not opened.totals:
            none = FeatureSums.zero(self.width, self.outputs)
            return [Increment(none, none, (one,), self.apart) for one in senders]
        each = zip(np.split(opened.totals[0], 2), opened.totals[1:], strict=True)
        total, trained = (FeatureSums.from_products(rest, products, self.outputs) for rest, products in each)
        return [Increment(total, trained, senders, self.apart)]


def narrowest(largest: float) -> int:
    if width := next((width for width in ring.WORDS if ring.largest(width) >= largest), None):
        return width
    raise EdgeflError("A masked sum of so many samples could overflow. Lower fleet.max_samples.")


def _sizes(entries: Sequence[Entry]) -> Doubles:
    return np.asarray(np.exp2(np.array([one.exponents for one in entries], float)))


def _fitting(
    parts: list[Part], bounds: Any, weights: Sequence[Sequence[float]], units: tuple[float, ...] = ()
) -> Scale:
    """The finest steps at which a sum within those bounds fits."""
    steps = np.divide(bounds, [ring.largest(part.width) - 2 * len(weights) for part in parts])
    return Scale(parts, steps.tolist(), np.divide(weights, steps).tolist(), units)
