"""The job file's `[data]` table."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator, model_validator
from typing_extensions import Self

from edgefl.job.table import JobPath, Table, resolve
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, class_key
from edgefl_device.data.classes import class_name

_DEFAULT = ReaderSettings()


class DataTable(Table):
    source: str | None = None  # a data set's name, or an absolute path
    test: JobPath | Literal[False] | None = None
    normalize: bool = True
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    classes: tuple[str, ...] | None = None
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    crop: NonNegativeInt = 0
    flip: bool = False

    label: str = _DEFAULT.label
    features: tuple[str, ...] = _DEFAULT.features
    ignore: tuple[str, ...] = _DEFAULT.ignore
    time: str = _DEFAULT.time
    time_format: str = _DEFAULT.time_format
    group: str = _DEFAULT.group
    window: int = _DEFAULT.window
    stride: int = _DEFAULT.stride
    max_gap: float = _DEFAULT.max_gap
    missing: Literal["error", "drop"] = _DEFAULT.missing
    encoding: str = _DEFAULT.encoding
    delimiter: str = _DEFAULT.delimiter
    decimal: Literal["", ".", ","] = _DEFAULT.decimal
    max_megabytes: int = _DEFAULT.max_megabytes

    def reader(self, validation: float = 0.0, seed: int = 0, objective: str = "classification") -> ReaderSettings:
        """The keys that a device needs to read its own data."""
        given = {field.name: getattr(self, field.name, None) for field in fields(ReaderSettings)}
        settings: dict[str, Any] = given | {"shape": self.shape or (), "validation": validation, "seed": seed}
        return ReaderSettings(**settings)

    @field_validator("source", mode="before")
    @classmethod
    def _resolve_source(cls, source: object, info: ValidationInfo) -> object:
        if not isinstance(source, str | Path):
            return source
        if not str(source).strip():
            raise ValueError("must name a data set, a file or a folder")
        path = resolve(source, info)
        is_name = isinstance(source, str) and not set(source) & set("/\\.") and not path.exists()
        return source if is_name else str(path)

    @field_validator("features", "ignore", mode="before")
    @classmethod
    def _allow_one_name(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @field_validator("classes", mode="before")
    @classmethod
    def _name_classes(cls, classes: object) -> object:
        if type(classes) is int and classes <= 100_000:
            classes = list(range(classes))
        if not isinstance(classes, list | tuple) or not all(isinstance(name, str | int | float) for name in classes):
            return classes
        names = [class_name(str(name)) for name in classes]
        if len(names) < 2 or not all(names) or len(set(map(class_key, names))) < len(names):
            raise ValueError("must name at least two classes, each once")
        return names

    @model_validator(mode="after")
    def _check_reader_keys(self) -> Self:
        if self.stride and not self.window:
            raise ValueError("data.stride is the step between windows, so it needs data.window")
        try:
            self.reader()
        except EdgeflError as error:
            raise ValueError(str(error)) from error
        return self
