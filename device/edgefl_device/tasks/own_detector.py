"""A device's own detector of frozen features: the distance from its own normal, over its own thresholds."""

from dataclasses import dataclass, replace

import numpy as np

from edgefl_broker.errors import TellableError
from edgefl_broker.protocol.tasks import Role
from edgefl_device.objectives.comparison import Comparison
from edgefl_device.objectives.distance import LEVEL, POWER, SPREAD, Covariance, Detector, normal_distance
from edgefl_device.objectives.feature_sums import Doubles, FeatureSums
from edgefl_device.objectives.fit import Fit
from edgefl_device.program import Values
from edgefl_device.support.payloads import Floats
from edgefl_device.tasks.assignment import Assignment
from edgefl_device.tasks.feature_sums import counted_so_far, features_of, increment, learnable
from edgefl_device.tasks.taught import taught

_SHRINKAGES = (0.001, 0.02, 0.1, 0.3, 0.7, 1.0)
_FOLDS = 4
_LONG_TAIL = 1.75  # even of normal noise, maxima and logarithms of powers stray further than means do
_ENOUGH_STEPS, _MOST_ALLOWANCE = 30, 4  # by chance, the power of fewer steps comes close to nothing now and then
_MOST_BYTES = 8 << 20  # of the newest features, to choose and to set thresholds by


@dataclass(frozen=True, eq=False)
class _Choice:
    """A covariance for one block, and how held-out samples lay under it."""

    covariance: Covariance
    shrinkage: float
    surprise: float  # twice their negative log-likelihood
    distances: Doubles


