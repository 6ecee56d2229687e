"""The job file's `[objective]` table."""

from typing import Literal

from edgefl.job.table import Table


class ObjectiveTable(Table):
    kind: Literal["classification"] = "classification"
