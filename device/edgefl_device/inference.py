"""Running a model over samples: scores, features, and the statistics of each class's features."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.wire import digest_of
from edgefl_device.data import Samples
from edgefl_device.payloads import Floats
from edgefl_device.program import Program, Values
from edgefl_device.trainer import Trainer

_VALUES_AT_ONCE = 50_000  # of input; keeps the activations no larger than training's
_TRAINERS = 8
_FEATURE_CACHE_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class Features:
    """What a program with a frozen encoder trains on."""

    values: Floats
    labels: NDArray[np.intp]

    def batch(self, positions: NDArray[np.intp]) -> Floats:
        return self.values[positions]


class Runtime:
    """The trainers and frozen features that outlive a task. One serves any number of simulated devices."""

    def __init__(self, *, threads: int = 1, provider: str | None = None, batch: int | None = None) -> None:
        self._threads, self._provider, self._batch = threads, provider, batch
        self._programs: OrderedDict[bytes, Program] = OrderedDict()
        self._trainers: OrderedDict[bytes, Trainer] = OrderedDict()
        self._features: OrderedDict[Hashable, Features] = OrderedDict()
        self._feature_bytes = 0

    def program(self, digest: bytes, data: bytes) -> Program:
        if digest not in self._programs:
            self._programs[digest] = Program.from_bytes(data)
            if len(self._programs) > _TRAINERS:
                self._programs.popitem(last=False)
        return self._programs[digest]

    def trainer(self, program: Program) -> Trainer:
        if program.digest not in self._trainers:
            self._trainers[program.digest] = Trainer(program, threads=self._threads, provider=self._provider)
            if len(self._trainers) > _TRAINERS:
                self._trainers.popitem(last=False)
        return self._trainers[program.digest]

    def features(self, program: Program, values: Values, samples: Samples, key: Hashable) -> Features:
        """A frozen encoder's features of the samples that `key` names, computed once."""
        key = (key, program.digest, _fingerprint(values.constants))
        if key not in self._features:
            rows = np.concatenate([features for _, _, features in self._forward(program, values, samples)])
            self._feature_bytes += rows.nbytes
            while self._features and self._feature_bytes > _FEATURE_CACHE_BYTES:
                self._feature_bytes -= self._features.popitem(last=False)[1].values.nbytes
            self._features[key] = Features(rows, samples.labels)
        return self._features[key]

    def outputs(
        self, program: Program, values: Values, samples: Samples, key: Hashable
    ) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
        """Labels, scores and features, a batch at a time."""
        if not (program.cached_features and program.head and len(samples)):
            yield from self._forward(program, values, samples)
            return
        features = self.features(program, values, samples, key).values
        weight, bias = program.head
        scores = features @ weight.view(values.weights).T
        yield samples.labels, scores + bias.view(values.weights) if bias else scores, features

    def _forward(
        self, program: Program, values: Values, samples: Samples
    ) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
        step = self._batch or min(1024, max(1, _VALUES_AT_ONCE // int(np.prod(program.shape))))
        for start in range(0, len(samples), step):
            batch = slice(start, start + step)
            yield samples.labels[batch], *self.trainer(program).forward(values, samples.batch(batch))


def _fingerprint(constants: Floats) -> bytes:
    return digest_of(np.ascontiguousarray(constants).data)


@dataclass(frozen=True)
class Score:
    seen: NDArray[np.intp]  # per class
    correct: NDArray[np.intp]
    loss: float


def score(
    outputs: Iterator[tuple[NDArray[np.intp], Floats, Floats]], classes: int, prototypes: Floats | None = None
) -> Score:
    """How well the model predicts: by its scores, or by the nearest prototype."""
    seen, correct = np.zeros((2, classes), dtype=np.intp)
    loss = 0.0
    for labels, scores, features in outputs:
        if prototypes is not None:
            scores = np.nan_to_num(2 * features @ prototypes.T - np.square(prototypes).sum(axis=1), nan=-1e30)
        shifted = scores.astype(np.float64) - scores.max(axis=1, keepdims=True)
        loss += float((np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).sum())
        seen += np.bincount(labels, minlength=classes)
        correct += np.bincount(labels[scores.argmax(axis=1) == labels], minlength=classes)
    return Score(seen, correct, loss / max(int(seen.sum()), 1))


@dataclass(frozen=True)
class ClassStatistics:
    held: NDArray[np.intp]  # the classes that have samples
    counts: NDArray[np.intp]
    means: NDArray[np.float64]  # [held, width]
    scatter: NDArray[np.float64] | None  # Σ (f − class mean)(f − class mean)ᵀ


def class_statistics(
    outputs: Iterator[tuple[NDArray[np.intp], Floats, Floats]], classes: int, width: int, *, scatter: bool
) -> ClassStatistics:
    counts, sums = np.zeros(classes, dtype=np.intp), np.zeros((classes, width))
    products = np.zeros((width, width)) if scatter else None
    for labels, _, features in outputs:
        wide = features.astype(np.float64)
        counts += np.bincount(labels, minlength=classes)
        for label in np.unique(labels):
            sums[label] += wide[labels == label].sum(axis=0)
        if products is not None:
            products += wide.T @ wide
    held = np.flatnonzero(counts)
    means = sums[held] / counts[held, None]
    return ClassStatistics(held, counts, means, None if products is None else products - means.T @ sums[held])
