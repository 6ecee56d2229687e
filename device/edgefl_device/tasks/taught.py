"""Teaching a detector of frozen features the ways of running whose alarms an operator has called normal.

Each is a place of its own. Learnt like any other samples, it would stretch normal toward itself, and hide faults.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from edgefl_device.objectives.distance import Detector
from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.support.payloads import Floats
from edgefl_device.tasks.assignment import Assignment

_MOST_CUTS = 48


def taught(detector: Detector, work: Assignment) -> Detector:
    """A box that would pass what is labelled as a fault is left out."""
    book, room = work.data.screen and work.data.screen.book, detector.boxes.shape[1] - 1
    if not book or room < 1:
        return detector

    def features(samples: Floats) -> Floats:
        return np.concatenate(list(work.runtime.extractor(work.program).features(work.values, iter([samples]))))

    def spares_faults(box: Doubles) -> bool:
        alone = replace(detector, boxes=box[:, None])
        return all(np.mean(alone.scores(own) > 1) >= 0.5 * np.mean(detector.scores(own) > 1) for own in faults)

    normal, faulty = ([one.examples for one in book.labelled(verdict)] for verdict in ("normal", "fault"))
    faults, boxes = [features(own) for own in faulty if own.shape[1:] == work.program.shape], []
    for examples in (own for own in normal[-4 * room :] if own.shape[1:] == work.program.shape):
        boxes.append(_around(detector.whitened(features(examples)), 1 / len(examples) ** 0.5))
        if examples.ndim == 3 and examples.shape[2] > 1:
            usual = work.parts.train.batch(slice(-_MOST_CUTS, None))
            boxes.append(_around(detector.whitened(features(changes(usual, examples))), 0))
    boxes = [box for box in _fewer(boxes, room) if np.abs(box).max() < 1e30 and spares_faults(box)]
    filled = np.zeros_like(detector.boxes)
    filled[:, 1 : 1 + len(boxes)] = np.reshape(boxes, (-1, *filled[:, 0].shape)).swapaxes(0, 1)
    return replace(detector, boxes=filled)


def _around(points: Doubles, margin: float) -> Doubles:
    low, high = points.min(axis=0), points.max(axis=0)
    return np.stack(
        [low - margin * (high - low) - 0.05 * np.abs(low), high + margin * (high - low) + 0.05 * np.abs(high)]
    )


def changes(usual: Floats, examples: Floats) -> Floats:
    """Windows in which the machine goes from usual running to this, or back."""
    length = examples.shape[2]
    cuts = np.linspace(1, length - 1, _MOST_CUTS).round()
    before, order = np.arange(length) < cuts[:, None, None], np.arange(_MOST_CUTS)
    usual, examples = usual[order % len(usual)], examples[order % len(examples)]
    return np.concatenate([np.where(before, usual, examples), np.where(before, examples, usual)])


def _fewer(boxes: list[Doubles], room: int) -> list[Doubles]:
    """The two that are most alike become one, again and again."""
    while len(boxes) > room:
        a, b = min(combinations(range(len(boxes)), 2), key=lambda at: np.abs(boxes[at[0]] - boxes[at[1]]).max())
        other = boxes.pop(b)
        boxes[a] = np.stack([np.minimum(boxes[a][0], other[0]), np.maximum(boxes[a][1], other[1])])
    return boxes
