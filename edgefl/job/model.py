"""The job file's `[model]` table."""

from typing import Any

from pydantic import Field

from edgefl.job.table import Code, JobPath, Size, Table


class ModelTable(Table):
    source: Code = "mlp"
    args: dict[str, Any] = Field(default_factory=dict)
    weights: JobPath | None = None
    train: tuple[str, ...] = ()


class ListedModel(ModelTable):
    """One of several architectures, for a strategy whose devices keep their own models."""

    devices: tuple[str, ...] = ()
    min_memory: Size | None = None
