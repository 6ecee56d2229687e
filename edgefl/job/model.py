"""The job file's `[model]` table."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator
from typing_extensions import Self

from edgefl.job.table import AUTO, JobPath, Size, Table, resolve, resolve_code

BACKBONE = "timm:"


class FrontEndTable(Table):
    kind: Literal["spectrogram", "log-mel"]
    frame: int = Field(default=256, ge=4, le=4096, strict=True)  # time steps to a window
    hop: int | None = Field(default=None, ge=1, strict=True)
    bands: int = Field(default=32, ge=1, le=512, strict=True)
    rate: float | None = Field(default=None, gt=0)  # time steps in a second

    @model_validator(mode="after")
    def _mels_need_hertz(self) -> Self:
        if self.kind == "log-mel" and self.rate is None:
            raise ValueError('"log-mel" needs the samples in a second, as in { kind = "log-mel", rate = 16000 }')
        return self

    @property
    def step(self) -> int:
        return self.hop or self.frame // 2


class ModelTable(Table):
    source: str = AUTO
    args: dict[str, Any] = Field(default_factory=dict)
    weights: JobPath | None = None
    train: tuple[str, ...] = ()
    front_end: FrontEndTable | None = None
    layout: Literal["channels-first", "channels-last"] | None = None  # of an ONNX file's input

    @field_validator("source")
    @classmethod
    def _resolve_source(cls, source: str, info: ValidationInfo) -> str:
        if source.startswith(BACKBONE):
            folder = resolve(source.removeprefix(BACKBONE), info)
            return f"{BACKBONE}{folder}" if folder.is_dir() else source
        return str(resolve(source, info)) if source.lower().endswith(".onnx") else resolve_code(source, info)

    @field_validator("front_end", mode="before")
    @classmethod
    def _allow_the_kind_alone(cls, front_end: object) -> object:
        return {"kind": front_end} if isinstance(front_end, str) else front_end


class ListedModel(ModelTable):
    """One of several architectures, for a strategy whose devices keep their own models."""

    devices: tuple[str, ...] = ()
    min_memory: Size | None = None
