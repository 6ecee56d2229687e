"""How to read local data: the job's `[data]` keys that travel to each device."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import tomli
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import name_key, quoted, suggestion


@dataclass(frozen=True, kw_only=True)
class ReaderSettings:
    """Empty text, an empty list and zero each mean "not set"."""

    label: str = "label"
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    time: str = ""
    time_format: str = ""
    group: str = ""
    window: int = 0
    stride: int = 0
    max_gap: float = 0.0
    missing: Literal["error", "drop"] = "error"
    encoding: str = "utf-8"
    delimiter: str = ""
    decimal: Literal["", ".", ","] = ""
    shape: tuple[int, ...] = ()
    max_megabytes: int = 1000
    validation: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for key in ("features", "ignore", "shape"):
            if isinstance(value := getattr(self, key), list):
                object.__setattr__(self, key, tuple(value))
        for key, (valid, wanted) in _RULES.items():
            if not valid(value := getattr(self, key)):
                raise EdgeflError(f"data.{key} must be {wanted}, not {json.dumps(value, default=str)}.")
        roles: dict[str, str] = {}
        named = [("label", self.label), ("time", self.time), ("group", self.group)]
        for key, column in [*named, *(("features", name) for name in self.features)]:
            if column and name_key(column) in roles:
                raise EdgeflError(
                    f"The column {quoted(column)} is named in data.{roles[name_key(column)]} and again in data.{key}. "
                    "Give it one role."
                )
            roles[name_key(column)] = key

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Keys that a later release adds are ignored."""
        try:
            given = json.loads(text).items()
        except (ValueError, AttributeError) as error:
            raise EdgeflError("The reader settings are not a JSON object.") from error
        return cls(**{key: value for key, value in given if key in _RULES})

    def overridden(self, overrides: Sequence[str]) -> Self:
        """These settings, with each `data.KEY=VALUE` applied."""
        known = {f"data.{field.name}": field.name for field in fields(self)}
        changes = {}
        for override in overrides:
            key, equals, text = override.partition("=")
            key = key.strip()
            if not equals:
                raise EdgeflError(f"--set {override} has no value. Write it as data.KEY=VALUE.")
            if key not in known:
                hint = suggestion(key, known) or f" Those are {', '.join(known)}."
                raise EdgeflError(f"--set {key}: only the keys that say how to read data can be set here.{hint}")
            changes[known[key]] = _parse(known[key], text)
        return replace(self, **changes)

    def check_size(self, path: Path, size: int) -> None:
        """Refuse data of `size` bytes before it fills a small device's memory."""
        if size > self.max_megabytes * 1_000_000:
            raise EdgeflError(
                f"{path} holds {math.ceil(size / 1e6):,} MB of data, over the limit of {self.max_megabytes:,} MB. "
                "Use less of it, or raise data.max_megabytes if this machine has the memory."
            )


def _parse(key: str, text: str) -> Any:
    """A TOML value, whose quotes a shell may have removed."""
    like = getattr(ReaderSettings, key)
    try:
        value = tomli.loads(f"value = {text}")["value"]
    except tomli.TOMLDecodeError:
        value = text
    if isinstance(like, str) and not isinstance(value, str):
        return text
    if isinstance(like, tuple) and not isinstance(value, list):
        items = [item.strip() for item in str(value).strip("[] ").split(",") if item.strip()]
        return [int(item) if key == "shape" and item.isdecimal() else item for item in items]
    return value


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_names(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(name, str) and name.strip() for name in value)


def _is_count(value: object, least: int = 0) -> bool:
    return type(value) is int and value >= least


def _is_number(value: object, below: float = math.inf) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < below


def _is_encoding(value: Any) -> bool:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        return False
    return True


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "label": (lambda value: _is_names((value,)), "a column's name"),
    "features": (_is_names, "a list of column names"),
    "ignore": (_is_names, "a list of column names"),
    "time": (_is_text, "a column's name"),
    "time_format": (_is_text, 'a format such as "%d/%m/%Y %H:%M"'),
    "group": (_is_text, "a column's name"),
    "window": (_is_count, "a number of rows"),
    "stride": (_is_count, "a number of rows"),
    "max_gap": (_is_number, "a positive number"),
    "missing": (lambda value: value in ("error", "drop"), '"error" or "drop"'),
    "encoding": (_is_encoding, 'a text encoding such as "utf-8", "utf-16" or "cp1252"'),
    "delimiter": (lambda value: _is_text(value) and len(value) <= 1 and value not in list('"\r\n'), "one character"),
    "decimal": (lambda value: value in ("", ".", ","), '"." or ","'),
    "shape": (lambda value: isinstance(value, tuple) and all(_is_count(n, 1) for n in value), "a list of sizes"),
    "max_megabytes": (lambda value: _is_count(value, 1), "a whole number from 1"),
    "validation": (lambda value: _is_number(value, below=1), "a share from 0 to below 1"),
    "seed": (lambda value: type(value) is int, "a whole number"),
}
