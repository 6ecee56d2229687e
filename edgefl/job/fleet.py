"""The job file's `[fleet]` table."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from edgefl.job.table import Count, Seconds, Table
from edgefl_device.codecs import CODECS

if TYPE_CHECKING:
    CodecName = str
else:
    CodecName = Literal[tuple(CODECS)]


class FleetTable(Table):
    min_devices: Count | None = None
    min_updates: Count = 1
    fraction: float = Field(default=1.0, gt=0, le=1)
    round_timeout: float = Field(default=120.0, gt=0, le=1e7)
    heartbeat: int = Field(default=5, ge=1, le=3600)
    codec: CodecName = "int8"
    codec_down: CodecName = "float32"
    evaluate_every: Count = 1
    share_histograms: bool = False
    share_predictions: bool = False
    max_devices: Count = 10_000
    max_samples: Count = 1_000_000
    every: Seconds | None = None
    publish_every: Count | None = None
    keep_models: Count = 5
    keep_rounds: Count = 1000
    keep_best: bool = False
    early_stopping: Count | None = None

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if max(self.min_devices or 1, self.min_updates) > self.max_devices:
            raise ValueError("min_devices and min_updates cannot be above max_devices")
        return self
