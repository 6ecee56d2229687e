"""All that a run is given, whether its devices are real or simulated."""

from dataclasses import dataclass
from typing import Any

from edgefl.fleet.catalogue import Factory
from edgefl.job import Job
from edgefl.objectives import Objective, objective_of
from edgefl.strategies import Strategy
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples


@dataclass(frozen=True, eq=False)
class Plan:
    job: Job
    strategy: Strategy
    test: Samples | None
    shared: Samples | None = None
    factory: Factory | None = None  # in place of the job's model source
    layout: dict[str, Any] | None = None  # of a simulation's split, for the report's map

    def __post_init__(self) -> None:
        if self.strategy.personal and not self.validation:
            raise EdgeflError(
                f"{self.job.strategy.name} is scored on each device's own validation part. Set data.validation above 0."
            )

    @property
    def objective(self) -> Objective:
        return objective_of(self.job)

    @property
    def validation(self) -> float:
        """The share of each device's samples that it holds out. By default, none where a test set does that job."""
        if self.job.data.validation is not None:
            return self.job.data.validation
        return 0.25 if self.strategy.personal else 0.2 if self.test is None else 0.0

    @property
    def reader(self) -> ReaderSettings:
        return self.job.reader(self.validation, self.job.seed)
