"""FedAvg in a fleet where two devices reverse their updates and make them 100 times as large."""

from dataclasses import dataclass, replace

from edgefl.strategies import Fleet, Model, Strategy, Train


@dataclass(frozen=True)
class FedAvgWithLiars(Strategy):
    def step(self, state: Model, fleet: Fleet) -> Model:
        liars, updates = fleet.devices[:2], fleet.run(dict.fromkeys(fleet.sample(), Train(state)))
        arriving = (replace(one, change=-100 * one.weights) if one.device in liars else one for one in updates)
        return state.moved_by(self.aggregate(arriving))
