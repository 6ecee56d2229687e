"""What every table of a job file has in common."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from edgefl_device.sizes import parse_size


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def resolve(path: str | Path, info: ValidationInfo) -> Path:
    """A path of the job file that is being read, made absolute."""
    return Path((info.context or {}).get("folder", ".")).absolute() / os.path.expanduser(path)  # noqa: PTH111


JobPath = Annotated[Path, AfterValidator(resolve)]


def _resolve_code(source: str, info: ValidationInfo) -> str:
    """Make the file in "file.py:name" absolute, and leave a built-in name alone."""
    file, colon, name = source.rpartition(":")
    return f"{resolve(file, info)}:{name}" if colon else source


Code = Annotated[str, AfterValidator(_resolve_code)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]
Size = Annotated[int, BeforeValidator(parse_size)]
