"""McMahan et al., 2017: "Communication-Efficient Learning of Deep Networks from Decentralized Data"."""

from dataclasses import dataclass

from edgefl.fleet.requests import Selection
from edgefl.strategies import Fleet, Model, Strategy, Train


@dataclass(frozen=True)
class FedAvg(Strategy):
    """The mean of the updates, weighted by sample count."""

    needs_only_sums = True

    selection: Selection | None = None

    def step(self, state: Model, fleet: Fleet) -> Model:
        task = Train(state, selection=self.selection)
        return state.moved_by(self.aggregate(fleet.run(dict.fromkeys(fleet.sample(), task))))
