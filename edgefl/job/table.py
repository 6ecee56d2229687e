"""What every table of a job file has in common."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo
from typing_extensions import Self

from edgefl_device.support.sizes import parse_size

AUTO = "auto"


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def implying(self, **values: object) -> Self:
        """With values that follow from other keys. They count as not given, so that they follow an override too."""
        table = self.model_copy()
        vars(table).update(values)
        table.model_fields_set.difference_update(values)
        return table


def resolve(path: str | Path, info: ValidationInfo) -> Path:
    """A path of the job file that is being read, made absolute."""
    return Path((info.context or {}).get("folder", ".")).absolute() / os.path.expanduser(path)  # noqa: PTH111


JobPath = Annotated[Path, AfterValidator(resolve)]


def resolve_code(source: str, info: ValidationInfo) -> str:
    """Make the file in "file.py:name" absolute, and leave a built-in name alone."""
    file, colon, name = source.rpartition(":")
    return f"{resolve(file, info)}:{name}" if colon else source


Code = Annotated[str, AfterValidator(resolve_code)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]
Size = Annotated[int, BeforeValidator(parse_size)]


_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"\s*([0-9]+\.?[0-9]*)\s*([a-z]*)\s*", value)
    if not found or found[2] not in _SECONDS:
        raise ValueError(f'{value!r} is no length of time. Write it as "30s", "10m", "2h" or "1d"')
    return float(found[1]) * _SECONDS[found[2]]


Seconds = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=1e8)]
