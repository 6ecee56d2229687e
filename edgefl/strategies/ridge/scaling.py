"""The features as the penalty sees them. It is all worked out from sums, so it does not depend on who holds what."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_device.objectives.feature_sums import Doubles, FeatureSums
from edgefl_device.program.filters import GROUP_FEATURES

_RARE = 0.05  # of its block's median deviation; a feature that hardly ever moves is not blown up further
_SHRINKAGE = 0.5  # of a group's mean variance


@dataclass(frozen=True, eq=False)
class Basis:
    """A block-diagonal matrix. Each part is [groups, n, n], where n is 1 for features that are only scaled."""

    parts: Mapping[str, Doubles]  # by block

    def of(self, blocks: Sequence[str]) -> Self:
        return type(self)({name: self.parts[name] for name in blocks})

    @property
    def transposed(self) -> Self:
        return type(self)({name: part.swapaxes(1, 2) for name, part in self.parts.items()})

    def __matmul__(self, rows: NDArray[np.floating]) -> Doubles:
        parts = self.parts.values()
        pieces = np.split(rows, np.cumsum([len(part) * part.shape[1] for part in parts])[:-1])
        products = (part @ own.reshape(*part.shape[:2], -1) for part, own in zip(parts, pieces, strict=True))
        return np.concatenate([product.reshape(-1, rows.shape[1]) for product in products])

    def square(self, symmetric: Doubles) -> Doubles:
        return self @ (self @ symmetric).T


@dataclass(frozen=True, eq=False)
class Scaling:
    """Features are standardised. With `classes`, each counts for more the more of its variance lies between them.

    The features of a group of filters rise and fall together within a class, which hides the small differences among
    them that tell classes apart. So each group of the `banks` is first whitened by its covariance within the classes.
    """

    spans: Mapping[str, slice]
    classes: bool = False
    banks: Collection[str] = ()

    def basis(self, sums: FeatureSums) -> Basis:
        """From the features to the scaled ones."""
        deviations, between = self._deviations(sums), _between(sums) if self.classes else None
        parts = {name: (1 / deviations[span])[:, None, None] for name, span in self.spans.items()}
        if between is None:
            return Basis(parts)
        for name in self.banks:
            groups = np.arange(len(deviations))[self.spans[name]].reshape(-1, GROUP_FEATURES)
            covariances = sums.square()[groups[..., None], groups[:, None]] / sums.count
            parts[name] = _whitening(covariances, between[groups], deviations[groups])
        relevance = _relevance(Basis(parts) @ between)
        return Basis({name: own * relevance[self.spans[name]].reshape(len(own), -1, 1) for name, own in parts.items()})

    def factors(self, sums: FeatureSums) -> Doubles:
        """For each feature, without the whitening."""
        factors = 1 / self._deviations(sums)
        return factors * _relevance(_between(sums) * factors[:, None]) if self.classes else factors

    def _deviations(self, sums: FeatureSums) -> Doubles:
        deviations = np.sqrt(np.maximum(sums.variances(), 0))
        for span in self.spans.values():
            deviations[span] = np.maximum(deviations[span], _RARE * np.median(deviations[span]))
        deviations[deviations <= 1e-6 * np.maximum(np.abs(sums.mean), 1e-3)] = 1  # what is left is rounding
        return np.asarray(deviations)


def _between(sums: FeatureSums) -> Doubles:
    """[features, classes], whose product with itself is the covariance of the classes' means."""
    return np.asarray(sums.centred_cross() / np.sqrt(np.maximum(sums.targets, 1) * sums.count))


def _relevance(between: Doubles) -> Doubles:
    relevance = 1 / (1.1 - np.minimum(np.square(between).sum(axis=1), 1))
    return np.asarray(relevance / np.sqrt(np.square(relevance).mean()))


def _whitening(covariances: Doubles, between: Doubles, deviations: Doubles) -> Doubles:
    """For each group the symmetric one, so that each feature stays itself as far as it can; then standardised again."""
    total, between = covariances / deviations[..., None] / deviations[:, None], between / deviations[..., None]
    values, vectors = np.linalg.eigh(total - between @ between.swapaxes(1, 2))
    values = np.maximum(values, 0)
    values += _SHRINKAGE * values.mean(axis=1, keepdims=True) + 1e-3
    root = vectors / np.sqrt(values)[:, None] @ vectors.swapaxes(1, 2)
    variances = np.maximum(((root @ total) * root).sum(axis=2), 1 / values.max(axis=1, keepdims=True))
    return np.asarray(root / np.sqrt(variances)[..., None] / deviations[:, None])
