"""Li et al., 2020: "Federated Optimization in Heterogeneous Networks"."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat

from edgefl.strategies import Fleet, Model, Strategy, Train
from edgefl_broker.protocol.capabilities import Capability


@dataclass(frozen=True)
class FedProx(Strategy):
    """FedAvg with a pull toward the global model."""

    needs = frozenset({Capability.PROXIMAL_TERM})
    needs_only_sums = True

    mu: NonNegativeFloat = 0.01

    def step(self, state: Model, fleet: Fleet) -> Model:
        task = Train(state, proximal=self.mu)
        return state.moved_by(self.aggregate(fleet.run(dict.fromkeys(fleet.sample(), task))))
