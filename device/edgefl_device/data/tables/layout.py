"""Which column of a header plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.cells import ENCODING_CURE, UNDECODED
from edgefl_device.data.faults import note
from edgefl_device.data.formats.base import Text
from edgefl_device.data.formats.delimited import ROW_NAMES
from edgefl_device.data.names import is_time_name, listed, name_key, quoted, suggestion
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.guesses import likely_features, likely_time

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    """Positions in a row."""

    header: list[str]
    features: list[int]
    targets: list[int]  # those of a regression, which are no features
    label: int | None
    time: list[int]
    group: int | None
    channel: int | None

    @property
    def width(self) -> int:
        """Up to the last named column."""
        return max(index for index, name in enumerate(self.header) if name) + 1

    @property
    def used(self) -> list[int]:
        single = [index for index in (self.label, self.group, self.channel) if index is not None]
        return [*self.features, *self.targets, *self.time, *single]

    def names(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.header[index] for index in columns)

    def under(self, header: list[str], place: str) -> Self:
        """The same columns, found by name under another header."""
        keys = list(map(name_key, header))
        if absent := [name for name in self.names(self.used) if keys.count(name_key(name)) != 1]:
            raise EdgeflError(
                f"{place}: a new header begins here, which does not name {listed(absent)} once. Split the file "
                "at this row, or name in data.features only the columns that both parts have."
            )
        moved = {index: keys.index(name_key(self.header[index])) for index in self.used}
        lists = {role: [moved[index] for index in getattr(self, role)] for role in ("features", "targets", "time")}
        single = {role: moved.get(getattr(self, role)) for role in ("label", "group", "channel")}
        return replace(self, header=header, **lists, **single)  # type: ignore[arg-type]


def wanted_names(settings: ReaderSettings) -> list[str]:
    """The columns by which the header is known."""
    columns = [settings.channel, settings.value] if settings.channel else [*settings.features, *settings.targets]
    return [name for name in (settings.label, *columns, *settings.time_columns, settings.group) if name]


def find_layout(text: Text, settings: ReaderSettings, *, labelled: bool, label_given: bool) -> Layout:
    """Without `labelled`, only the feature columns must be there. With `label_given`, labels come from elsewhere."""
    header, place = text.header, f"{text.path}, row {text.header_number}"
    keys = [name_key(name) for name in header]

    def find(name: str, setting: str, *, required: bool) -> int | None:
        if name and name_key(name) in keys:
            return keys.index(name_key(name))
        if name and required:
            raise EdgeflError(f"{place}: {_absent(name, setting, header)}")
        return None

    def find_all(names: Sequence[str], setting: str, *, required: bool) -> list[int]:
        found = [find(name, setting, required=required) for name in names]
        return [] if None in found else [index for index in found if index is not None]

    # With no name to look for, a first row of numbers would pass for the header.
    headless = not settings.features and not settings.header and any(map(_NUMBER.fullmatch, header))
    named = settings.traits.has_classes or (settings.traits.needs_threshold and settings.label != ReaderSettings.label)
    label = find(settings.label, "label", required=labelled and settings.traits.has_classes and not label_given)
    if label is None and headless and not settings.time and not settings.targets:
        raise EdgeflError(f"{place}: {_absent(settings.label, 'label', header)}")
    if label is None and named and labelled and not label_given and (hint := suggestion(settings.label, header)):
        note(
            Code.SUSPECT_LABELS,
            f"{place}: no column is named {quoted(settings.label)} (data.label), so nothing scores the alarms.{hint}",
        )
    time = find_all(settings.time_columns, "time", required=labelled)
    group = find(settings.group, "group", required=labelled)
    channel = find(settings.channel, "channel", required=True)
    targets = []
    if settings.channel:
        chosen = find_all([settings.value], "value", required=True)
    else:
        chosen = find_all(settings.features, "features", required=True)
        if settings.logged_targets:
            targets = find_all(settings.targets, "target", required=labelled)
        elif settings.traits.looks_ahead:
            find_all(settings.targets, "target", required=True)
    ignored = {name_key(name) for name in (*settings.ignore, *settings.time_columns, ROW_NAMES)} | {""}
    if settings.traits.has_answers:
        ignored |= set(map(name_key, settings.targets))
    free = [i for i, key in enumerate(keys) if key not in ignored and i not in {label, group, channel, *chosen}]

    clocks = [index for index in free if is_time_name(header[index], plainly=True)]
    if not time:
        time = likely_time(text, free) if settings.version > 1 else clocks * (len(clocks) == 1)
        clocks, free = ([index for index in some if index not in time] for some in (clocks, free))
        if time:
            words = f"{place}: the time is taken from {listed([header[index] for index in time])}."
            note(Code.SUSPECT_TIME, words, minor=True)
    if clocks and not chosen:
        raise EdgeflError(
            f"{place}: {listed([header[index] for index in clocks])} would be features, but look like times. "
            "Name the time columns in data.time and the rest in data.ignore, or name the features in data.features."
        )
    if not time and settings.time and settings.window:
        words = f"{place}: there is no column {listed(settings.time_columns)}, so windows may cross gaps in time."
        note(Code.SUSPECT_TIME, words)

    features = chosen or likely_features(text, free, settings, place)
    if label_given or settings.traits.has_targets:
        label = None
    layout = Layout(header, features, targets, label, time, group, channel)
    for index in layout.used:
        if keys.count(keys[index]) > 1:
            raise EdgeflError(f"{place}: two columns are named {quoted(header[index])}. Rename one.")
        if UNDECODED in keys[index]:
            raise EdgeflError(f"{place}: {quoted(header[index])} is not {settings.encoding} text. {ENCODING_CURE}")
    return layout


def _absent(name: str, setting: str, header: list[str]) -> str:
    named = [column for column in header if column]
    if any(UNDECODED in column for column in named):
        cure = ENCODING_CURE
    elif any(map(_NUMBER.fullmatch, named if len(named) > 1 else " ".join(named).split()[:2])):
        cure = "If the file has no header, name its columns in data.header."
    elif len(named) == 1:
        cure = "Set data.delimiter to the character between the columns."
    else:
        cure = f"Rename the column, or change data.{setting}.{suggestion(name, named)}"
    return f"no column is named {quoted(name)} (data.{setting}); found {listed(named)}. {cure}"
