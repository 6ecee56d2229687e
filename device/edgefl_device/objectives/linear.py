"""What each objective asks of a linear model of frozen features, and what it makes of the answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data import Samples
from edgefl_device.data.samples import one_hot
from edgefl_device.data.targets import forecast_channels
from edgefl_device.objectives.distance import Detector
from edgefl_device.program import ANOMALY, CLASSIFIER, Program, Values
from edgefl_device.support.payloads import Floats

Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Statistic(ABC):
    program: Program
    values: Values

    @property
    def outputs(self) -> int:
        """How many targets the sums are of."""
        return self.program.outputs

    def countable(self, samples: Samples) -> NDArray[np.bool_]:
        return np.ones(len(samples), bool)

    def answers(self, samples: Samples) -> Floats:
        """For each sample, what its user may yet correct."""
        return np.zeros((len(samples), 0), np.float32)

    @abstractmethod
    def targets(self, samples: Samples, positions: Positions, answers: Floats) -> Floats:
        """What the model should give for those samples, if they had these answers."""

    def scores(self, features: Floats, samples: Samples, positions: Positions) -> Floats:
        """As model.onnx gives them."""
        weight, bias = (slot.view(self.values.weights) for slot in self.program.weights)
        return features @ weight.T + bias

    def _constant(self, name: str) -> Floats:
        slot = self.program.constant(name)
        assert slot is not None
        return slot.view(self.values.constants)


class Classes(Statistic):
    def answers(self, samples: Samples) -> Floats:
        return samples.labels[:, None].astype(np.float32)

    def targets(self, samples: Samples, positions: Positions, answers: Floats) -> Floats:
        return one_hot(answers[:, 0].astype(np.intp), self.outputs)


class Numbers(Statistic):
    """Each target's distance from the trivial prediction, in deviations. A sample needs all of its targets."""

    def countable(self, samples: Samples) -> NDArray[np.bool_]:
        return complete(samples)

    def answers(self, samples: Samples) -> Floats:
        return samples.targets(slice(None))

    def targets(self, samples: Samples, positions: Positions, answers: Floats) -> Floats:
        return (answers - self.trivial(samples, positions)) / self._constant("<target deviation>")

    def scores(self, features: Floats, samples: Samples, positions: Positions) -> Floats:
        outputs = super().scores(features, samples, positions)
        return outputs * self._constant("<target deviation>") + self.trivial(samples, positions)

    def trivial(self, samples: Samples, positions: Positions) -> Floats:
        return self._constant("<target mean>")


class Changes(Numbers):
    """A forecast's targets are later readings, which nobody corrects."""

    def answers(self, samples: Samples) -> Floats:
        return Statistic.answers(self, samples)

    def targets(self, samples: Samples, positions: Positions, answers: Floats) -> Floats:
        return super().targets(samples, positions, samples.targets(positions))

    def trivial(self, samples: Samples, positions: Positions) -> Floats:
        last = samples.values if samples.window else samples.values[..., -1]
        channels = forecast_channels(samples.classes, samples.columns, samples.shape[0])
        return np.asarray(last[samples.last_rows(positions)][:, channels], np.float32)


class Distance(Statistic):
    @property
    def outputs(self) -> int:
        return 0

    def targets(self, samples: Samples, positions: Positions, answers: Floats) -> Floats:
        return answers

    def scores(self, features: Floats, samples: Samples, positions: Positions) -> Floats:
        scores = Detector.within(self.program, self.values.weights).scores(features)
        return np.asarray(scores[:, None] / self._constant("<threshold>"), np.float32)


_STATISTICS: dict[str, type[Statistic]] = {
    CLASSIFIER: Classes,
    "regression": Numbers,
    "forecast": Changes,
    ANOMALY: Distance,
}


def complete(samples: Samples) -> NDArray[np.bool_]:
    """Those that have all of their targets."""
    step = max(1, (1 << 18) // max(len(samples.classes), 1))
    missing = (np.isnan(samples.targets(slice(at, at + step))).any(axis=1) for at in range(0, len(samples), step))
    return ~np.concatenate([np.zeros(0, bool), *missing])


def statistic_of(program: Program, values: Values) -> Statistic:
    return _STATISTICS[program.loss](program, values)
