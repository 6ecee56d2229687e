"""A last layer solved from the fleet's feature statistics, which add up to the pooled ones however labels are spread.

It is a linear discriminant with a shrunk covariance. The idea is known from classifier calibration and Fed3R.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from edgefl.strategies import ClassStatistics, Fleet, Model, Statistics
from edgefl_broker.errors import EdgeflError
from edgefl_device.program import Slot

_NEVER = -1e9  # the bias of a class that no device holds
_MAX_WIDTH = 4096  # the scatter is then 34 MB a device


def head_slots(model: Model, user: str) -> tuple[Slot, Slot | None]:
    if model.program.head is None:
        raise EdgeflError(f"{user} needs a model whose scores come from a last, trainable nn.Linear layer.")
    return model.program.head


def solvable_head(model: Model) -> tuple[Slot, Slot]:
    weight, bias = head_slots(model, 'head = "closed-form"')
    if bias is None:
        raise EdgeflError(f'head = "closed-form" needs a bias beside {weight.name}. Build that layer with bias=True.')
    check_width(model.program.feature_width, f"{weight.name} has")
    return weight, bias


def check_width(width: int, source: str) -> None:
    if width > _MAX_WIDTH:
        raise EdgeflError(f'head = "closed-form" takes at most {_MAX_WIDTH} features, and {source} {width}. Use fewer.')


def with_closed_form_head(model: Model, fleet: Fleet, shrinkage: float) -> Model:
    found = fleet.run(dict.fromkeys(fleet.devices, ClassStatistics(model, scatter=True)))
    solved = discriminant(found, len(fleet.classes), model.program.feature_width, shrinkage)
    weights = model.weights.copy()
    for slot, values in zip(solvable_head(model), solved, strict=True):
        slot.view(weights)[...] = values
    return model.with_weights(weights)


def discriminant(
    found: Iterable[Statistics], classes: int, width: int, shrinkage: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The head's weight and bias. `shrinkage` times the mean variance is added to each variance."""
    counts, sums, products = np.zeros(classes), np.zeros((classes, width)), np.zeros((width, width))
    upper = np.triu_indices(width)
    for own in found:
        assert own.counts is not None
        assert own.scatter is not None
        own_sums = own.counts[:, None] * own.means.astype(np.float64)
        counts[own.classes] += own.counts
        sums[own.classes] += own_sums
        products += own.means.T @ own_sums
        products[upper] += own.scatter
    products = np.triu(products) + np.triu(products, 1).T
    means = sums / np.maximum(counts, 1)[:, None]
    covariance = (products - means.T @ sums) / max(counts.sum(), 1)
    covariance += shrinkage * max(np.trace(covariance) / width, 1e-12) * np.eye(width)
    weight = np.linalg.solve(covariance, means.T).T.astype(np.float64)
    bias = np.log(np.maximum(counts, 1) / max(counts.sum(), 1)) - 0.5 * (weight * means).sum(axis=1)
    return weight, np.where(counts > 0, bias, _NEVER)
