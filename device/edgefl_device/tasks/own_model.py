"""A device's own linear models of frozen features: one that it learns alone, and a correction of the fleet's.

The correction is a ridge fit of what the fleet's model gets wrong here, so it needs nothing of the fleet's sums.
"""

import math
from dataclasses import replace

import numpy as np

from edgefl_broker.protocol.tasks import Role
from edgefl_device.data import Samples
from edgefl_device.objectives.comparison import Comparison
from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.objectives.fit import Fit
from edgefl_device.objectives.linear import statistic_of
from edgefl_device.program import CLASSIFIER, Values
from edgefl_device.support.payloads import Floats
from edgefl_device.tasks.assignment import Assignment
from edgefl_device.tasks.feature_sums import features_of, learnable

_MULTIPLES = (0.1, 1.0, 10.0)  # of the fleet's penalty
_MOST_BYTES = 64 << 20  # of features to fit on; more samples are thinned out evenly
_AT_ONCE = 512


class OwnModel:
    def __init__(self, work: Assignment) -> None:
        self._work, self._program = work, work.program
        self._fit = Fit.from_bytes(work.blob(Role.FIT), work.program)
        self._statistic = statistic_of(work.program, work.values)
        self._classifies = work.program.loss == CLASSIFIER
        self.validated = replace(work.values, weights=self._fit.validated)

    def compared(self) -> Comparison | None:
        """The three models on the validation part. Learning alone gets the penalty that suits it best there."""
        work, fleet = self._work, self._fit.validated
        if not len(work.scored) or (work.stop and work.stop()):
            return None
        fits = self._fitted({"train": work.parts.train}, fleet, _MULTIPLES)
        errors = self._errors([fleet, *(weights for pair in fits for weights in pair)])
        if not errors.size:
            return None
        joint, alone, corrected = errors[0], errors[1::2].mean(axis=1).min(), errors[2::2]
        best = len(corrected) - 1 - int(corrected.mean(axis=1)[::-1].argmin())
        gains = joint - corrected[best]
        tested = work.data.samples.late is not None  # a test must choose nothing
        if tested or gains.mean() <= gains.std() / math.sqrt(len(gains) / work.scored.overlap()):
            return Comparison(alone, joint.mean(), joint.mean(), 0.0)
        return Comparison(alone, joint.mean(), corrected[best].mean(), _MULTIPLES[best])

    def corrected(self, multiple: float) -> Values:
        """The fleet's final model, corrected on all samples."""
        values = self._work.values
        return replace(values, weights=self._fitted(learnable(self._work), values.weights, (multiple,))[0][1])

    def _fitted(
        self, parts: dict[str, Samples], fleet: Floats, multiples: tuple[float, ...]
    ) -> list[tuple[Floats, Floats]]:
        """For each penalty, the weights of the model that is learnt alone, and of the fleet's with its correction."""
        outputs, width, temperature = self._program.outputs, self._program.feature_width, self._fit.temperature
        held = np.unique(np.concatenate([part.labels for part in parts.values()])) if self._classifies else None
        if held is not None and len(held) == 1:  # alone it always gives that class, and it has nothing to correct
            bias = np.arange(outputs) == held[0]
            return [(np.concatenate([np.zeros(outputs * width), bias], dtype=np.float32), fleet)] * len(multiples)
        features, targets = self._rows(parts)
        if not len(features):
            return [(np.zeros_like(fleet), fleet)] * len(multiples)
        weight, bias = (slot.view(fleet) / temperature for slot in self._program.weights)
        misses = targets - features @ weight.T - bias
        if held is not None:  # only the device's own classes trade places, so it forgets none that it lacks
            misses = np.where(np.isin(np.arange(outputs), held), misses - misses[:, held].mean(axis=1)[:, None], 0)
        fits = _ridge(features, np.hstack([targets, misses]), self._fit.penalties, multiples)
        flat = [[np.concatenate([own[:, :-1].ravel(), own[:, -1]]) for own in np.split(both, 2)] for both in fits]
        return [(alone.astype(np.float32), (fleet + temperature * more).astype(np.float32)) for alone, more in flat]

    def _rows(self, parts: dict[str, Samples]) -> tuple[Floats, Floats]:
        work, statistic, width = self._work, self._statistic, self._program.feature_width
        room = _MOST_BYTES if not work.budget or work.plan.feature_bytes else 4 * width**2
        stride = math.ceil(4 * width * sum(map(len, parts.values())) / room)
        features, targets = [], []
        for name, part in parts.items():
            positions = np.flatnonzero(statistic.countable(part))[::stride]
            features.append(features_of(work, name, part).batch(positions))
            targets.append(statistic.targets(part, positions, statistic.answers(part)[positions]))
        return np.concatenate(features), np.concatenate(targets)

    def _errors(self, candidates: list[Floats]) -> Doubles:
        """[candidates, samples]: whether the class is wrong, or the mean squared error in the targets' own units."""
        work, samples, errors = self._work, self._work.scored, []
        statistics = [statistic_of(self._program, replace(work.values, weights=weights)) for weights in candidates]
        name = "validation" if samples is work.parts.validation else "scored"
        source, known = features_of(work, name, samples), np.flatnonzero(self._statistic.countable(samples))
        for start in range(0, len(known), _AT_ONCE):
            positions = known[start : start + _AT_ONCE]
            features, targets = source.batch(positions), samples.targets(positions)
            scores = np.stack([statistic.scores(features, samples, positions) for statistic in statistics])
            wrong = scores.argmax(axis=2) != targets.argmax(axis=1)
            errors.append(wrong if self._classifies else np.square(scores - targets, dtype=np.float64).mean(axis=2))
        return np.concatenate(errors, axis=1, dtype=np.float64) if errors else np.zeros(0)


def _ridge(features: Floats, targets: Floats, penalties: Floats, multiples: tuple[float, ...]) -> list[Doubles]:
    """For each multiple of the penalties, [targets, features + 1] with the bias last. `features` are overwritten."""
    scale = np.divide(1, np.sqrt(penalties), out=np.zeros_like(penalties), where=penalties > 0)
    mean, offset = features.mean(axis=0, dtype=np.float64), targets.mean(axis=0, dtype=np.float64)
    features -= mean.astype(np.float32)
    features *= scale
    few, centred = len(features) < features.shape[1], (targets - offset).astype(np.float32)
    gram = (features @ features.T if few else features.T @ features).astype(np.float64)
    right, diagonal, fits = centred if few else features.T @ centred, gram.diagonal().copy(), []
    for multiple in multiples:
        np.fill_diagonal(gram, diagonal + multiple)
        solved = np.linalg.solve(gram, right)
        weight = (features.T @ solved.astype(np.float32) if few else solved).T * scale
        fits.append(np.column_stack([weight, offset - weight @ mean]))
    return fits
