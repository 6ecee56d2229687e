"""Passing a network's alarms that are like one which the operator has called normal. It is slow to learn them."""

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data import Samples
from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.support.payloads import Floats
from edgefl_device.tasks.taught import changes

_USUAL, _WAYS, _DEVIATIONS, _MARGIN = 48, 32, 5.0, 0.25


class Pardons:
    """Each way of running is a box around its channels' levels and spreads, and so is the change to or from it."""

    def __init__(self, book: AlarmBook) -> None:
        self._book = book
        self._usual: Floats | None = None  # the newest samples without an alarm

    def alarms(self, samples: Samples, raised: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Those that stand."""
        if len(samples.shape) > 2:
            return raised
        if len(calm := np.flatnonzero(~raised)[-_USUAL:]):
            new = samples.batch(calm)
            kept = self._usual if self._usual is not None and self._usual.shape[1:] == samples.shape else new[:0]
            self._usual = np.concatenate([kept, new])[-_USUAL:]
        standing, at = raised.copy(), np.flatnonzero(raised)
        for box in self._boxes(samples.shape) if len(at) else ():
            standing[at[_inside(_figures(samples.batch(at)), box)]] = False
        return standing

    def _boxes(self, shape: tuple[int, ...]) -> list[Doubles]:
        normal, faults = (
            [one.examples for one in self._book.labelled(verdict) if one.examples.shape[1:] == shape]
            for verdict in ("normal", "fault")
        )
        boxes = []
        for examples in normal[-_WAYS:]:
            own, usual = _figures(examples), self._usual
            middle = np.median(own, axis=0)
            reach = _DEVIATIONS * 1.48 * np.median(np.abs(own - middle), axis=0)
            boxes.append(np.stack([middle - reach, middle + reach]))
            if usual is not None and usual.shape[1:] == shape and len(shape) == 2 and shape[1] > 1:
                between = _figures(changes(usual, examples))
                margin = _MARGIN * np.ptp(between, axis=0)
                boxes.append(np.stack([between.min(axis=0) - margin, between.max(axis=0) + margin]))
        return [box for box in boxes if all(_inside(_figures(own), box).mean() < 0.5 for own in faults)]


def _figures(x: Floats) -> Doubles:
    if x.ndim == 2 or x.shape[2] == 1:
        return x.reshape(len(x), -1).astype(np.float64)
    return np.hstack([x.mean(axis=2, dtype=np.float64), x.std(axis=2), np.diff(x, axis=2).std(axis=2)])


def _inside(figures: Doubles, box: Doubles) -> NDArray[np.bool_]:
    return np.asarray(((box[0] <= figures) & (figures <= box[1])).all(axis=1))
