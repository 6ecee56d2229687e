"""Records in which each sensor reports for itself, as the rows of a long table."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from edgefl_device.data.formats.base import CHANNEL, GROUP, LABEL, NO_SENSOR, TIME, VALUE, Readings, Record
from edgefl_device.data.formats.levels import Levels
from edgefl_device.data.formats.series import Series
from edgefl_device.data.names import is_time_name, name_key
from edgefl_device.data.settings import ReaderSettings


class LongRows:
    """It has a time column if each sender of the head mostly states its times. Otherwise order is the only clock."""

    def __init__(
        self, series: Series, head: Sequence[tuple[Levels, Record]], settings: ReaderSettings, *, timed: bool
    ) -> None:
        self._series, self._label = series, name_key(settings.label) * (not settings.traits.has_targets)
        self._clock, self._features = list(map(name_key, settings.time_columns)), set(map(name_key, settings.features))
        self._group_key, self._role = name_key(settings.group), lru_cache(maxsize=10_000)(self._role_of)
        self._topics: dict[tuple[str, str], str] = {}  # of each group's channels
        self._latest: dict[str, list[str]] = {}  # each group's time
        lead: Counter[object] = Counter()
        for levels, record in head:
            if (sender := series.sender(levels, record)) in series.heard or not series.heard:
                lead[sender] += 1 if any(self._time(record)) else -1
        self.time = (settings.time_columns or (TIME,)) * (timed and bool(lead) and min(lead.values()) > 0)
        self.group = (settings.group or GROUP,) * (series.grouped or series.given_groups)
        self.header = [*self.time, *self.group, *[settings.label] * bool(self._label), CHANNEL, VALUE]

    def of(self, levels: Levels, record: Record) -> Iterator[list[str]]:
        series, role_of = self._series, self._role
        group = series.group(sender := series.sender(levels, record))
        cells = {sender.value: record[VALUE]} if VALUE in record else record
        time = self._latest[group] = self._time(record) if self.time else []
        start = [*time, *[group] * bool(self.group), *[""] * bool(self._label)]
        if isinstance(record, Readings):
            label = self._find(record.tags, "label") or self._find(record.about, "label")
        else:
            label = self._find(record, "label") if len(record) > 1 + len(time) else None
        if label:
            start[-1] = label
        for name, cell in cells.items():
            if not (role := role_of(name)):
                if channel := series.channel(sender, name):
                    self._topics[group, channel] = levels.topic
                    yield [*start, channel, cell]
            elif role == "label" and not label:
                yield [*start[:-1], cell, LABEL, "0"]

    def offline(self, topic: str) -> Iterator[list[str]]:
        for (group, channel), own in self._topics.items():
            if f"{own}/".startswith(f"{topic}/"):
                yield [*self._latest[group], *[group] * bool(self.group), *[""] * bool(self._label), channel, NO_SENSOR]

    def _role_of(self, name: str) -> str:
        if (key := name_key(name)) in self._features:
            return ""
        if key == TIME or key in self._clock or is_time_name(name):
            return "time"
        return "label" if key == self._label else "group" if key == self._group_key else ""

    def _find(self, cells: Mapping[str, str], role: str) -> str | None:
        return next((cell for name, cell in cells.items() if self._role(name) == role), None)

    def _time(self, record: Record) -> list[str]:
        cells = record.about if isinstance(record, Readings) else record
        if TIME in cells or not self._clock:
            return [cells.get(TIME) or self._find(cells, "time") or "", *[""] * len(self._clock[1:])]
        given = {name_key(name): cell for name, cell in cells.items() if self._role(name) == "time"}
        return [given.get(key, "") for key in self._clock]
