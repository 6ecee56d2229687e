"""Which of two models is better, by the validation parts of the devices that measured both."""

import math

import numpy as np

# For each device: its samples, the share that the model got wrong (NO_ERROR_RATE unless it classifies), and
# the mean loss. Plain numbers, so that a checkpoint can hold them.
ValidationScores = dict[str, list[float]]

NO_ERROR_RATE = -1.0

_LEAST_DROP = 0.02  # of accuracy
_LEAST_RISE = 0.2  # of a squared error, which is a tenth of its root
_SIGMAS = 2


def improves(new: ValidationScores, best: ValidationScores) -> bool:
    """Fewer wrong answers or, with as many, a lower loss. Any measured model improves on none."""
    if not best or not new.keys() & best.keys():
        return bool(new) and not best
    return pooled(new, best)[1:] < pooled(best, new)[1:]


def clearly_worse(new: ValidationScores, old: ValidationScores) -> bool:
    """By more than matters, and more than the luck of so few samples explains."""
    if not new.keys() & old.keys():
        return False
    (count, wrong, loss), (_, was_wrong, old_loss) = pooled(new, old), pooled(old, new)
    if wrong >= 0:
        noise = math.sqrt((wrong * (1 - wrong) + was_wrong * (1 - was_wrong)) / count)
        return wrong - was_wrong > max(_LEAST_DROP, _SIGMAS * noise)
    noise = math.sqrt(2 / count)  # relative, of a mean of squared normal errors
    return not loss - old_loss <= abs(old_loss) * max(_LEAST_RISE, _SIGMAS * noise)


def pooled(validation_scores: ValidationScores, other: ValidationScores) -> tuple[float, float, float]:
    """Samples, share wrong and loss, over the devices that the other has too."""
    rows = np.array([validation_scores[device] for device in sorted(validation_scores.keys() & other.keys())])
    wrong, loss = np.average(rows[:, 1:], axis=0, weights=rows[:, 0])
    return float(rows[:, 0].sum()), round(float(wrong), 12), float(loss)
