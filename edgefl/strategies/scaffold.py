"""Karimireddy et al., 2020: "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning"."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefl.fleet.requests import Selection
from edgefl.strategies import Fleet, Model, Strategy, Train, Update
from edgefl.support.tags import stored
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capability


@stored("Controlled")
@dataclass(frozen=True)
class Controlled:
    model: Model
    control_sum: NDArray[np.float64]  # Σ c_i, so that c stays their mean when devices join late


@dataclass(frozen=True)
class Scaffold(Strategy):
    """Each device corrects its gradient by c − c_i: how the fleet's usual gradient differs from its own."""

    needs = frozenset({Capability.CONTROL_VARIATE})
    needs_only_sums = True

    selection: Selection | None = None

    def start(self, fleet: Fleet) -> Controlled:
        if fleet.job.training.optimizer != "sgd" or not fleet.job.training.learning_rate:
            raise EdgeflError(
                'SCAFFOLD reads gradients off the steps of SGD. Set training.optimizer = "sgd", at a rate above 0.'
            )
        model = fleet.new_model()
        return Controlled(model, np.zeros(model.weights.size))

    def step(self, state: Controlled, fleet: Fleet) -> Controlled:
        control_changes, counted = self.aggregate.changes(), []

        def noted(update: Update) -> Update:
            if update.control_change is not None:
                control_changes.add(update.control_change, 1)
                counted.append(update.device)
            return update

        control = (state.control_sum / fleet.size).astype(np.float32)
        task = Train(state.model, control=control, selection=self.selection)
        change = self.aggregate(map(noted, fleet.run(dict.fromkeys(fleet.sample(), task))))
        return Controlled(state.model.moved_by(change), state.control_sum + len(counted) * control_changes.result())
