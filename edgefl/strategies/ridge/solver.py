"""A linear model from sums of features: which blocks of them to use, how strong a penalty, and the weights."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from edgefl.strategies.ridge.scaling import Basis, Scaling
from edgefl_device.objectives.feature_sums import Doubles, FeatureSums

Columns = NDArray[np.intp]

_NEAR_TIE = 1.01  # fewer features win within this ratio of errors
_ENOUGH = 30  # held-out samples, at which their verdict counts as much as cross-validation's
_NEVER = -1e4  # the score of a class without samples
_HOTTEST = 15.0
_AT_ONCE = 256  # columns of weights


@dataclass(frozen=True, eq=False)
class Choice:
    blocks: tuple[str, ...]
    used: Columns
    penalty: float  # on scaled features
    scaling: Scaling
    error: float  # that is to be expected, as a share of the targets' variance

    def penalties(self, sums: FeatureSums) -> Doubles:
        """For a device's own fits: on each feature as it is, and 0 where it is not used."""
        penalties = np.zeros(len(sums.features))
        penalties[self.used] = self.penalty / self.scaling.factors(sums)[self.used] ** 2
        return penalties

    def solve(self, sums: FeatureSums) -> tuple[Doubles, Doubles]:
        """The weight, [outputs, features], and the bias."""
        used, basis = self.used, self.scaling.basis(sums).of(self.blocks)
        matrix = basis.square(sums.square()[np.ix_(used, used)]) + self.penalty * np.eye(len(used))
        weight = np.zeros(sums.cross.shape[::-1])
        weight[:, used] = (basis.transposed @ np.linalg.solve(matrix, basis @ sums.centred_cross()[used])).T
        return weight, sums.targets / sums.count - weight @ sums.mean

    @property
    def temperature(self) -> float:
        """A factor that turns the outputs for one-hot targets into log-odds, as it would for two normal classes."""
        return 2 / min(max(self.error, 2 / _HOTTEST), 1)

    def classifier(self, sums: FeatureSums) -> tuple[Doubles, Doubles]:
        weight, bias = self.solve(sums)
        return self.temperature * weight, np.where(sums.targets > 0.5, self.temperature * bias, _NEVER)


def choose(
    total: FeatureSums,
    spans: Mapping[str, slice],
    *,
    rest: FeatureSums | None = None,
    independent: bool = True,
    classes: bool = False,
    banks: Collection[str] = (),
    penalty: float | None = None,
) -> Choice:
    """The blocks and the penalty with the least squared error on samples that the model has not seen.

    `rest` is the total without some samples that lie really apart. Generalised cross-validation (Golub, Heath and
    Wahba, 1979) takes over as far as those are few, unless the samples overlap, when it would trust them too much.
    """
    apart = total - rest if rest and 0 < rest.count < total.count else None
    trust = 0.0 if not apart else apart.count**2 / (apart.count**2 + _ENOUGH**2) if independent else 1.0
    scaling, variance = Scaling(spans, classes, banks), max(_spread(total) / total.count, 1e-30)
    basis = cache(scaling.basis)  # the same for every choice of blocks
    best: Choice | None = None
    for blocks in _subsets(list(spans)):
        used = np.concatenate([np.arange(spans[name].start, spans[name].stop) for name in blocks])
        grid = _penalties(total.count, len(used)) if penalty is None else np.array([penalty])
        errors = np.ones(len(grid))
        if rest and apart:
            errors *= _Path(rest, used, basis(rest).of(blocks)).errors_on(apart, grid) ** trust
        if trust < 0.99:
            errors *= _Path(total, used, basis(total).of(blocks)).cross_validated(grid) ** (1 - trust)
        at = int(np.flatnonzero(errors <= errors.min() * _NEAR_TIE**0.25)[-1])
        if best is None or errors[at] / variance * _NEAR_TIE < best.error:
            best = Choice(blocks, used, float(grid[at]), scaling, float(errors[at] / variance))
    assert best is not None
    return best


class _Path:
    """The fits for all penalties, from one eigendecomposition."""

    def __init__(self, sums: FeatureSums, used: Columns, basis: Basis) -> None:
        self._sums, self._used = sums, used
        values, vectors = np.linalg.eigh(basis.square(sums.square()[np.ix_(used, used)]))
        self._values, self._vectors = np.maximum(values, 0), basis.transposed @ vectors
        self._cross = self._vectors.T @ sums.centred_cross()[used]

    def cross_validated(self, penalties: Doubles) -> Doubles:
        count, shrunk = self._sums.count, self._values + penalties[:, None]
        explained = ((shrunk + penalties[:, None]) / shrunk**2) @ np.square(self._cross).sum(axis=1)
        freedom = np.maximum(count - 1 - (self._values / shrunk).sum(axis=1), 1e-6)
        return np.asarray(np.maximum(_spread(self._sums) - explained, 1e-12) * count / freedom**2)

    def errors_on(self, other: FeatureSums, penalties: Doubles) -> Doubles:
        used, own = self._used, self._sums
        square, cross = other.square()[np.ix_(used, used)], other.centred_cross()[used]
        moved, gap = (other.mean - own.mean)[used], other.targets / other.count - own.targets / own.count
        errors: list[float] = []
        for some in np.array_split(penalties, min(len(penalties), -(-len(penalties) * len(gap) // _AT_ONCE))):
            weights = np.tensordot(self._vectors, self._cross[:, None] / (self._values[:, None] + some)[..., None], 1)
            about_means = (weights * (np.tensordot(square, weights, 1) - 2 * cross[:, None])).sum(axis=(0, 2))
            between = np.square(gap - np.tensordot(moved, weights, 1)).sum(axis=1)
            errors += [*(_spread(other) + about_means) / other.count + between]
        return np.maximum(errors, 1e-12)


def _spread(sums: FeatureSums) -> float:
    """Σ(y − mean)², over all outputs."""
    return float((sums.squares - np.square(sums.targets) / sums.count).sum())


def _penalties(samples: int, features: int) -> Doubles:
    """The weakest still keeps float32's rounding of the sums out of the weights."""
    least = max(0.02 * features, 1e-5 * samples)
    return np.asarray(least * 10 ** np.arange(0, np.log10(100 * max(samples, features) / least), 0.25))


def _subsets(names: list[str]) -> list[tuple[str, ...]]:
    """The plain values alone, with each other block, and with all."""
    return list(dict.fromkeys([(names[0],), *((names[0], name) for name in names[1:]), tuple(names)]))
