"""Which samples stand for a class once its rows have left: those that herding picks (Welling, 2009)."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgefl_device.data.samples import Samples

_VALUES_AT_ONCE = 1 << 20
_PARTS = 32  # of a large sample, each of which is summed up in three numbers
_LEAST_NEW = 0.1  # of the examples, so that they follow a class that drifts

Positions = NDArray[np.intp]
Herding = Callable[[NDArray[np.float32], int], NDArray[np.intp]]
"""Of centred vectors, the first so many in the order that keeps their running sum least."""


def plain_herding(vectors: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The kernel's order, for a device that cannot compile it."""
    costs, order = np.square(vectors).sum(axis=1), np.empty(count, dtype=np.intp)
    for pick in range(count):
        order[pick] = best = costs.argmin()
        costs += vectors @ (2 * vectors[best])
        costs[best] = np.inf
    return order


def examples_of(samples: Samples, positions: Positions, count: int, behind: int, herding: Herding) -> Positions:
    """`count` of those positions, in order. The first `count` were picked before, and stand for `behind` samples."""
    if not behind:
        return _herded(samples, positions, count, herding)
    old, new = positions[:count], positions[count:]
    share = min(len(new), round(count * max(len(new) / (len(new) + behind), _LEAST_NEW)))
    return np.concatenate([_herded(samples, old, count - share, herding), _herded(samples, new, share, herding)])


def _herded(samples: Samples, positions: Positions, count: int, herding: Herding) -> Positions:
    if not 0 < count < len(positions):
        return positions[:count]
    step = max(1, _VALUES_AT_ONCE // math.prod(samples.shape))
    batches = (samples.stored(positions[start : start + step]) for start in range(0, len(positions), step))
    features = np.concatenate([_features(batch.astype(np.float64), windows=bool(samples.window)) for batch in batches])
    features = _standard(np.nan_to_num(features))
    # With the squares, the picks have the spread of the class as well as its mean.
    vectors = np.hstack([features, _standard(features**2)]).astype(np.float32)
    return positions[np.sort(herding(vectors, count))]


def _features(batch: NDArray[np.float64], *, windows: bool) -> NDArray[np.float64]:
    """A row's values; of a signal or a picture, each part's level, spread and roughness, whatever its phase."""
    flat = batch.reshape(len(batch), -1)
    if not windows and flat.shape[1] <= 3 * _PARTS:
        return flat
    count = min(batch.shape[1], _PARTS) if windows else _PARTS
    parts = flat[:, : flat.shape[1] // count * count].reshape(len(batch), count, -1)
    roughness = np.abs(np.diff(parts, axis=2, prepend=parts[:, :, :1])).mean(axis=2)
    return np.hstack([parts.mean(axis=2), parts.std(axis=2), roughness])


def _standard(features: NDArray[np.float64]) -> NDArray[np.float64]:
    spread = features.std(axis=0)
    return np.asarray((features - features.mean(axis=0)) / np.where(spread > 0, spread, 1))
