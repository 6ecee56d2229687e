"""A strategy of your own: FedAvg with momentum on the coordinator (Hsu et al., 2019).

edgefl simulate examples/own-strategy.toml --out runs/own-strategy
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edgefl.strategies import Fleet, Model, Strategy, Train


@dataclass(frozen=True)
class Moving:
    """The state between rounds. It is checkpointed for you."""

    model: Model
    velocity: NDArray[np.float64]


@dataclass(frozen=True)
class FedAvgM(Strategy):
    momentum: float = 0.9  # each field is a key under [strategy]

    def start(self, fleet: Fleet) -> Moving:
        model = fleet.new_model()
        return Moving(model, np.zeros(model.weights.size))

    def step(self, state: Moving, fleet: Fleet) -> Moving:
        updates = fleet.run({device: Train(state.model) for device in fleet.sample()})
        change = self.aggregate(updates)
        velocity = self.momentum * state.velocity + change.weights
        return Moving(state.model.moved_by(replace(change, weights=velocity)), velocity)
