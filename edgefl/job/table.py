"""What every table of a job file has in common."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def resolve(path: str | Path, info: ValidationInfo) -> Path:
    """A path of the job file that is being read, made absolute."""
    return Path((info.context or {}).get("folder", ".")).absolute() / os.path.expanduser(path)  # noqa: PTH111


JobPath = Annotated[Path, AfterValidator(resolve)]