class OwnDetector:
    """It learns from all normal samples that were ever counted or, to be `judged`, from all but the validation part."""

    def __init__(self, work: Assignment, *, judged: bool) -> None:
        self._work, self._program, width = work, work.program, work.program.feature_width
        self._given = work.program.given(work.values)
        shared = Fit.from_bytes(work.blob(Role.FIT), work.program).blocks(work.program)
        self._fleets = [Covariance(matrix) for matrix in shared]

        sums = increment(replace(work, stop=None), counted_so_far(work), keep=True, to_send=False).counted.sums[0]
        self._sums, rows, most = FeatureSums.zero(width, 0, np.float64) + sums, [], _MOST_BYTES // (4 * width)
        for name, part in learnable(work).items():
            source = features_of(work, name, part)
            if judged and name != "train":
                for start in range(0, len(part), most):
                    self._sums -= _sums_of(source.batch(np.arange(start, min(start + most, len(part)))))
            else:
                rows.append(source.batch(np.arange(len(part))[-most:]))
        self._rows, self._gap = np.concatenate(rows)[-most:], int(work.parts.train.overlap()) - 1
        if self._sums.count < 2:
            raise TellableError("it has too few normal samples to say what normal is")
        self._choices = self._held_out()

    def values(self, *, alone: bool = False) -> Values:
        spans, square = self._program.spans, self._sums.square() / self._sums.count
        whitenings, thresholds = [], []
        for name, span, choices in zip(spans, spans.values(), self._choices, strict=True):
            choice = choices[0] if alone else min(choices, key=lambda each: each.surprise)
            whitening, distances = choice.covariance.whitening(choice.shrinkage), choice.distances
            if name == LEVEL and SPREAD in spans:  # held-out levels would only measure the drift that this allows for
                whitening = whitening / np.sqrt(self._drift(square.diagonal(), alone))
                distances = np.square((self._rows[:, span] - self._sums.mean[span]) @ whitening).sum(axis=1)
            whitenings.append(whitening)
            thresholds.append(self._threshold(distances, name, len(whitening)))
        fleets, means = Detector.within(self._program, self._work.values.weights), self._sums.mean
        detector = replace(fleets, means=[means[span] for span in spans.values()], whitenings=whitenings)
        return replace(self._work.values, weights=taught(detector.over(np.array(thresholds)), self._work).weights)

    def fleet_thresholds(self) -> Doubles:
        """What each block of the fleet's own detector needs, if it is to find this device normal."""
        distances = Detector.within(self._program, self._work.values.weights).distances(self._rows)
        blocks = zip(distances.T, self._program.blocks, strict=True)
        return np.array([self._threshold(own, *block) for own, block in blocks])

    def compared(self) -> Comparison | None:
        """Only labelled faults can tell which of two detectors is the better."""
        samples = self._work.parts.scored
        labels = samples.targets(slice(None))[:, 0]
        if not (labels > 0.5).any():
            return None
        known = np.flatnonzero(~np.isnan(labels))
        features = features_of(self._work, "scored", samples).batch(known)
        weights = self.values(alone=True).weights, self.values().weights
        alarms = (Detector.within(self._program, own).scores(features) > 1 for own in weights)
        alone, joined = (float(np.mean(own != (labels[known] > 0.5))) for own in alarms)
        return Comparison(alone, joined, joined, 0.0)

    def _held_out(self) -> list[list[_Choice]]:
        """For each block, its own covariance and the fleet's, shrunk as suits stretches that they have not seen."""
        spans, count, own = list(self._program.spans.values()), len(self._rows), self._sums.square() / self._sums.count
        found: list[list[list[tuple[Doubles, Doubles]]]] = [[[], []] for _ in spans]
        for fold in range(_FOLDS):
            start, end = count * fold // _FOLDS, count * (fold + 1) // _FOLDS
            rest = self._sums - _sums_of(self._rows[max(start - self._gap, 0) : end + self._gap])
            if rest.count < 2 or start == end:
                continue
            square, centred = rest.square() / rest.count, self._rows[start:end] - rest.mean
            for span, fleet, results in zip(spans, self._fleets, found, strict=True):
                for covariance, folds in zip((Covariance(square[span, span]), fleet), results, strict=True):
                    sizes = np.array([covariance.log_determinant(share) for share in _SHRINKAGES])
                    folds.append((covariance.distances(centred[:, span], _SHRINKAGES), sizes))
        return [
            [_best(Covariance(own[span, span]), results[0]), _best(fleet, results[1])]
            for span, fleet, results in zip(spans, self._fleets, found, strict=True)
        ]

    def _drift(self, variances: Doubles, alone: bool) -> Doubles:
        """How many times its variance so far each channel's level may yet come to have.

        A smooth channel, such as a temperature, varies far more between windows than within one, and a short history
        has seen only a part of its range. It may wander in that ratio, but no further than the fleet's readings spread.
        """
        spans = self._program.spans
        between, deviations = variances[spans[LEVEL]], spans[SPREAD].start + np.arange(self._program.shape[0])
        within = variances[deviations] + np.square(self._sums.mean[deviations])
        with np.errstate(all="ignore"):
            room = (between + within if alone else 1) / between
            return np.asarray(np.fmax(np.fmin(1 + between / within, room), 1).clip(max=1e6))

    def _threshold(self, distances: Doubles, block: str, width: int) -> float:
        quantile, margin = float(self._given["<quantile>"][0]), float(self._given["<margin>"][0])
        tail = _LONG_TAIL if SPREAD in self._program.spans and block != LEVEL else 1
        seen = float(np.quantile(distances, quantile)) if len(distances) else 0.0
        apart = max(self._sums.count / (self._gap + 1), 3)  # so few know their mean and variance only roughly
        if block == POWER:
            margin *= min(max(_ENOUGH_STEPS / self._program.shape[-1], 1), _MOST_ALLOWANCE)
        return margin * max(seen, tail * normal_distance(width, quantile) * (apart + 1) / (apart - 1))


def _best(covariance: Covariance, folds: list[tuple[Doubles, Doubles]]) -> _Choice:
    if not folds:  # the history is hardly longer than a window
        return _Choice(covariance, 1.0, 0.0, np.zeros(0))
    surprises = np.sum([(distances + sizes).sum(axis=0) for distances, sizes in folds], axis=0)
    best = int(surprises.argmin())
    return _Choice(covariance, _SHRINKAGES[best], surprises[best], np.concatenate([own[:, best] for own, _ in folds]))


def _sums_of(features: Floats) -> FeatureSums:
    return FeatureSums.of(features, features[:, :0])
