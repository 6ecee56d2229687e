"""One gradient a round, which skew cannot bias, and SOAP on the coordinator to make each one count."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from edgefl.fleet.packing import Packer
from edgefl.fleet.requests import Blobs
from edgefl.job import Job
from edgefl.job.job import MOST_ROUNDS
from edgefl.job.table import Count
from edgefl.strategies import Fleet, Model, Strategy, Train
from edgefl.strategies.preconditioning import (
    DAMPING,
    Curvature,
    Side as Side,  # so that checkpoints find it
    no_curvature,
    preconditioned,
)
from edgefl.support.tags import stored
from edgefl_broker import log
from edgefl_broker.protocol.tasks import Task
from edgefl_broker.protocol.training import TrainingConfig
from edgefl_device.support.payloads import to_floats

_SAMPLES_A_ROUND, _LEAST_BATCH, _MOST_WITH_BATCH_NORM = 4096, 64, 128
_FALLING = 0.7  # the share of the rounds over which the rate falls to nothing
_ENDLESS_ROUNDS, _ENDLESS_FLOOR = 100, 0.1
_LEAST_LEVEL, _LEAST_FALLING = 60, 140  # rounds, in a run without a set length
# Directions of little variance hold most of the noise. A run that has time, or fits numbers, seeks them less.
_PATIENT_DAMPING = 0.5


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
    ends: int = 0  # the last round of a run without a set length, once it has stopped improving


@dataclass(frozen=True)
class Soap(Strategy):
    """The mean of the devices' gradients is the pooled data's gradient, however the data is spread."""

    needs_only_sums = True

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.02
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.3
    batch_size: Count | None = None  # by default, a device's share of the round's samples

    def start(self, fleet: Fleet) -> Preconditioned:
        if fleet.job.training.model_fields_set and not fleet.job.strategy.personalize:
            log.info("[training] has no effect on soap, whose own keys go under [strategy]")
        model = fleet.new_model()
        return Preconditioned(model, no_curvature(model.program.weights))

    def step(self, state: Preconditioned, fleet: Fleet) -> Preconditioned:
        model, devices, job, done = state.model, fleet.sample(), fleet.job, state.curvature.steps
        share = _share(state, fleet)
        warm = done > _LEAST_LEVEL if job.open_ended else _schedule(done, job) < 1
        if warm and any(slot.name.endswith("running_var") for slot in model.program.buffers):
            # A batch's own statistics are skewed like its device, and so would the gradient be (Zhong et al., 2023).
            model = fleet.models.with_fixed_statistics(model)
        task = Gradient(model, batch_size=self.batch_size or _batch_size(model, len(devices)))
        change = self.aggregate(fleet.run(dict.fromkeys(devices, task)))
        patient = job.open_ended or job.objective.traits.has_targets
        gradient, damping = -to_floats(change.weights), _PATIENT_DAMPING if patient else DAMPING
        direction, curvature = preconditioned(gradient, state.curvature, model.program.weights, damping)
        step = -self.learning_rate * share * (direction + self.weight_decay * model.weights)
        return Preconditioned(model.moved_by(replace(change, weights=step)), curvature, state.ends)

    def settle(self, state: Preconditioned, fleet: Fleet) -> Preconditioned:
        level = max(fleet.round, fleet.round - state.curvature.steps + _LEAST_LEVEL)
        return replace(state, ends=state.ends or min(level + max(_LEAST_FALLING, level // 2), MOST_ROUNDS))

    def rounds_left(self, state: Preconditioned, fleet: Fleet) -> int:
        return ((state.ends or MOST_ROUNDS) if fleet.job.open_ended else fleet.job.rounds) - fleet.round

    def training_config(self, job: Job) -> TrainingConfig:
        return replace(_one_step(job.config()), batch_size=self.batch_size or _LEAST_BATCH)


def _one_step(config: TrainingConfig) -> TrainingConfig:
    return TrainingConfig(seed=config.seed, max_steps=1, learning_rate=1.0, crop=config.crop, flip=config.flip)


def _batch_size(model: Model, devices: int) -> int:
    share = max(math.ceil(_SAMPLES_A_ROUND / max(devices, 1)), _LEAST_BATCH)
    return min(share, _MOST_WITH_BATCH_NORM) if model.program.batch_statistics else share  # it needs a batch whole


def _share(state: Preconditioned, fleet: Fleet) -> float:
    """Of the rate, in this round. A job without end counts from the strategy's start, which new classes repeat."""
    if not fleet.job.open_ended:
        return _schedule(state.curvature.steps if fleet.job.endless else fleet.round - 1, fleet.job)
    ends = state.ends or MOST_ROUNDS
    return min((ends - fleet.round + 1) / max(_LEAST_FALLING, ends // 3), 1.0)


def _schedule(done: int, job: Job) -> float:
    """Level, then falling in a straight line. A job without end keeps a floor, to go on learning."""
    rounds, floor = (_ENDLESS_ROUNDS, _ENDLESS_FLOOR) if job.endless else (job.rounds, 0.0)
    return min(max((rounds - done) / (_FALLING * rounds), floor), 1.0)
