"""Tan et al., 2022: "FedProto: Federated Prototype Learning across Heterogeneous Clients"."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat

from edgefl.fleet.requests import TrainPersonal
from edgefl.strategies import Fleet, Model, Outcome, Strategy
from edgefl.strategies.aggregation import Tally
from edgefl.strategies.alone import assignments, personal_outcome, starting_models
from edgefl.strategies.base import Widen
from edgefl.support.tags import stored
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.support.payloads import Floats


@stored("strategy.Prototypes")
@dataclass(frozen=True)
class Prototypes:
    models: tuple[Model, ...]
    means: Floats  # [classes, width]; NaN for a class that nobody has reported
    targets: Floats


@dataclass(frozen=True)
class FedProto(Strategy):
    """Devices keep their own models, and agree only on where each class's features should lie."""

    personal = needs_labels = True
    needs = frozenset({Capability.PERSONAL_MODEL, Capability.PROTOTYPES})
    needs_only_sums = True

    prototype_weight: NonNegativeFloat = 10.0  # λ

    def start(self, fleet: Fleet) -> Prototypes:
        models = starting_models(fleet)
        widths = {model.name: model.program.feature_width for model in models}
        if len(set(widths.values())) > 1:
            raise EdgeflError(
                f"Prototypes need one feature width, and the models' are {widths}. Give each last linear layer the "
                "same number of inputs; for built-in models, set args = { features = 64 }."
            )
        none = np.full((len(fleet.classes), models[0].program.feature_width), np.nan, dtype=np.float32)
        return Prototypes(models, none, none)

    def step(self, state: Prototypes, fleet: Fleet) -> Prototypes:
        own, weight = assignments(fleet), self.prototype_weight
        tasks = [TrainPersonal(model, prototypes=state.targets, prototype_weight=weight) for model in state.models]
        tallies: dict[int, Tally] = {}
        for found in filter(None, fleet.run({device: tasks[own[device]] for device in fleet.sample()})):
            for label, mean in zip(found.classes.tolist(), found.means, strict=True):
                tallies.setdefault(label, self.aggregate.values()).add(mean, 1)
        means = state.means.copy()
        for label, tally in tallies.items():
            means[label] = tally.result()
        return Prototypes(state.models, means, self.targets(means))

    def widened(self, state: Prototypes, fleet: Fleet, widen: Widen) -> Prototypes:
        more = (0, len(fleet.classes) - len(state.means)), (0, 0)
        means, targets = (np.pad(rows, more, constant_values=np.nan) for rows in (state.means, state.targets))
        return Prototypes(starting_models(fleet), means, targets)

    def targets(self, means: Floats) -> Floats:
        return means

    def outcome(self, state: Prototypes, fleet: Fleet) -> Outcome:
        rows = {"raw_prototypes": _rows(state.means), "prototypes": _rows(state.targets)}
        return personal_outcome(state.models, fleet, state.targets, **rows)


def _rows(prototypes: Floats) -> list[list[float] | None]:
    return [None if np.isnan(row[0]) else row.tolist() for row in prototypes]
