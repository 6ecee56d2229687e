"""One gradient a round, which skew cannot bias, and SOAP on the coordinator to make each one count."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from edgefl.fleet.packing import Packer
from edgefl.fleet.requests import Blobs
from edgefl.job import Job
from edgefl.job.table import Count
from edgefl.strategies import Fleet, Model, Strategy, Train
from edgefl.strategies.preconditioning import Curvature, Side, no_curvature, preconditioned  # noqa: F401 (checkpoints)
from edgefl.support.tags import stored
from edgefl_broker import log
from edgefl_broker.protocol.tasks import Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.support.payloads import to_floats

_SAMPLES_A_ROUND, _LEAST_BATCH, _MOST_WITH_BATCH_NORM = 4096, 64, 128
_FALLING = 0.7  # the share of the rounds over which the rate falls to nothing
_ENDLESS_ROUNDS, _ENDLESS_FLOOR = 100, 0.1


@dataclass(frozen=True, eq=False)
class Gradient(Train):
    """One plain step at a rate of 1, so that the change is minus the gradient. Any device can take it."""

    batch_size: int = 1

    def pack(self, packer: Packer, config: TrainingConfig) -> tuple[Task, Blobs]:
        return super().pack(packer, replace(_one_step(config), batch_size=self.batch_size))


@stored("strategy.Preconditioned")
@dataclass(frozen=True, eq=False)
class Preconditioned:
    model: Model
    curvature: Curvature


@dataclass(frozen=True)
class Soap(Strategy):
    """The mean of the devices' gradients is the pooled data's gradient, however the data is spread."""

    needs_only_sums = True

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.02
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.3
    batch_size: Count | None = None  # by default, a device's share of the round's samples

    def start(self, fleet: Fleet) -> Preconditioned:
        if fleet.job.training.model_fields_set and not fleet.job.strategy.personalize:
            log.warning("[training] has no effect on soap, whose own keys go under [strategy]")
        model = fleet.new_model()
        return Preconditioned(model, no_curvature(model.program.weights))

    def step(self, state: Preconditioned, fleet: Fleet) -> Preconditioned:
        model, devices, share = state.model, fleet.sample(), _schedule(state.curvature.steps, fleet.job)
        if share < 1 and any(slot.name.endswith("running_var") for slot in model.program.buffers):
            # A batch's own statistics are skewed like its device, and so would the gradient be (Zhong et al., 2023).
            model = fleet.models.with_fixed_statistics(model)
        task = Gradient(model, batch_size=self.batch_size or _batch_size(model, len(devices)))
        change = self.aggregate(fleet.run(dict.fromkeys(devices, task)))
        direction, curvature = preconditioned(-to_floats(change.weights), state.curvature, model.program.weights)
        step = -self.learning_rate * share * (direction + self.weight_decay * model.weights)
        return Preconditioned(model.moved_by(replace(change, weights=step)), curvature)

    def training_config(self, job: Job) -> TrainingConfig:
        return replace(_one_step(job.config()), batch_size=self.batch_size or _LEAST_BATCH)


def _one_step(config: TrainingConfig) -> TrainingConfig:
    return TrainingConfig(seed=config.seed, max_steps=1, learning_rate=1.0, crop=config.crop, flip=config.flip)


def _batch_size(model: Model, devices: int) -> int:
    share = max(math.ceil(_SAMPLES_A_ROUND / max(devices, 1)), _LEAST_BATCH)
    return min(share, _MOST_WITH_BATCH_NORM) if model.program.batch_statistics else share  # it needs a batch whole


def _schedule(done: int, job: Job) -> float:
    """Level, then falling in a straight line. A job without end keeps a floor, to go on learning."""
    rounds, floor = (_ENDLESS_ROUNDS, _ENDLESS_FLOOR) if job.endless else (job.rounds, 0.0)
    return min(max((rounds - done) / (_FALLING * rounds), floor), 1.0)
