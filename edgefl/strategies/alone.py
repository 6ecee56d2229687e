"""The control that any federated method should beat: no exchange at all."""

from dataclasses import dataclass
from typing import Any

from edgefl.fleet.requests import TrainPersonal
from edgefl.strategies import Fleet, Model, Outcome, Strategy
from edgefl.strategies.base import Widen
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.support.payloads import Floats


@dataclass(frozen=True)
class Alone(Strategy):
    """Each device trains its own model on its own data."""

    personal = True
    needs = frozenset({Capability.PERSONAL_MODEL})
    needs_only_sums = True

    def start(self, fleet: Fleet) -> tuple[Model, ...]:
        return starting_models(fleet)

    def step(self, state: tuple[Model, ...], fleet: Fleet) -> tuple[Model, ...]:
        own = assignments(fleet)
        list(fleet.run({device: TrainPersonal(state[own[device]]) for device in fleet.sample()}))
        return state

    def widened(self, state: tuple[Model, ...], fleet: Fleet, widen: Widen) -> tuple[Model, ...]:
        return starting_models(fleet)

    def outcome(self, state: tuple[Model, ...], fleet: Fleet) -> Outcome:
        return personal_outcome(state, fleet)


def starting_models(fleet: Fleet) -> tuple[Model, ...]:
    """One for each of the job's architectures."""
    return tuple(map(fleet.models.model, sorted(fleet.job.architectures)))


def assignments(fleet: Fleet) -> dict[str, int]:
    """Which of the starting models each device has."""
    names = sorted(fleet.job.architectures)
    return {device: names.index(member.architecture) for device, member in fleet.members.items()}


def personal_outcome(models: tuple[Model, ...], fleet: Fleet, targets: Floats | None = None, **details: Any) -> Outcome:
    details["architectures"] = {device: member.architecture for device, member in fleet.members.items()}
    return Outcome(models, assigned=assignments(fleet), own_weights=True, prototypes=targets, details=details)
