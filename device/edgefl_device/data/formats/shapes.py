"""From a document, as JSON, CBOR and MessagePack all give one, to records.

A key is a column, and a nested one is written "outer.inner". A list is rows, named readings, or columns by position.
"""

import re
from collections.abc import Iterable
from typing import Any

from edgefl_device.data.formats.arrays_in_messages import LONGEST_VECTOR, are_rows, batch_of
from edgefl_device.data.formats.base import Decoded, MalformedError, Readings, Record, job_names
from edgefl_device.data.formats.envelopes import ENVELOPES
from edgefl_device.data.formats.senml import is_senml, senml_readings
from edgefl_device.data.names import is_time_name, name_key
from edgefl_device.data.settings import ReaderSettings

DEEPEST = 32
_MOST_KEYS, _LONGEST_KEY = 20_000, 1000
_NAME_KEYS = ("name", "n", "key", "metric", "variable", "sensor", "channel", "tag", "type", "id")
_VALUE_KEYS = ("value", "v", "val", "reading", "values")
_COLUMN_KEYS = ("columns", "channels", "axes", "names", "fields")
_ENVELOPE_KEYS = frozenset().union(*(keys for _, keys, _ in ENVELOPES.values()))
Lists = dict[str, list[Any]]


class Shapes:
    """What it learns of a source's lists holds for all later messages, however short theirs are."""

    def __init__(self, settings: ReaderSettings) -> None:
        self.name = ""  # of the last convention that a message followed, such as SenML
        self.unrolled: set[str] = set()
        self.positions: dict[str, str] = {}  # the name that each feature such as "metrics.0.value" stands for
        self.learning = True
        self._settings, self._named = settings, job_names(settings)
        self._features = set(map(name_key, settings.features))
        self._longest: dict[str, int] = {}

    def records(self, document: Any) -> list[Decoded]:
        if isinstance(document, list) and document:
            return self._of_list(document)
        if not isinstance(document, dict) or not document:
            raise MalformedError("it is no JSON object")
        if not _ENVELOPE_KEYS.isdisjoint(document):
            for name, (unwrap, _, own) in ENVELOPES.items():
                if (
                    not any(key.startswith(own) for key in self._named)
                    and (found := unwrap(document, flat)) is not None
                ):
                    self.name = name
                    return found
        cells, lists = Record(), Lists()
        _flatten(document.items(), "", cells, lists, 0)
        return self._with_lists(cells, lists) if lists else [cells]

    def _of_list(self, items: list[Any]) -> list[Decoded]:
        if not items:
            return []
        if is_senml(items[0]) and self._named.isdisjoint(("n", "v")):
            self.name = "SenML"
            return list(senml_readings(items))
        if keys := self._naming_keys("", items):
            return self._readings({}, "", items, *keys)
        if all(isinstance(item, dict) for item in items):
            return [record for item in items if item for record in self.records(item)]
        if all(isinstance(item, list) and all(isinstance(row, dict) for row in item) for item in items):
            return [record for item in items for record in self._of_list(item)]
        rows = items if all(isinstance(item, list) for item in items) else [items]
        names = self._settings.header or self._settings.features
        if any(len(row) != len(names) for row in rows):
            if rows[0] is items and self._settings.window and (len(names) == 1 or len(items) > LONGEST_VECTOR):
                return [batch_of({names[0] if len(names) == 1 else "value": list(map(_cell, items))}, {})]
            raise MalformedError(f"it is an array of {len(rows[0])} values without names. Name them in data.header")
        return [dict(zip(names, map(_cell, row), strict=True)) for row in rows]

    def _with_lists(self, cells: Record, lists: Lists) -> list[Decoded]:
        for key, items in lists.items():
            if keys := self._naming_keys(key, items):
                _by_position({other: rest for other, rest in lists.items() if other != key}, cells)
                return self._readings(cells, key, items, *keys)
        columns = {key: self._columns(key, lists) for key in lists if not self._names_position(key, lists[key])}
        chosen = self._unrolled({key: arrays for key, arrays in columns.items() if arrays}, lists, cells)
        labels = [key for key in lists if chosen and key.rpartition(".")[2] in _COLUMN_KEYS]
        _by_position({key: items for key, items in lists.items() if key not in (*chosen, *labels)}, cells)
        if not chosen:
            return [cells]
        arrays = {name: array for key in chosen for name, array in columns[key].items()}
        return [batch_of(arrays, cells, self._named)]

    def _unrolled(self, columns: dict[str, dict[str, list[str]]], lists: Lists, cells: Record) -> list[str]:
        """The lists that hold rows. Without a window a message is one sample, unless the job says otherwise."""
        if named := [key for key, arrays in columns.items() if not self._named.isdisjoint(map(name_key, arrays))]:
            return named
        if self._features or not columns:
            return []
        longest = max(len(lists[key]) for key in columns)
        chosen = [key for key in columns if key in self.unrolled or len(lists[key]) >= min(longest, LONGEST_VECTOR + 1)]
        if known := [key for key in columns if key in self.unrolled]:
            return known
        arrays = {name: array for key in chosen for name, array in columns[key].items()}
        timed = any(is_time_name(name.rpartition(".")[2]) for name in arrays)
        nested = all(isinstance(lists[key][0], dict | list) for key in chosen) and longest > 4
        if not (timed or (self._settings.window and (nested or are_rows(arrays, cells)))):
            return []
        self.unrolled.update(chosen * self.learning)
        return chosen

    def _columns(self, key: str, lists: Lists) -> dict[str, list[str]]:
        """A list's columns, if it were rows."""
        if not (items := lists[key]):
            return {}
        if all(isinstance(item, dict) for item in items):
            rows = list(map(flat, items))
            names = {name: None for row in rows for name in row}
            if len(names) * len(rows) > 20 * sum(map(len, rows)):
                return {}
            alone = sum(isinstance(other[0], dict) for other in lists.values() if other) == 1
            prefix = (
                "" if alone and not any(name.startswith(f"{name_key(key)}.") for name in self._named) else f"{key}."
            )
            return {prefix + name: [row.get(name, "") for row in rows] for name in names}
        if all(isinstance(item, list) for item in items):
            if len(widths := set(map(len, items))) > 1:
                return {}
            if (width := widths.pop()) <= max(len(items), LONGEST_VECTOR):  # else a list for each channel
                items = list(zip(*items, strict=True))
            given = [names for other, names in lists.items() if other.rpartition(".")[2] in _COLUMN_KEYS]
            fitting = (list(map(_cell, names)) for names in (*given, self._settings.header) if len(names) == len(items))
            titles = next(fitting, [f"{key}.{index}" for index in range(len(items))])
            return {name: list(map(_cell, column)) for name, column in zip(titles, items, strict=True) if width}
        try:
            return {} if key.rpartition(".")[2] in _COLUMN_KEYS else {key: list(map(_cell, items))}
        except MalformedError:
            return {}

    def _names_position(self, key: str, items: list[Any]) -> bool:
        """Whether the job names a place in that list, as "acc.0" does."""
        place = r"\.\d+\.\d+" if items and isinstance(items[0], list) else r"\.\d+"
        return any(re.match(rf"{re.escape(name_key(key))}{place}(\.|$)", name) for name in self._named)

    def _naming_keys(self, key: str, items: list[Any]) -> tuple[str, str] | None:
        """For a list of named readings, the keys of each one's name and value."""
        if not items or not isinstance(first := items[0], dict) or self._settings.channel:
            return None
        spelt = {name.lower(): name for name in first}
        name = next((spelt[name] for name in _NAME_KEYS if _is_word(first.get(spelt.get(name, "")))), "")
        value = next((spelt[value] for value in _VALUE_KEYS if value in spelt), "")
        if not name or not value or name_key(value) in self._named:
            return None
        return (name, value) if all(isinstance(item, dict) and _is_word(item.get(name)) for item in items) else None

    def _readings(self, cells: Record, key: str, items: list[Any], name_at: str, value_at: str) -> list[Decoded]:
        """Those of one time are one record. The message's own numbers count as readings too."""
        self.name = "named readings"
        renamed = self._renamed(key, value_at, [item[name_at] for item in items])
        if self._settings.window and all(isinstance(item.get(value_at), list) for item in items):
            arrays = {item[name_at]: list(map(_cell, item[value_at])) for item in items}
            wanted = {name: array for name, array in arrays.items() if name_key(name) in self._named}
            return [batch_of(wanted or arrays, cells, self._named)]
        roles = self._named - self._features - set(map(name_key, self._settings.targets))
        about = {n: cell for n, cell in cells.items() if name_key(n) in roles or is_time_name(n) or n == "seq"}
        own_time = next((name for name in items[0] if is_time_name(name)), "")
        clock = next((name for name in about if is_time_name(name) and name_key(name) in roles), None)
        clock = clock or next(filter(is_time_name, about), own_time)
        found: list[Readings] = []
        at_time: dict[str, Readings] = {}
        for item in items:
            name, time = renamed.get(item[name_at], item[name_at]), _cell(item.get(own_time))
            if time not in at_time or name in at_time[time]:
                found.append(Readings({}, about | {clock: time} if time else about))
                at_time[time] = found[-1]
            if value_at in item:
                at_time[time].update(flat({name: item[value_at]}))
        found[-1].update({name: cell for name, cell in cells.items() if name not in about and name not in found[-1]})
        return list(found)

    def _renamed(self, key: str, value_at: str, names: list[str]) -> dict[str, str]:
        """A feature that names a place in the list means whichever reading the fullest list has there."""
        if self.learning and len(names) > self._longest.get(key, 0):
            self._longest[key] = len(names)
            places = {name_key(f"{key}.{index}.{value_at}"): name for index, name in enumerate(names)}
            self.positions |= {place: name for place, name in places.items() if place in self._named}
        return {name: place for place, name in self.positions.items()}


