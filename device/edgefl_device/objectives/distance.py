"""A detector of frozen features: for each block of them, the Mahalanobis distance from normal over its threshold."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.program import Program
from edgefl_device.support.payloads import Floats

LEVEL, SPREAD, POWER = "level", "spread", "power"  # blocks of each channel's recent mean, deviation and change
BOXES = 16

_LEAST_VARIANCE = 1e-10  # of a feature that has stood still, in normalised units


@dataclass(frozen=True, eq=False)
class Detector:
    """As a program's weights have it: for each block, a mean and a whitening matrix.

    Each way of running that an operator has called normal is a box among the whitened features. A sample's score is
    that of its distance from the nearest. The first box is the origin, and so is any that is not used.
    """

    spans: list[slice]
    means: list[Doubles]
    whitenings: list[Doubles]
    boxes: Doubles  # [2, boxes, features]: their lower and upper corners

    @classmethod
    def within(cls, program: Program, weights: Floats) -> Self:
        arrays, count = [slot.view(weights).astype(np.float64) for slot in program.weights], 2 * len(program.spans)
        boxes = np.reshape(arrays[count:], (2, -1, program.feature_width))
        return cls(list(program.spans.values()), arrays[:count:2], arrays[1:count:2], boxes)

    @property
    def weights(self) -> Floats:
        arrays = [array.ravel() for pair in zip(self.means, self.whitenings, strict=True) for array in pair]
        return np.concatenate([*arrays, self.boxes.ravel()], dtype=np.float32)

    def whitened(self, features: Floats) -> Doubles:
        blocks = zip(self.spans, self.means, self.whitenings, strict=True)
        return np.hstack([(features[:, own] - mean) @ by for own, mean, by in blocks])

    def distances(self, features: Floats) -> Doubles:
        """[samples, blocks], squared, from the origin."""
        return self._by_block(self.whitened(features))

    def scores(self, features: Floats) -> Doubles:
        whitened = self.whitened(features)
        used = [box for box in self.boxes.swapaxes(0, 1) if box.any()]
        beyond = (whitened, *(whitened - np.clip(whitened, low, high) for low, high in used))
        return np.asarray(np.min([self._by_block(own).max(axis=1) for own in beyond], axis=0))

    def over(self, thresholds: Doubles) -> Self:
        """With those distances as 1."""
        return replace(self, whitenings=[w / t**0.5 for w, t in zip(self.whitenings, thresholds, strict=True)])

    def _by_block(self, whitened: Doubles) -> Doubles:
        return np.column_stack([np.square(whitened[:, own]).sum(axis=1) for own in self.spans])


class Covariance:
    """Ready to be shrunk toward its diagonal by any share."""

    def __init__(self, matrix: Doubles) -> None:
        self.deviations = np.sqrt(np.maximum(matrix.diagonal(), _LEAST_VARIANCE))
        correlations = matrix / np.outer(self.deviations, self.deviations)
        np.fill_diagonal(correlations, 1)
        values, self.axes = np.linalg.eigh(correlations)
        self._values = np.maximum(values, 0)

    def whitening(self, shrinkage: float) -> Doubles:
        """The symmetric one, so that each whitened value still belongs to its own feature (Kessy et al., 2018)."""
        root = self.axes / np.sqrt(self._shrunk(shrinkage)) @ self.axes.T
        return np.asarray(root / self.deviations[:, None])

    def distances(self, centred: NDArray[np.floating], shrinkages: tuple[float, ...]) -> Doubles:
        """[samples, shrinkages], squared."""
        squares = np.square(centred / self.deviations @ self.axes)
        return np.asarray(squares @ np.column_stack([1 / self._shrunk(share) for share in shrinkages]))

    def log_determinant(self, shrinkage: float) -> float:
        return float(np.log(self._shrunk(shrinkage)).sum() + 2 * np.log(self.deviations).sum())

    def _shrunk(self, shrinkage: float) -> Doubles:
        return np.asarray((1 - shrinkage) * self._values + shrinkage)


def normal_distance(width: int, quantile: float) -> float:
    """That quantile of χ², by Wilson and Hilferty's rule. No threshold lies lower, however calm a short history was."""
    spread = 2 / (9 * width)
    return float(width * (1 - spread + NormalDist().inv_cdf(min(max(quantile, 0.5), 0.9999)) * spread**0.5) ** 3)
