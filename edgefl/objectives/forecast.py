"""The next rows of some of a log's columns, learnt as their change from the last value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from edgefl.job import Job
from edgefl.objectives.base import Batch
from edgefl.objectives.regression import Regression
from edgefl_device.data.targets import forecast_names, positions_of

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Forecast(Regression):
    kind = loss_name = "forecast"
    trivial_is = "repeating the last value"

    targets: tuple[str, ...] = ()
    horizon: int = 1
    channels: tuple[int, ...] = ()  # where each target lies in a sample

    @classmethod
    def of(cls, job: Job, **own: Any) -> Self:
        return super().of(job, targets=job.data.target, horizon=job.reader().steps_ahead)

    def named_by(self, job: Job) -> tuple[str, ...] | None:
        return forecast_names(self.targets, self.horizon)

    def over(self, columns: Sequence[str]) -> Self:
        return replace(self, channels=tuple(positions_of(self.targets, columns)))

    def describe(self, outputs: Sequence[str]) -> dict[str, Any]:
        return super().describe(outputs) | {"horizon": self.horizon}

    def module_shapes(self, shape: Sequence[int], outputs: int) -> list[tuple[int, ...]]:
        return [*super().module_shapes(shape, outputs), (self.horizon, outputs // self.horizon)]

    def trivial(self, batch: Batch) -> "Tensor":
        import torch

        last = batch.x[:, :, -1] if batch.x.ndim == 3 else batch.x
        return torch.stack([last[:, channel] for channel in self.channels], 1).repeat(1, self.horizon)