def flat(document: dict[str, Any]) -> Record:
    """With every list by position."""
    cells = Record()
    _flatten(document.items(), "", cells, None, 0)
    return cells


def _by_position(lists: Lists, cells: Record) -> None:
    _flatten(lists.items(), "", cells, None, 0)


def _flatten(items: Iterable[tuple[Any, Any]], prefix: str, cells: Record, lists: Lists | None, depth: int) -> None:
    if depth > DEEPEST or len(prefix) > _LONGEST_KEY:
        raise MalformedError("it is nested too deeply")
    for key, value in items:
        if isinstance(value, str):
            cells[f"{prefix}{key}"] = value
        elif isinstance(value, dict):
            _flatten(value.items(), f"{prefix}{key}.", cells, lists, depth + 1)
        elif not isinstance(value, list):
            cells[f"{prefix}{key}"] = _cell(value)
        elif lists is None:
            _flatten(enumerate(value[: _MOST_KEYS + 1]), f"{prefix}{key}.", cells, None, depth + 1)
        else:
            lists[f"{prefix}{key}"] = value
    if len(cells) > _MOST_KEYS or len(lists or ()) > 1000:
        raise MalformedError("it has too many keys")


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise MalformedError("it has a list or an object where a value should be")
    return "" if value is None else str(value).lower()


def _is_word(name: Any) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_KEY and not name.lstrip("-").replace(".", "").isdecimal()
