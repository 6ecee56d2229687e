"""Wang et al., 2020: "Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization"."""

from dataclasses import dataclass, replace

from edgefl.fleet.requests import Selection
from edgefl.job import Job
from edgefl.strategies import Fleet, Model, Strategy, Train, Update
from edgefl.strategies.aggregation import Tally
from edgefl_device.support.payloads import to_floats
from edgefl_device.tasks.train import effective_steps


@dataclass(frozen=True)
class FedNova(Strategy):
    """Averages progress per step, so that a device that takes more steps does not pull harder."""

    needs_only_sums = True

    selection: Selection | None = None

    def step(self, state: Model, fleet: Fleet) -> Model:
        mean_steps: Tally = self.aggregate.values()

        def per_step(update: Update) -> Update:
            steps = effective_steps(update.steps, fleet.job.training.momentum)
            mean_steps.add(to_floats([steps]), update.samples)
            return update.scaled(1 / steps)

        updates = fleet.run(dict.fromkeys(fleet.sample(), Train(state, selection=self.selection)))
        change = self.aggregate(map(per_step, updates))
        return state.moved_by(replace(change, weights=change.weights * mean_steps.result()))

    def weight(self, samples: int, steps: int, job: Job) -> float:
        return samples / effective_steps(steps, job.training.momentum)
