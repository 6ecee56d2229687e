"""The fleet, as a strategy sees it."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl.fleet.descriptions import Describe
from edgefl.fleet.dispatch import Dispatcher
from edgefl.fleet.factory import ModelFactory
from edgefl.fleet.health import Health
from edgefl.fleet.model import Model
from edgefl.fleet.requests import Answer, Request
from edgefl.fleet.round import TooFewRepliesError
from edgefl.fleet.schema import Schema
from edgefl.fleet.transport import Transport
from edgefl.job import Job
from edgefl.objectives import Objective
from edgefl.support.tags import stored
from edgefl_broker.protocol.messages import Hello
from edgefl_device.data import Samples


@stored("Member", capabilities="abilities")
@dataclass(frozen=True)
class Member:
    capabilities: tuple[int, ...]  # their ids
    architecture: str

    def __post_init__(self) -> None:
        mask: object = self.capabilities
        if isinstance(mask, int):  # as checkpoints of formats 1 and 2 have them
            object.__setattr__(self, "capabilities", tuple(bit for bit in range(32) if mask >> bit & 1))


@dataclass(frozen=True)
class Fleet:
    """Strategies may use `round`, `size`, `classes`, `devices` and the documented methods. The rest is internal."""

    job: Job
    objective: Objective
    schema: Schema
    models: ModelFactory
    members: dict[str, Member]
    shared: Samples | None
    _transport: Transport
    tasks: Dispatcher  # for tasks that outlast a round; none outlasts one that is repeated or resumed
    health: Health
    folder: Path  # the run's
    simulated: bool

    @property
    def round(self) -> int:
        """The round in progress, from 1; 0 while the strategy starts."""
        return self.tasks.round.number

    @property
    def size(self) -> int:
        """How many devices have ever joined."""
        return len(self.members)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.schema.classes

    @property
    def devices(self) -> list[str]:
        """The devices that can take a task now, in order."""
        present = self._transport.present()
        return sorted((self.members.keys() & present.keys()) - self.health.backing_off(self.round, present).keys())

    @property
    def present(self) -> dict[str, Hello]:
        """The members that are here, backing off or not."""
        return {device: hello for device, hello in self._transport.present().items() if device in self.members}

    def sample(self) -> list[str]:
        """This round's share of the devices."""
        devices, table = self.devices, self.job.fleet
        count = max(round(table.fraction * len(devices)), table.min_updates)
        return [
            devices[index] for index in np.sort(self.random("sample", self.round).permutation(len(devices))[:count])
        ]

    def random(self, *keys: str | int) -> np.random.Generator:
        """A generator that depends on the job's seed and these keys alone, so that a resumed run repeats it."""
        return np.random.default_rng([self.job.seed, *(zlib.crc32(str(key).encode()) for key in keys)])

    def new_model(self, variant: int = 0) -> Model:
        """The job's model at its starting weights. Each variant starts from other random ones."""
        return self.models.model(variant=variant)

    def run(self, tasks: Mapping[str, Request[Answer]]) -> Iterator[Answer]:
        """Give each device its task, and yield the checked results as they arrive, until the deadline.

        Use the iterator up before the next call. If no device answers, or too few for fleet.min_updates, the whole
        round is repeated from the state before it.
        """
        answered = False
        for answer in self.tasks.run(tasks, required=True):
            answered = True
            yield answer
        if not answered:  # the strategy has nothing to go on with
            raise TooFewRepliesError(f"0 of {len(tasks)} devices sent a usable reply")

    def ask(self, tasks: Mapping[str, Request[Answer]]) -> Iterator[Answer]:
        """`run`, for answers that the round can do without."""
        return self.tasks.run(tasks)

    def label_counts(self, devices: list[str]) -> dict[str, NDArray[np.int64]]:
        """How many samples of each class those devices hold, as far as they answer."""
        request = Describe(self.schema, label_counts=True)
        found = {answer.device: answer.label_counts for answer in self.ask(dict.fromkeys(devices, request))}
        return {device: counts for device, counts in sorted(found.items()) if counts is not None}
