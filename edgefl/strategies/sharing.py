"""Zhao et al., 2018: "Federated Learning with Non-IID Data"."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt
from typing_extensions import Self

from edgefl.job.table import JobPath
from edgefl.strategies import Fleet, Model, Strategy, Train
from edgefl.strategies.base import Widen
from edgefl.strategies.shared_set import SharedSet
from edgefl_broker import log
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.data import Samples
from edgefl_device.engines import choose_engine

Share = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class Sharing(Strategy):
    """The coordinator holds a small balanced set G. It warms the model up on G, and gives each device part of it."""

    needs, needs_labels, start_figure = frozenset({Capability.SHARED_SAMPLES}), True, "warm_up_accuracy"
    needs_only_sums = True

    shared: JobPath | None = None  # G as a file
    shared_fraction: Share = 0.1  # β = |G| / |D|, when a simulation holds G out of its source
    device_share: Share = 0.5  # α
    warm_up_epochs: NonNegativeInt = 20

    def start(self, fleet: Fleet) -> Model:
        model, shared = fleet.new_model(), _shared_set(fleet)
        if not self.warm_up_epochs:
            return model
        log.info("Warming up on %d shared samples", len(shared))
        config = replace(fleet.job.config(), epochs=self.warm_up_epochs, seed=fleet.job.seed)
        return replace(model, values=choose_engine(model.program).engine.train(model.values, shared, config).values)

    def step(self, state: Model, fleet: Fleet) -> Model:
        tasks = {device: Train(state, shared=partial(self.share, fleet, device)) for device in fleet.sample()}
        return state.moved_by(self.aggregate(fleet.run(tasks)))

    def widened(self, state: Model, fleet: Fleet, widen: Widen) -> Model:
        return widen(state)  # another warm-up would undo the rounds so far

    def share(self, fleet: Fleet, device: str) -> Samples:
        """The same every round, so it travels once."""
        shared = _shared_set(fleet)
        count = max(1, round(self.device_share * len(shared)))
        return shared.subset(np.sort(fleet.random("share", device).choice(len(shared), count, replace=False)))

    def shared_set(self) -> SharedSet:
        return SharedSet(self.shared, self.shared_fraction)

    def hurried(self, rounds: int) -> Self:
        return replace(self, warm_up_epochs=0)


def _shared_set(fleet: Fleet) -> Samples:
    assert fleet.shared is not None, "the coordinator loads it for this strategy before it starts"
    return fleet.shared
