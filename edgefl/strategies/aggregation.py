"""Rules for combining updates. The mean and clipping fold them in as they arrive; the other two must hold them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import edgefl_kernels as kernels
from edgefl.fleet.model import Change
from edgefl.fleet.results import Update
from edgefl.job.strategy import FEWEST_TO_OUTVOTE, StrategyTable
from edgefl_device.codecs import Codec, Packed, codec_of, expanded
from edgefl_device.support.payloads import Floats

_VECTORS_AT_ONCE, _VALUES_AT_ONCE = 8, 8_000_000  # one pass over the total serves that many


class Tally(Protocol):
    def add(self, vector: Packed, weight: float) -> None: ...
    def result(self) -> NDArray[Any]: ...


class Mean:
    """The weighted mean, in float64 so that the order of arrival does not show. `max_norm` clips each vector."""

    def __init__(self, max_norm: float | None = None) -> None:
        self._max_norm = max_norm
        self._total = np.zeros(0)
        self._weight = 0.0
        self._waiting: list[tuple[Packed, float]] = []

    def add(self, vector: Packed, weight: float) -> None:
        if not self._weight:
            self._total = np.zeros(vector.size)
        self._weight += weight
        if self._max_norm is not None and (norm := codec_of(vector).norm(vector)) > self._max_norm:
            weight *= self._max_norm / norm
        self._waiting.append((vector, weight))
        if len(self._waiting) >= min(_VECTORS_AT_ONCE, _VALUES_AT_ONCE // vector.size):
            self._fold()

    def result(self) -> NDArray[Any]:
        self._fold()
        if not np.isfinite(self._total.sum()):  # a strategy may have changed an update since it was checked
            raise ValueError("an update holds NaN or infinity")
        return self._total / self._weight

    def _fold(self) -> None:
        for codec, alike in groupby(self._waiting, lambda waiting: codec_of(waiting[0])):
            codec.fold(self._total, *zip(*alike, strict=True))
        self._waiting.clear()


def load_kernels(codec: Codec) -> None:
    """Take one mean, so that a first round need not wait for Numba."""
    mean, vector = Mean(), np.linspace(-1, 1, 1024, dtype=np.float32)
    mean.add(codec.decode(codec.encode(vector)[0], vector.size), 1)
    mean.result()


class Middle:
    """The median of each value, or with `trim` its trimmed mean. Weights are ignored, since a liar chooses its own."""

    def __init__(self, trim: float | None = None) -> None:
        self._trim = trim
        self._vectors: list[kernels.Quantized | Floats] = []

    def add(self, vector: Packed, weight: float) -> None:
        self._vectors.append(vector if isinstance(vector, kernels.Quantized) else expanded(vector))

    def result(self) -> NDArray[Any]:
        if self._trim is None or len(self._vectors) <= FEWEST_TO_OUTVOTE:
            return kernels.median(self._vectors)
        return kernels.trimmed_mean(self._vectors, max(self._trim, 1.5 / len(self._vectors)))  # at least one a side


class Fold:
    """One model's updates, while they arrive."""

    def __init__(self, weights: Tally, buffers: Tally) -> None:
        self._weights, self._buffers = weights, buffers
        self._has_buffers = False

    def add(self, update: Update) -> None:
        self._weights.add(update.change, update.samples)
        if update.buffers.size:
            self._has_buffers = True
            self._buffers.add(update.buffers.copy(), update.samples)  # a view would keep the whole reply alive

    def change(self) -> Change:
        buffers = self._buffers.result() if self._has_buffers else np.zeros(0)
        return Change(self._weights.result(), buffers.astype(np.float32))


@dataclass
class RuleState:
    """What a rule's tallies may use. The coordinator sets it anew for each attempt at a round."""

    kept: dict[str, Any] = field(default_factory=dict)  # checkpointed; replace its entries, never change them in place
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))


@dataclass(frozen=True)
class Aggregator:
    """The job's `[strategy] aggregate`. Call it with updates; each counts by its sample count."""

    changes: Callable[[], Tally] = Mean
    values: Callable[[], Tally] = Mean  # for what is not a change, and so has no norm to clip: buffers, prototypes
    state: RuleState = field(default_factory=RuleState, compare=False, repr=False)

    def __call__(self, updates: Iterable[Update]) -> Change:
        return self.by(lambda _: 0, updates)[0]

    def by(self, group: Callable[[Update], int], updates: Iterable[Update]) -> dict[int, Change]:
        """One change for each group that got an update."""
        folds: dict[int, Fold] = {}
        for update in updates:
            folds.setdefault(group(update), Fold(self.changes(), self.values())).add(update)
        return {key: fold.change() for key, fold in folds.items()}


weighted_mean = Aggregator()


RULES: dict[str, Callable[[StrategyTable, RuleState], Aggregator]] = {
    "mean": lambda table, state: Aggregator(Mean, Mean, state),
    "clip": lambda table, state: Aggregator(lambda: Mean(table.max_norm), Middle, state),
    "median": lambda table, state: Aggregator(Middle, Middle, state),
    "trimmed-mean": lambda table, state: Aggregator(lambda: Middle(table.trim), lambda: Middle(table.trim), state),
}


def aggregator(table: StrategyTable) -> Aggregator:
    return RULES[table.aggregate](table, RuleState())
