"""Sums under differential privacy. Devices keep their counts, so all that is known of a sum's size is in the sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgefl.fleet.model import Model
from edgefl.fleet.noisy import NoisyRequest, NoisyTotal
from edgefl.fleet.results import Update
from edgefl.privacy.journal import Book
from edgefl.privacy.requests import Entry
from edgefl.privacy.sums import UPDATES, Opened, Scale, Summed, digest_of_model, narrowest
from edgefl_broker.protocol.replies import Section
from edgefl_device.privacy import ring
from edgefl_device.privacy.bounded import OF_BATCH, OF_COUNT, OF_GRADIENT
from edgefl_device.privacy.noise import LEAST_STEPS_OF_NOISE, Terms
from edgefl_device.privacy.ring import Part
from edgefl_device.support.payloads import to_floats

_DEVIATIONS = 12  # a sum lies further out with a chance below 1e-20
_FINEST = 1024  # steps to a deviation of the noise


@dataclass(frozen=True)
class Noisy(Summed):
    exponents = 0

    terms: Terms
    size: int
    most_samples: int  # of a device

    def scale(self, entries: Sequence[Entry], sharers: int) -> Scale:
        terms, deviation, samples = self.terms, self.terms.deviation(sharers), self.most_samples * len(entries)
        batch = min(samples, terms.rate * samples + _DEVIATIONS * (math.sqrt(terms.rate * samples) + 3))
        bound = terms.clip * batch + (_DEVIATIONS * math.sqrt(len(entries)) + len(entries)) * terms.deviation()
        width = narrowest(1.01 * LEAST_STEPS_OF_NOISE * bound / deviation)
        step = max(bound / ring.largest(width), deviation / _FINEST)
        return Scale([Part(self.size, width)], [step], [[1 / step]] * len(entries))

    def deviation(self, opened: Opened) -> float:
        """Of the noise in each value of the sum."""
        shares = (1 if Section.WHOLE_NOISE in one.sections else 1 / opened.sharers for one in opened.entries)
        return self.terms.deviation() * math.sqrt(sum(shares))

    def samples(self, opened: Opened) -> float:
        """How many its devices hold at least, as far as the noise shows."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class NoisyGradients(Noisy):
    """One step of DP-SGD on the survivors' pooled samples. The size of a batch is its mean over the rounds so far."""

    name = UPDATES

    model: Model
    book: Book

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NoisyGradients) and other.model is self.model

    def __hash__(self) -> int:
        return id(self.model)

    @property
    def of(self) -> str:
        return digest_of_model(self.model)

    def samples(self, opened: Opened) -> float:
        return self._batch(opened.totals[0][-1] - 3 * self.deviation(opened)) / self.terms.rate

    def answers(self, opened: Opened) -> list[Update]:
        (total, count), entries, weights = self.book.batches, opened.entries, self.model.weights
        self.book.batches = total, count = total + self._batch(opened.totals[0][-1]), count + len(entries)
        doubt = self._batch(self.deviation(opened)) * math.sqrt(len(entries) / count)
        mean = opened.totals[0][:-1] / OF_GRADIENT**0.5 / max(total / count * len(entries), doubt, 1)
        change = to_floats(-entries[0].learning_rate * (mean + entries[0].weight_decay * weights))
        return [Update(one.device, 1, 1, math.nan, change, to_floats([]), None, opened.round) for one in entries]

    def _batch(self, value: float) -> float:
        return float(value / (OF_BATCH**0.5 * self.terms.clip))


@dataclass(frozen=True)
class NoisySums(Noisy):
    """What `ridge` asks for. Each sample is in each such sum once."""

    request: NoisyRequest

    @property
    def name(self) -> str:
        return self.request.name

    def samples(self, opened: Opened) -> float:
        counts = self.request.model is not None
        return float(counts * (opened.totals[0][0] - 3 * self.deviation(opened)) / OF_COUNT**0.5)

    def answers(self, opened: Opened) -> list[NoisyTotal]:
        return [NoisyTotal(opened.totals[0], self.deviation(opened), tuple(one.device for one in opened.entries))]
