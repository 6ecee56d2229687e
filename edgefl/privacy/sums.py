"""What can be summed under masks: how it is scaled to integers, and how the sum is given to a strategy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgefl.fleet.model import Model
from edgefl.fleet.results import Statistics, Update
from edgefl.privacy.requests import Entry
from edgefl_broker.errors import EdgeflError
from edgefl_device.privacy import ring
from edgefl_device.privacy.noise import LEAST_STEPS_OF_NOISE, Terms, sgd_change
from edgefl_device.privacy.ring import Part
from edgefl_device.support.payloads import to_floats

Vectors: TypeAlias = Sequence[NDArray[np.floating[Any]]]

_LEVELS = 500  # each side of zero, for each device
_DEVIATIONS = 12  # a sum lies further out with a chance below 1e-20
_FINEST = 1024  # steps to a deviation of the noise


@dataclass(frozen=True)
class Scale:
    parts: list[Part]
    steps: list[float]  # what 1 stands for, in each part
    factors: list[list[float]]  # for each device and part: its weight over the step


class Summed(ABC):
    count: int  # of vectors

    @abstractmethod
    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale: ...

    @abstractmethod
    def answers(self, totals: Vectors, entries: Sequence[Entry], round_: int) -> list[Any]: ...


@dataclass(frozen=True)
class Updates(Summed):
    """Each device's update becomes the mean of them all, so a strategy that averages them gets that mean."""

    count = 3

    model: Model
    controlled: bool
    weight: Callable[[int, int], float]
    lossless: bool

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        program = self.model.program
        width = 4 if self.lossless else _narrowest(_LEVELS * len(entries))
        controls = program.weight_count * self.controlled
        parts = [Part(program.weight_count, width), Part(program.buffer_count, 8), Part(controls, width)]
        return _unclipped(parts, entries, [self._weights(one) for one in entries])

    def answers(self, totals: Vectors, entries: Sequence[Entry], round_: int) -> list[Update]:
        weights = np.sum([self._weights(one) for one in entries], axis=0)
        change, buffers, control = (to_floats(total / weight) for total, weight in zip(totals, weights, strict=True))
        own = change, buffers, control if self.controlled else None
        return [Update(one.device, one.samples, one.steps, one.loss, *own, round_) for one in entries]

    def _weights(self, one: Entry) -> tuple[float, float, float]:
        return self.weight(one.samples, one.steps), one.samples, 1


@dataclass(frozen=True)
class NoisyGradients(Summed):
    """One step of DP-SGD on the survivors' pooled samples."""

    count = 1

    model: Model
    terms: Terms

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        terms, deviation = self.terms, self.terms.deviation(sharers)
        samples = sum(_most_samples(one) for one in entries)
        batch = min(samples, terms.rate * samples + _DEVIATIONS * (math.sqrt(terms.rate * samples) + 3))
        bound = terms.clip * batch + (_DEVIATIONS * math.sqrt(len(entries)) + len(entries)) * deviation
        width = _narrowest(1.01 * LEAST_STEPS_OF_NOISE * bound / deviation)
        step = max(bound / ring.largest(width), deviation / _FINEST)
        return Scale([Part(self.model.weights.size, width)], [step], [[1 / step]] * len(entries))

    def answers(self, totals: Vectors, entries: Sequence[Entry], round_: int) -> list[Update]:
        mean, first = totals[0] / (self.terms.rate * sum(one.samples for one in entries)), entries[0]
        change = sgd_change(mean, self.model.weights, first.learning_rate, first.weight_decay)
        return [Update(one.device, one.samples, 1, math.nan, change, to_floats([]), None, round_) for one in entries]


@dataclass(frozen=True)
class ClassSums(Summed):
    """The statistics of all the devices, as if one device held them. Without counts, each holder counts once."""

    count = 1

    classes: int
    width: int
    counted: bool
    scatter: bool

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        size = self.classes * (1 + self.width) + self.scatter * self.width * (self.width + 1) // 2
        return _unclipped([Part(size, 8)], entries, [(1,)] * len(entries))

    def answers(self, totals: Vectors, entries: Sequence[Entry], round_: int) -> list[Statistics]:
        counts, sums, products = np.split(totals[0], [self.classes, self.classes * (1 + self.width)])
        held = np.flatnonzero(counts := np.rint(counts))
        sums = sums.reshape(self.classes, self.width)[held]
        means = to_floats(sums / counts[held, None])
        own_counts = counts[held].astype(np.int64) if self.counted else None
        scatter = to_floats(products - (means.T @ sums)[np.triu_indices(self.width)]) if self.scatter else None
        return [Statistics("", held, means, own_counts, scatter)]


def _most_samples(one: Entry) -> int:
    """The dispatcher cuts back a claim that has jumped, but the device's gradients are of all its samples."""
    bits = min(max(one.exponents[0], 0), 32)
    return one.samples if one.samples.bit_length() >= bits else 1 << bits


def _narrowest(largest: float) -> int:
    if width := next((width for width in ring.WORDS if ring.largest(width) >= largest), None):
        return width
    raise EdgeflError("A masked sum of so many samples could overflow. Lower privacy.sampling_rate.")


def _unclipped(parts: list[Part], entries: Sequence[Entry], weights: Sequence[Sequence[float]]) -> Scale:
    """The finest steps at which the sum fits even if every device has its largest value in one place."""
    bounds = np.multiply(weights, np.exp2(np.array([one.exponents for one in entries], float))).sum(axis=0)
    steps = bounds / [ring.largest(part.width) - 2 * len(entries) for part in parts]
    return Scale(parts, steps.tolist(), np.divide(weights, steps).tolist())
