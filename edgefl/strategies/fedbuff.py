"""Nguyen et al., 2022: "Federated Learning with Buffered Asynchronous Aggregation", with a memory of each device.

Alone, FedBuff learns the classes of the fast and forgets those of the absent. CA2FL (Wang et al., 2024) keeps each
device's last update. One that is applied unchanged for hours runs away, so here it fades as the model goes its way.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from edgefl.fleet.round import TooFewRepliesError
from edgefl.strategies import Change, Fleet, Model, Strategy, Train, Update
from edgefl.support.tags import stored
from edgefl_device.support.payloads import Floats

_KEPT_ROUNDS = 10_000  # after which even the length of an absence is of no use


@stored("strategy.Remembered")
@dataclass(frozen=True)
class Remembered:
    anchor: Floats  # its last update, plus `fading` times the weights that it started from
    buffers: Floats
    samples: int
    round: int
    longest_gap: int = 0  # the most rounds that have passed between two of its updates


@stored("strategy.Buffered")
@dataclass(frozen=True)
class Buffered:
    model: Model
    devices: dict[str, Remembered]


@dataclass(frozen=True)
class FedBuff(Strategy):
    """A round ends when `buffer` updates have come. Devices that are still at work go on, and count in a later one."""

    buffer: PositiveInt | None = None  # by default a quarter of the devices that are online
    learning_rate: PositiveFloat = 1.0
    remember: bool = True
    fading: Annotated[float, Field(gt=0, le=1)] = 0.5
    forget_after: PositiveInt = 25  # rounds, so that a device that has left lets the model go

    def start(self, fleet: Fleet) -> Buffered:
        return Buffered(fleet.new_model(), {})

    def step(self, state: Buffered, fleet: Fleet) -> Buffered:
        fleet.tasks.submit(dict.fromkeys(fleet.sample(), Train(state.model)))
        tasks = fleet.tasks.open
        starts = {task.device: task.request.model for task in tasks if isinstance(task.request, Train)}
        size = max(self.buffer or len(tasks) // 4, fleet.job.fleet.min_updates)
        if not (updates := list(islice(fleet.tasks.take(tasks), size))):
            raise TooFewRepliesError(f"0 of {len(tasks)} devices sent a usable reply")
        if not self.remember:
            change = self.aggregate(update.scaled((1 + fleet.round - update.round) ** -0.5) for update in updates)
            return replace(
                state, model=state.model.moved_by(replace(change, weights=self.learning_rate * change.weights))
            )
        kept = max(self.forget_after, _KEPT_ROUNDS)
        devices = {name: own for name, own in state.devices.items() if fleet.round - own.round <= kept}
        for update in updates:
            devices[update.device] = self._remembered(update, starts[update.device], devices.get(update.device))
        here = {*fleet.devices, *(update.device for update in updates)}
        steering = {
            name: own
            for name, own in devices.items()
            if name in here or fleet.round - own.round <= max(self.forget_after, 2 * own.longest_gap)
        }
        return Buffered(state.model.moved_by(self._change(state.model, steering)), devices)

    def _remembered(self, update: Update, start: Model, earlier: Remembered | None) -> Remembered:
        return Remembered(
            update.weights + np.float32(self.fading) * start.weights,
            update.buffers.copy(),
            update.samples,
            update.round,
            max(earlier.longest_gap, update.round - earlier.round) if earlier else 0,
        )

    def _change(self, model: Model, devices: dict[str, Remembered]) -> Change:
        """By the job's rule, over what every device would send now, as far as its last update tells."""
        here = np.float32(self.fading) * model.weights
        change = self.aggregate(
            Update(device, own.samples, 1, 0.0, own.anchor - here, own.buffers) for device, own in devices.items()
        )
        return replace(change, weights=self.learning_rate * change.weights)
