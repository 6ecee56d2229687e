"""The likely role of each column of a table, from its name and its cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, class_key
from edgefl_device.data.cells import NO_READING
from edgefl_device.data.classes import is_number
from edgefl_device.data.formats.base import CHANNEL, TIME, Row, Text
from edgefl_device.data.formats.delimited import ROW_NAMES
from edgefl_device.data.names import is_time_name, name_key
from edgefl_device.data.steps.normality import is_plain_verdict
from edgefl_device.data.tables.guesses import LABEL_NAME, holds_words, is_rare, likely_time, trend
from edgefl_device.data.tables.times import calendar_columns

_MOST_FILES, _MOST_CELLS, _FIRST_ROWS = 100, 5_000_000, 1000
_MOST_CLASSES, _MOST_GROUPS = 100, 1000
_LABEL = re.compile(r"(labels?|class|category|activity|gesture|target|y_true)([ _]?(name|id))?|fault[ _]?type")
_STATE = re.compile(r"state|status|mode|condition|type|y")
_TARGET = re.compile(r"target|label|rul|y_true")
_GROUP = re.compile(
    r"(device|unit|machine|station|subject|user|person|participant|node|host|engine|asset|pump)([ _]?(id|name|n[or]))?"
    r"|(sensor[ _]?)?id|serial|dev_?eui|mac"
)
_CHANNEL = re.compile(r"entity_id|_?field|(sensor|metric|channel|tag)([ _]?(name|id|type))?|name|variable|parameter")
_VALUE = re.compile(r"_?value|state|reading|val")
_COUNT = re.compile(r"n[or]?\.?|i|id|idx|index|row|record|sample|step|cycle|seq.*|f_?cnt|.*(count|total|energy).*")
_TICK = re.compile(r"t|ticks?|cycles?|ms|secs?|seconds|elapsed.*")
_LINK = re.compile(r"rssi|snr|lqi|link_?quality")


@dataclass
class Column:
    name: str
    first: list[str] = field(default_factory=list)  # its first cells in the first table
    counts: Counter[str] = field(default_factory=Counter)  # of the first different cells in all tables
    changes: int = 0  # from one row of a table to the next
    words: bool = False
    rare: bool = False

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        """Of a nested key, the last part counts."""
        key = name_key(self.name)
        return bool(pattern.fullmatch(key) or pattern.fullmatch(key.rpartition(".")[2]))

    @cached_property
    def kinds(self) -> set[str]:
        return set(map(class_key, self.counts)) - NO_READING

    def has_kinds(self, most: int) -> bool:
        """Whether it holds a few names, each many times."""
        whole = not any(is_number(kind) and not kind.lstrip("-").isdecimal() for kind in self.kinds)
        return whole and 1 < len(self.kinds) <= min(most, self.counts.total() / 3)

    @property
    def pattern(self) -> tuple[int, list[int]]:
        """Which stays the same when its values get other names."""
        return self.changes, list(self.counts.values())

    @property
    def counts_up(self) -> bool:
        _, rises, falls = trend(map(str.strip, self.first))
        return rises > 0 and 20 * falls <= rises  # it may start again now and then


def profile(tables: Iterable[tuple[Text, Iterator[Row]]], settings: ReaderSettings) -> tuple[Text, list[Column]] | None:
    """The first table, and the columns of all."""
    first, columns = None, dict[str, Column]()
    for text, rows in islice(tables, _MOST_FILES):
        first, width, cells = first or text, len(text.header), list[list[str]]()
        with suppress(EdgeflError):  # the reading itself reports it
            cells += (row for _, row in islice(rows, _MOST_CELLS // width) if len(row) >= width)
        for index, name in enumerate(text.header):
            own = [row[index] for row in cells]
            if name and name_key(name) not in columns:
                words, rare = holds_words(text.first_rows, index, settings), is_rare(text.first_rows, index, settings)
                columns[name_key(name)] = Column(name, own[:_FIRST_ROWS], words=words, rare=rare)
            if (column := columns.get(name_key(name))) and len(column.counts) <= _MOST_GROUPS:
                column.counts.update(dict(Counter(own).most_common(_MOST_GROUPS + 1)))
                column.changes += sum(before != after for before, after in pairwise(own))
    return None if first is None else (first, list(columns.values()))


class Roles:
    """The columns that `settings` name keep their roles."""

    def __init__(self, text: Text, columns: list[Column], settings: ReaderSettings, objective: str | None) -> None:
        given = (*settings.features, *settings.ignore, *settings.time_columns, *settings.target, settings.group)
        taken = {name_key(name) for name in (*given, settings.channel, settings.value, ROW_NAMES)}
        self._free = [one for one in columns if name_key(one.name) not in taken and not one.name.startswith("(")]
        self.time = () if settings.time or TIME in text.header else self._find_time(text)
        self.timed = bool(self.time or settings.time or TIME in text.header)
        self.channel = self.value = self.label = self.target = self.group = ""
        self.verdicts = False  # the label only says whether a row is an anomaly
        if self.timed and not settings.channel:
            self._find_long()
        self.long = bool(self.channel or settings.channel or CHANNEL in text.header)
        self._find_answers(settings, objective)
        if not settings.group:
            self.group = self._take(one for one in self._free if one.is_named(_GROUP) and self._are_groups(one))
        label = next((one for one in columns if one.name == self.label), None)
        faulty = {one.name: why for one in self._free if (why := _why_no_feature(one, label))}
        self.left_out = {} if self.long else faulty
        self.features = [one.name for one in self._free if one.name not in self.left_out and not self.long]
        if not (self.features or self.long or settings.features):  # a meter's total is better than nothing
            self.features = [one.name for one in self._free if not one.words and one.name in self.left_out]
            self.left_out = {name: why for name, why in self.left_out.items() if name not in self.features}
        if objective == "regression" and not (self.target or settings.target or settings.time_left or self.long):
            self.target = self.features.pop() if len(self.features) > 1 else ""

    def _take(self, candidates: Iterable[Column]) -> str:
        if (chosen := next(iter(candidates), None)) is None:
            return ""
        self._free.remove(chosen)
        return chosen.name

    def _find_time(self, text: Text) -> tuple[str, ...]:
        by_name = {one.name: one for one in self._free}
        free = [index for index, name in enumerate(text.header) if name in by_name]
        found = [text.header[index] for index in likely_time(text, free)]
        clocks = [name for name in by_name if is_time_name(name)]
        clocks += [one.name for one in self._free if one.is_named(_TICK) and one.counts_up]
        names = calendar_columns(list(by_name)) or found or clocks[:1]
        return tuple(self._take([by_name[name]]) for name in names)

    def _find_long(self) -> None:
        values = [one for one in self._free if one.is_named(_VALUE)]
        channels = [one for one in self._free if one.is_named(_CHANNEL) and one.words]
        if values and channels:
            self.channel, self.value = self._take(channels), self._take(values)

    def _find_answers(self, settings: ReaderSettings, objective: str | None) -> None:
        free = self._free
        named = [one for one in free if name_key(one.name) == name_key(settings.label)]
        if objective in (None, "regression") and not settings.target:
            numbers = [one for one in free if one.is_named(_TARGET) and not one.words]
            self.target = self._take(one for one in numbers if objective or not _are_classes(one))
        if self.target or objective in ("regression", "forecast"):
            return
        flags = [one for one in free if one.is_named(LABEL_NAME) and all(map(is_plain_verdict, one.kinds))]
        classes = [one for one in free if one.is_named(_LABEL) or one.is_named(LABEL_NAME)]
        classes += [one for one in free if one.is_named(_STATE) and one.words]
        classes += [one for one in free[-1:] if one.words and not one.is_named(_GROUP) and self._lasts(one)]
        classes = [one for one in classes if one.has_kinds(_MOST_CLASSES)]
        if objective == "anomaly":
            classes = [one for one in classes if any(map(is_plain_verdict, one.kinds))]
        if chosen := [*named, *(one for one in classes if one not in flags), *flags][:1]:
            one_verdict = len(chosen[0].kinds) < 2 and all(map(is_plain_verdict, chosen[0].kinds))
            self.verdicts = one_verdict or (chosen[0] in flags and name_key(chosen[0].name) != "class")
            self.label = self._take(chosen)

    def _lasts(self, column: Column) -> bool:
        """In a log, a class goes on for a while, and then gives way to another."""
        return not self.timed or 0 < 10 * column.changes <= column.counts.total()

    def _are_groups(self, column: Column) -> bool:
        return column.changes > 0 and column.has_kinds(_MOST_GROUPS)


def _are_classes(column: Column) -> bool:
    return len(column.kinds) < 2 or column.has_kinds(30)


def _why_no_feature(column: Column, label: Column | None) -> str:
    reasons = {
        "another time": is_time_name(column.name) or bool(re.fullmatch("year|month|day", name_key(column.name))),
        "text": column.words,
        "mostly empty": column.rare,
        "a label": column.is_named(LABEL_NAME) or column.is_named(_LABEL),
        "the label over again": label is not None and len(label.kinds) > 1 and column.pattern == label.pattern,
        "a counter": column.is_named(_COUNT) and column.counts_up,
        "a name": column.is_named(_GROUP) and not any("." in kind for kind in column.kinds),
        "about the radio link": column.is_named(_LINK),
    }
    return next((why for why, holds in reasons.items() if holds), "")
