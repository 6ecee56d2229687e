"""A trained model's last layer, solved again by ridge regression from the fleet's feature statistics."""

import numpy as np

from edgefl.strategies import ClassStatistics, Fleet, Model, Statistics
from edgefl.strategies.ridge.solver import choose
from edgefl_broker.errors import EdgeflError
from edgefl_device.objectives.feature_sums import MOST_FEATURES, FeatureSums, lower_triangle
from edgefl_device.program import Slot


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
    if width > MOST_FEATURES:
        raise EdgeflError(
            f'head = "closed-form" takes at most {MOST_FEATURES} features, and {source} {width}. Use fewer.'
        )


def with_closed_form_head(model: Model, fleet: Fleet, shrinkage: float | None) -> Model:
    """`shrinkage` is the penalty for each sample. Without one, cross-validation chooses."""
    found = fleet.run(dict.fromkeys(fleet.devices, ClassStatistics(model, scatter=True)))
    sums = FeatureSums.zero(width := model.program.feature_width, len(fleet.classes), np.float64)
    for own in found:
        sums += as_sums(own, len(fleet.classes))
    choice = choose(sums, {"encoder": slice(0, width)}, penalty=shrinkage and shrinkage * sums.count)
    weights = model.weights.copy()
    for slot, values in zip(solvable_head(model), choice.classifier(sums), strict=True):
        slot.view(weights)[...] = values
    return model.with_weights(weights)


def as_sums(own: Statistics, classes: int) -> FeatureSums:
    assert own.counts is not None and own.scatter is not None
    means, counts, width = own.means.astype(np.float64), np.zeros(classes), own.means.shape[1]
    counts[own.classes], cross = own.counts, np.zeros((width, classes))
    cross[:, own.classes] = means.T * own.counts
    apart = means - cross.sum(axis=1) / counts.sum()
    scatter = (apart.T * own.counts) @ apart
    scatter.T[np.triu_indices(width)] += own.scatter
    return FeatureSums(int(counts.sum()), cross.sum(axis=1), lower_triangle(scatter), cross, counts, counts)
