"""Reddi et al., 2021: "Adaptive Federated Optimization"."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from edgefl.strategies import Fleet, Model, Strategy, Train
from edgefl.support.tags import stored

Decay = Annotated[float, Field(ge=0, lt=1)]


@stored("strategy.Moments")
@dataclass(frozen=True)
class Moments:
    model: Model
    first: NDArray[np.float64]
    second: NDArray[np.float64]


@dataclass(frozen=True)
class FedAdam(Strategy):
    """Adam on the coordinator, with the mean update as its direction and, as in the paper, no bias correction."""

    needs_only_sums = True

    learning_rate: PositiveFloat = 0.01
    beta1: Decay = 0.9
    beta2: Decay = 0.99
    epsilon: PositiveFloat = 1e-3

    def start(self, fleet: Fleet) -> Moments:
        model = fleet.new_model()
        return Moments(model, np.zeros(model.weights.size), np.zeros(model.weights.size))

    def step(self, state: Moments, fleet: Fleet) -> Moments:
        change = self.aggregate(fleet.run(dict.fromkeys(fleet.sample(), Train(state.model))))
        first = self.beta1 * state.first + (1 - self.beta1) * change.weights
        second = self.beta2 * state.second + (1 - self.beta2) * np.square(change.weights, dtype=np.float64)
        step = self.learning_rate * first / (np.sqrt(second) + self.epsilon)
        return Moments(state.model.moved_by(replace(change, weights=step)), first, second)
