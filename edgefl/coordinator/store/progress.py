"""Whether more rounds on the same data are worth their while."""

from dataclasses import dataclass, replace

import numpy as np

from edgefl.objectives.ranking import ValidationScores, clearly_worse
from edgefl.support.tags import stored

_PATIENCE, _MEASURES = 30, 3  # without a gain: rounds, and measures among them
_LEAST_GAIN, _SMALL_LOSS = 0.02, 0.2


@stored("Progress")
@dataclass(frozen=True)
class Progress:
    gained: int  # the last round that brought a gain, or the one before the data changed
    scores: ValidationScores  # that round's, if it has any
    measures: int = 0  # since then
    compared: bool = False  # it was a gain on other scores, and not the first of them

    def after(self, round_: int, scores: ValidationScores) -> "Progress":
        if not scores:
            return self
        if not (compared := bool(scores.keys() & self.scores.keys())) or _gains(scores, self.scores):
            return Progress(round_, scores, compared=compared)
        if self.has_stalled(round_ - 1) and clearly_worse(scores, self.scores):  # so the data has changed
            return Progress(round_, scores)
        return replace(self, measures=self.measures + 1)

    def still_gains(self, round_: int) -> bool:
        return self.compared and round_ - self.gained <= 1 + round_ // 5

    def has_stalled(self, round_: int) -> bool:
        return round_ - self.gained >= _PATIENCE and self.measures >= _MEASURES


def _gains(new: ValidationScores, old: ValidationScores) -> bool:
    """A loss that is lower by enough to go on for. A classifier's may creep toward nothing for ever."""
    rows = np.array([[*new[device], old[device][2]] for device in sorted(new.keys() & old.keys())])
    wrong, loss, old_loss = np.average(rows[:, 1:], axis=0, weights=rows[:, 0])
    return bool(old_loss - loss > _LEAST_GAIN * (abs(old_loss) + (_SMALL_LOSS if wrong >= 0 else 0)))
