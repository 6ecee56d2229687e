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
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.data.names import name_key, quoted, suggestion

TIME_LEFT = "time_left"  # the target's name, where `time_left` makes one

_TABLE_OPTIONS = ("header", "missing_values", "window_label", "normal", "train_rows")
_OTHER_FORMATS = ("channel", "files", "test_files", "file_names", "labels", "time_left", "test_from", "sample_rate")


@dataclass(frozen=True, kw_only=True)
class ReaderSettings:
    """Empty text, an empty list and zero each mean "not set"."""

    label: str = "label"
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    time: str | tuple[str, ...] = ""
    time_format: str = ""
    group: str = ""
    window: int = 0
    stride: int = 0
    max_gap: float = 0.0
    missing: Literal["error", "drop", "fill"] = "error"
    encoding: str = "utf-8"
    delimiter: str = ""
    decimal: Literal["", ".", ","] = ""
    shape: tuple[int, ...] = ()
    max_megabytes: int = 1000
    validation: float = 0.0
    seed: int = 0

    # Version 1 ends here.
    objective: str = "classification"
    hold_out: Literal["position", "sample"] = "position"
    target: tuple[str, ...] = ()
    horizon: int = 0
    time_left: bool = False
    max_time_left: float = 0.0
    normal: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    missing_values: tuple[float | str, ...] = ()
    window_label: Literal["", "last", "majority", "any"] = ""
    channel: str = ""
    value: str = ""
    files: str = ""
    test_files: str = ""
    file_names: str = ""
    labels: str = ""
    other_label: str = ""
    train_rows: int = 0
    test_from: float = 0.0
    sample_rate: int = 0
    keep: int = 0
    min_samples: int = 0

    def __post_init__(self) -> None:
        for key, (valid, wanted) in _RULES.items():
            if isinstance(value := getattr(self, key), list):
                object.__setattr__(self, key, value := tuple(value))
            if not valid(value):
                raise EdgeflError(f"data.{key} must be {wanted}, not {json.dumps(value, default=str)}.")
        self._check_roles()

    def _check_roles(self) -> None:
        named = {"label": (self.label,), "time": self.time_columns, "group": (self.group,)}
        named |= {"channel": (self.channel,), "features": self.features}
        if self.objective == "regression":
            named |= {"label": (), "target": self.targets}
        elif self.objective == "forecast":
            named |= {"label": ()}
        roles: dict[str, str] = {}
        for key, columns in named.items():
            for column in filter(None, columns):
                if name_key(column) in roles:
                    raise EdgeflError(
                        f"The column {quoted(column)} is named in data.{roles[name_key(column)]} and again in "
                        f"data.{key}. Give it one role."
                    )
                roles[name_key(column)] = key

    @property
    def classifies(self) -> bool:
        return self.objective == "classification"

    @property
    def time_columns(self) -> tuple[str, ...]:
        return self.time if isinstance(self.time, tuple) else (self.time,) if self.time else ()

    @property
    def targets(self) -> tuple[str, ...]:
        """The columns to predict. A forecast that names none predicts every feature."""
        if self.objective == "regression":
            return (TIME_LEFT,) if self.time_left else self.target or (self.label,)
        return self.target if self.objective == "forecast" else ()

    @property
    def steps_ahead(self) -> int:
        return (self.horizon or 1) if self.objective == "forecast" else 0

    @property
    def whole_files(self) -> bool:
        """Whether a sample depends on more than its own rows, so that a log cannot be read a piece at a time."""
        return bool(self.time_left or self.train_rows or self.test_from or self.labels)

    @property
    def needs(self) -> Capability:
        """What a device must understand to read with these settings. Version 1 passes over keys that it lacks."""
        needed = Capability(0) if self.classifies else Capability.OBJECTIVES
        if self.missing == "fill" or isinstance(self.time, tuple) or any(getattr(self, key) for key in _TABLE_OPTIONS):
            needed |= Capability.TABLE_OPTIONS
        if any(getattr(self, key) for key in _OTHER_FORMATS):
            needed |= Capability.OTHER_FORMATS
        return needed

    def to_json(self) -> str:
        """The keys of version 1, and those later ones that are set."""
        keys = list(asdict(self).items())
        later = [key for key, _ in keys].index("objective")
        given = keys[:later] + [(key, value) for key, value in keys[later:] if value != getattr(ReaderSettings, key)]
        return json.dumps(dict(given), separators=(",", ":"))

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
    except (ValueError, RecursionError):
        value = text
    if key == "time" and (isinstance(value, list) or text.startswith("[")):
        like = ()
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


def _is_codes(value: object) -> bool:
    return isinstance(value, tuple) and all(type(code) in (int, float, str) for code in value)


def _is_name_pattern(value: object) -> bool:
    return isinstance(value, str) and (not value or "{label}" in value or "{group}" in value)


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
    "time": (lambda value: _is_text(value) or _is_names(value), "a column's name, or a list of them"),
    "time_format": (_is_text, 'a format such as "%d/%m/%Y %H:%M"'),
    "group": (_is_text, "a column's name"),
    "window": (_is_count, "a number of rows"),
    "stride": (_is_count, "a number of rows"),
    "max_gap": (_is_number, "a positive number"),
    "missing": (lambda value: value in ("error", "drop", "fill"), '"error", "drop" or "fill"'),
    "encoding": (_is_encoding, 'a text encoding such as "utf-8", "utf-16" or "cp1252"'),
    "delimiter": (lambda value: _is_text(value) and len(value) <= 1 and value not in list('"\r\n'), "one character"),
    "decimal": (lambda value: value in ("", ".", ","), '"." or ","'),
    "shape": (lambda value: isinstance(value, tuple) and all(_is_count(n, 1) for n in value), "a list of sizes"),
    "max_megabytes": (lambda value: _is_count(value, 1), "a whole number from 1"),
    "validation": (lambda value: _is_number(value, below=1), "a share from 0 to below 1"),
    "seed": (lambda value: type(value) is int, "a whole number"),
    "objective": (lambda value: value in ("classification", "regression", "forecast", "anomaly"), "an objective"),
    "hold_out": (lambda value: value in ("position", "sample"), '"position" or "sample"'),
    "target": (_is_names, "a list of column names"),
    "horizon": (lambda value: _is_count(value) and value <= 10_000, "a number of rows up to 10,000"),
    "time_left": (lambda value: isinstance(value, bool), "true or false"),
    "max_time_left": (_is_number, "a positive number"),
    "normal": (_is_names, "a list of labels"),
    "header": (_is_names, "a list of column names"),
    "missing_values": (_is_codes, "a list of numbers or words"),
    "window_label": (lambda value: value in ("", "last", "majority", "any"), '"last", "majority" or "any"'),
    "channel": (_is_text, "a column's name"),
    "value": (_is_text, "a column's name"),
    "files": (_is_text, 'a pattern such as "*.txt"'),
    "test_files": (_is_text, 'a pattern such as "*_[0-4].wav"'),
    "file_names": (_is_name_pattern, 'a pattern such as "{label}_{group}_*"'),
    "labels": (_is_text, "a file's name"),
    "other_label": (_is_text, "a label"),
    "train_rows": (_is_count, "a number of rows"),
    "test_from": (lambda value: _is_number(value) and (value < 1 or value % 1 == 0), "a share or a number of rows"),
    "sample_rate": (lambda value: _is_count(value) and value <= 1_000_000, "a number of samples a second"),
    "keep": (_is_count, "a number of rows"),
    "min_samples": (_is_count, "a number of samples"),
}
