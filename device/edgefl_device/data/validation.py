"""Setting part of a device's samples aside to measure accuracy."""

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data.samples import Samples
from edgefl_device.shuffle import shuffled


def hold_out(samples: Samples, fraction: float, seed: int) -> tuple[Samples, Samples]:
    """The training part, and a validation part of about `fraction` of each class.

    Timed samples give the end of each class, and windows that share rows with it are in neither part. Others give a
    random choice. A class that cannot be in both parts goes to training.
    """
    if not fraction or not len(samples):
        return samples, samples.subset(np.arange(0))
    first_rows, length = samples.spans()
    order = np.argsort(first_rows, kind="stable") if samples.timed else shuffled(len(samples), seed, 0)
    order = order[np.argsort(samples.labels[order], kind="stable")]
    train, validation = [], []
    for members in np.split(order, np.flatnonzero(np.diff(samples.labels[order])) + 1):
        cut = max(1, len(members) - max(1, round(fraction * len(members))))
        end, cut = _without_overlap(first_rows[members], length, cut) if samples.timed else (cut, cut)
        train.append(members[:end])
        validation.append(members[cut:])
    return samples.subset(np.sort(np.concatenate(train))), samples.subset(np.sort(np.concatenate(validation)))


def _without_overlap(first_rows: NDArray[np.intp], length: int, cut: int) -> tuple[int, int]:
    """Where training ends and validation starts: at `cut`, or later if training would otherwise be left nothing."""
    cut = max(cut, int(np.searchsorted(first_rows, first_rows[0] + length)))
    if cut == len(first_rows):
        return cut, cut
    return int(np.searchsorted(first_rows, first_rows[cut] - length, side="right")), cut
