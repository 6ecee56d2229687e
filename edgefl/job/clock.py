"""The job file's `[clock]` table: how fast simulated devices are, and when they are online."""

from typing import Annotated

from pydantic import Field, model_validator
from typing_extensions import Self

from edgefl.job.table import Seconds, Table

Hour = Annotated[float, Field(ge=0, le=24)]


class Group(Table):
    """Some devices: by id or pattern, or a share of those that no earlier group has."""

    devices: tuple[str, ...] = ()
    share: float | None = Field(default=None, gt=0, le=1)
    slowdown: float = Field(default=1.0, gt=0, le=1e6)
    hours: tuple[Hour, Hour] = (0, 24)  # online from, and until; [22, 6] is a night shift

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if bool(self.devices) == bool(self.share):
            raise ValueError("each group needs either devices or share")
        if self.hours[0] == self.hours[1] or self.hours == (24, 0):
            raise ValueError("a group with those hours is never online")
        return self


class ClockTable(Table):
    samples_per_second: float = Field(default=1000.0, gt=0)
    latency: Seconds = 0.1  # added to each task
    groups: tuple[Group, ...] = ()
