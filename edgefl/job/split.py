"""The job's [split] table: how a simulation deals one data set to its devices."""

from typing import Literal

from pydantic import Field

from edgefl.job.table import Table

FLOOR_CURE = (
    "A device sums no fewer than ten samples, and in a table no fewer than ten of a class. Collect more, or lower that "
    "with `join --min-summed`, or in a simulation with split.min_summed."
)


class SplitTable(Table):
    """A kind reads only its own keys, so that `--set split.kind=...` works on any job."""

    kind: Literal["iid", "classes", "shards", "dirichlet", "emd", "regions", "mixed", "group", "files"] = "iid"
    devices: int = Field(default=10, ge=1, strict=True)
    classes_per_device: int = Field(default=2, ge=1, strict=True)
    shards_per_device: int = Field(default=2, ge=1, strict=True)
    groups_per_device: int = Field(default=1, ge=1, strict=True)
    alpha: float = Field(default=0.5, gt=0)
    emd: float = Field(default=1.0, ge=0, le=2)
    regions: int = Field(default=5, ge=1, strict=True)
    skew: Literal["iid", "dirichlet", "hard"] = "hard"
    min_summed: int | None = Field(default=None, ge=1, strict=True)  # as `join --min-summed`
