"""Lists such as [{"name": "flow", "value": 4.2}, ...], in which a reading is known by its name and not its place."""

import re
from typing import Any

from edgefl_device.data.formats.arrays_in_messages import batch_of
from edgefl_device.data.formats.base import Decoded, MalformedError, Readings, Record, job_names
from edgefl_device.data.formats.flat import LONGEST_KEY, cell_of, flat
from edgefl_device.data.names import is_time_name, name_key, quoted
from edgefl_device.data.settings import ReaderSettings

_NAME_KEYS = ("name", "n", "key", "metric", "variable", "alias", "sensor", "channel", "tag", "id", "type")
_NUMBERED = ("alias", "sensor", "channel")  # where a number is a name too
_LOOKED_AT = 10
_VALUE_KEYS = ("value", "v", "val", "reading", "values")
Pairs = list[tuple[str, Any]]


class NamedReadings:
    def __init__(self, settings: ReaderSettings) -> None:
        self.positions: dict[str, str] = {}  # the name that each feature such as "metrics.0.value" stands for
        self._settings, self._named = settings, job_names(settings)
        self._roles = self._named - set(map(name_key, (*settings.features, *settings.targets)))
        self._longest: dict[str, int] = {}

    def pairs(self, key: str, items: list[Any], learning: bool) -> Pairs:
        """Each one's name and value; none for a list of something else."""
        if not items or self._settings.channel or not all(isinstance(item, dict) for item in items):
            return []
        spelt = {name.lower(): name for item in items[:_LOOKED_AT] for name in item}
        given = [spelt[name] for name in _NAME_KEYS if name in spelt]
        worded = (n for n in given if n.lower() in _NUMBERED or any(_is_word(item.get(n)) for item in items))
        name = spelt.get("name") or next(worded, "")
        value = next((spelt[value] for value in _VALUE_KEYS if value in spelt), "")
        if not name or name_key(value) in self._named:
            return []
        if value and key and name.lower() in _NUMBERED and all(isinstance(item.get(name), str) for item in items):
            names = [item[name] if _is_word(item[name]) else f"{name} {item[name]}" for item in items]
        elif not all(map(_is_word, names := [item.get(name) for item in items])):
            if value and any(map(_is_word, names)):
                raise MalformedError(f"one of its readings has no {quoted(name)}")
            return []
        if value:
            pairs = [(name, item.get(value, {})) for name, item in zip(names, items, strict=True)]
            return self._by_place((f"{key}.", f".{value}"), pairs, learning)
        distinct = len(set(names)) == len(items)
        placed = any(re.match(rf"{re.escape(name_key(key))}\.\d", named) for named in self._named)
        if not key or not distinct or placed or any(map(is_time_name, spelt)):
            return []
        return [(item[name], {own: cell for own, cell in item.items() if own != name}) for item in items]

    def _by_place(self, around: tuple[str, str], pairs: Pairs, learning: bool) -> Pairs:
        """A feature that names a place in the list means whichever reading the fullest list has there."""
        if learning and len(pairs) > self._longest.get(around[0], 0):
            self._longest[around[0]] = len(pairs)
            places = {name_key(str(index).join(around)): name for index, (name, _) in enumerate(pairs)}
            self.positions |= {place: name for place, name in places.items() if place in self._named}
        renamed = {name: place for place, name in self.positions.items()}
        return [(renamed.get(name, name), value) for name, value in pairs]

    def records(self, items: list[Any], pairs: Pairs, cells: Record) -> list[Decoded]:
        """`cells` are the rest of the message, whose numbers are readings too. A reading may have its own time."""
        if self._settings.window and all(isinstance(value, list) for _, value in pairs):
            arrays = {name: list(map(cell_of, values)) for name, values in pairs}
            wanted = {name: array for name, array in arrays.items() if name_key(name) in self._named}
            return [batch_of(wanted or arrays, cells, self._named)]
        about = {n: cell for n, cell in cells.items() if name_key(n) in self._roles or is_time_name(n) or n == "seq"}
        own = next(filter(is_time_name, items[0]), "")
        clocks = sorted(filter(is_time_name, about), key=lambda name: name_key(name) not in self._roles)
        roles = [name for name in items[0] if name_key(name) in self._roles and name != own]
        found: list[Readings] = []
        latest: dict[tuple[str, ...], Readings] = {}
        for item, (name, value) in zip(items, pairs, strict=True):
            given = {role: cell_of(item.get(role)) for role in roles}
            if time := cell_of(item.get(own)):
                given[clocks[0] if clocks else own] = time
            if (moment := tuple(given.values())) not in latest or name in latest[moment]:
                found.append(Readings({}, about | given))
                latest[moment] = found[-1]
            latest[moment].update(flat({name: value}))
        found[-1].update({name: cell for name, cell in cells.items() if name not in about and name not in found[-1]})
        return list(found)


def _is_word(name: Any) -> bool:
    return isinstance(name, str) and 0 < len(name) <= LONGEST_KEY and not name.lstrip("-").replace(".", "").isdecimal()
