"""Lists such as [{"name": "flow", "value": 4.2}, ...], in which a reading is known by its name and not its place."""

from typing import Any

from edgefl_device.data.formats.arrays_in_messages import batch_of
from edgefl_device.data.formats.base import Decoded, Readings, Record, job_names
from edgefl_device.data.formats.flat import LONGEST_KEY, cell_of, flat
from edgefl_device.data.names import is_time_name, name_key
from edgefl_device.data.settings import ReaderSettings

_NAME_KEYS = ("name", "n", "key", "metric", "variable", "sensor", "channel", "tag", "type", "id")
_VALUE_KEYS = ("value", "v", "val", "reading", "values")


class NamedReadings:
    def __init__(self, settings: ReaderSettings) -> None:
        self.positions: dict[str, str] = {}  # the name that each feature such as "metrics.0.value" stands for
        self._settings, self._named = settings, job_names(settings)
        self._roles = self._named - set(map(name_key, (*settings.features, *settings.targets)))
        self._longest: dict[str, int] = {}

    def records(self, key: str, items: list[Any], cells: Record, *, learning: bool) -> list[Decoded] | None:
        """None for a list of something else. `cells` are the rest of its message, whose numbers are readings too."""
        if not (keys := self._keys(items)):
            return None
        pairs = [(item[keys[0]], item.get(keys[1], {})) for item in items]
        if self._settings.window and all(isinstance(value, list) for _, value in pairs):
            arrays = {name: list(map(cell_of, values)) for name, values in pairs}
            wanted = {name: array for name, array in arrays.items() if name_key(name) in self._named}
            return [batch_of(wanted or arrays, cells, self._named)]
        if learning and len(items) > self._longest.get(key, 0):  # a place means what the fullest list has there
            self._longest[key] = len(items)
            places = {name_key(f"{key}.{index}.{keys[1]}"): name for index, (name, _) in enumerate(pairs)}
            self.positions |= {place: name for place, name in places.items() if place in self._named}
        renamed = {name: place for place, name in self.positions.items()}
        return self._by_time(items, [(renamed.get(name, name), value) for name, value in pairs], cells)

    def _keys(self, items: list[Any]) -> tuple[str, str] | None:
        """Of each reading's name and value."""
        if not items or not isinstance(first := items[0], dict) or self._settings.channel:
            return None
        spelt = {name.lower(): name for name in first}
        name = next((spelt[name] for name in _NAME_KEYS if name in spelt and _is_word(first[spelt[name]])), "")
        value = next((spelt[value] for value in _VALUE_KEYS if value in spelt), "")
        if not name or not value or name_key(value) in self._named:
            return None
        return (name, value) if all(isinstance(item, dict) and _is_word(item.get(name)) for item in items) else None

    def _by_time(self, items: list[Any], pairs: list[tuple[str, Any]], cells: Record) -> list[Decoded]:
        """A reading's own time stands in for its message's."""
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
