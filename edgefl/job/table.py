"""What every table of a job file has in common."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def job_folder(info: ValidationInfo) -> Path:
    """The folder of the job file that is being read."""
    return Path((info.context or {}).get("folder", ".")).absolute()


JobPath = Annotated[Path, AfterValidator(lambda path, info: job_folder(info) / path.expanduser())]
