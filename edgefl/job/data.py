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
from edgefl_device.data.settings import ReaderKeys
from edgefl_device.support.traits import TRAITS

_NEEDS = {  # a key, the one without which it does nothing, and why
    "stride": ("window", "is the step between windows"),
    "window_label": ("window", "says how a window gets its label"),
    "max_time_left": ("time_left", "caps the time left"),
    "channel": ("value", "names the channels of a long table"),
    "value": ("channel", "names the readings of a long table"),
    "other_label": ("labels", "is for rows outside every interval"),
}
_ONLY_FOR = {
    "target": ("regression", "forecast"),
    "horizon": ("forecast",),
    "time_left": ("regression",),
    "classes": ("classification",),
    "labels": ("classification", "anomaly"),
    "window_label": ("classification", "anomaly"),
    "normal": ("classification", "anomaly"),
}


class DataTable(Table, ReaderKeys):  # type: ignore[misc]  # pydantic freezes it
    source: str | None = None  # a data set's name, or an absolute path
    test: JobPath | Literal[False] | None = None
    normalize: bool | Literal["device"] = True
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    classes: tuple[str, ...] | None = None
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    crop: NonNegativeInt = 0
    flip: bool = False

    def reader(self, validation: float = 0.0, seed: int = 0, objective: str = "classification") -> ReaderSettings:
        """The keys that a device needs to read its own data."""
        given = {field.name: getattr(self, field.name, field.default) for field in fields(ReaderSettings)}
        settings: dict[str, Any] = given | {"shape": self.shape or (), "validation": validation, "seed": seed}
        settings["objective"] = objective
        return ReaderSettings(**settings)

    def check_objective(self, kind: str) -> None:
        """Refuse the keys that this kind of objective would pass over, and ask for those that it needs."""
        for key, kinds in _ONLY_FOR.items():
            if getattr(self, key) and kind not in kinds:
                wanted = " or ".join(f'"{other}"' for other in kinds)
                raise ValueError(f'data.{key} needs objective.kind = {wanted}, and this job\'s is "{kind}"')
        if TRAITS[kind].looks_ahead and not (self.target and self.window):
            raise ValueError("a forecast needs data.target, the columns to predict, and data.window, the rows it sees")
        try:
            self.reader(objective=kind)
        except EdgeflError as error:
            raise ValueError(str(error)) from error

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

    @field_validator("features", "ignore", "target", "missing_values", mode="before")
    @classmethod
    def _allow_one(cls, names: object) -> object:
        return [names] if isinstance(names, str | int | float) else names

    @field_validator("normal", mode="before")
    @classmethod
    def _name_labels(cls, labels: object) -> object:
        return [str(label) for label in (labels if isinstance(labels, list | tuple) else [labels])]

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
        for key, (needed, meaning) in _NEEDS.items():
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"data.{key} {meaning}, so it needs data.{needed}")
        if self.channel and not self.time:
            raise ValueError("data.channel joins the readings of one time, so it needs data.time")
        if self.time_left and self.target:
            raise ValueError("data.time_left makes the target, so leave data.target out")
        try:
            self.reader(objective="forecast" if self.target else "classification")
        except EdgeflError as error:
            raise ValueError(str(error)) from error
        return self
