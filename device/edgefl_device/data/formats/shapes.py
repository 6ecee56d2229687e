"""From a document, as JSON, CBOR and MessagePack all give one, to records.

A list is rows, named readings, or columns by position.
"""

import re
from typing import Any

from edgefl_device.data.formats.arrays_in_messages import LONGEST_VECTOR, are_rows, batch_of
from edgefl_device.data.formats.base import Decoded, MalformedError, Record, job_names
from edgefl_device.data.formats.envelopes import ENVELOPES
from edgefl_device.data.formats.flat import Lists, by_position, cell_of, flat, flatten
from edgefl_device.data.formats.named_readings import NamedReadings
from edgefl_device.data.formats.senml import is_senml, senml_readings
from edgefl_device.data.names import is_time_name, name_key
from edgefl_device.data.settings import ReaderSettings

_COLUMN_KEYS = ("columns", "channels", "axes", "names", "fields")
_ENVELOPE_KEYS = frozenset().union(*(keys for _, keys, _ in ENVELOPES.values()))


class Shapes:
    """What it learns of a source's lists holds for all later messages, however short theirs are."""

    def __init__(self, settings: ReaderSettings) -> None:
        self.name = ""  # of the last convention that a message followed, such as SenML
        self.unrolled: set[str] = set()
        self.by_name = NamedReadings(settings)
        self.learning = True
        self._settings, self._named = settings, job_names(settings)
        self._places = [name for name in self._named if re.search(r"\.\d", name)]

    def records(self, document: Any) -> list[Decoded]:
        if isinstance(document, list) and document:
            return self._of_list(document)
        if not isinstance(document, dict) or not document:
            raise MalformedError("it is no JSON object")
        if set(map(type, document.values())) == {str} and len(document) < 1000:
            return [document]
        if self._settings.version < 2:  # its model knows every list by position
            return [flat(document)]
        if not _ENVELOPE_KEYS.isdisjoint(document):
            for name, (unwrap, _, own) in ENVELOPES.items():
                if not any(key.startswith(own) for key in self._named) and (found := unwrap(document)) is not None:
                    self.name = name
                    return found
        cells, lists = Record(), Lists()
        flatten(document.items(), "", cells, lists, 0)
        return self._with_lists(cells, lists) if lists else [cells]

    def _of_list(self, items: list[Any]) -> list[Decoded]:
        if not items:
            return []
        if is_senml(items[0]) and self._named.isdisjoint(("n", "v")):
            self.name = "SenML"
            return list(senml_readings(items))
        if pairs := self.by_name.pairs("", items, self.learning):
            self.name = "named readings"
            return self.by_name.records(items, pairs, {})
        if all(isinstance(item, dict) for item in items):
            return [record for item in items if item for record in self.records(item)]
        if all(isinstance(item, list) and all(isinstance(row, dict) for row in item) for item in items):
            return [record for item in items for record in self._of_list(item)]
        rows = items if all(isinstance(item, list) for item in items) else [items]
        names = self._settings.header or self._settings.features
        if any(len(row) != len(names) for row in rows):
            if rows[0] is items and self._settings.window and (len(names) == 1 or len(items) > LONGEST_VECTOR):
                return [batch_of({names[0] if len(names) == 1 else "value": list(map(cell_of, items))}, {})]
            raise MalformedError(f"it is an array of {len(rows[0])} values without names. Name them in data.header")
        return [dict(zip(names, map(cell_of, row), strict=True)) for row in rows]

    def _with_lists(self, cells: Record, every: Lists) -> list[Decoded]:
        named = {key: pairs for key, items in every.items() if (pairs := self.by_name.pairs(key, items, self.learning))}
        lists = {key: items for key, items in every.items() if key not in named}
        columns = {key: self._columns(key, lists) for key in lists if not self._names_position(key, lists[key])}
        chosen = self._unrolled({key: arrays for key, arrays in columns.items() if arrays}, lists, cells)
        titles = [key for key in lists if chosen and key.rpartition(".")[2] in _COLUMN_KEYS]
        by_position({key: items for key, items in lists.items() if key not in (*chosen, *titles)}, cells)
        if chosen:
            cells.update(flat({name: value for pairs in named.values() for name, value in pairs}))
            arrays = {name: array for key in chosen for name, array in columns[key].items()}
            return [batch_of(arrays, cells, self._named)]
        if not named:
            return [cells]
        self.name = "named readings"
        pairs = [pair for own in named.values() for pair in own]
        return self.by_name.records([item for key in named for item in every[key]], pairs, cells)

    def _unrolled(self, columns: dict[str, dict[str, list[str]]], lists: Lists, cells: Record) -> list[str]:
        """The lists that hold rows. Without a window a message is one sample, unless the job says otherwise."""
        if named := [key for key, arrays in columns.items() if not self._named.isdisjoint(map(name_key, arrays))]:
            lengths = {len(lists[key]) for key in named if not self._settings.features}  # it may name only the times
            return [key for key in columns if key in named or len(lists[key]) in lengths]
        if self._settings.features or not columns:
            return []
        if known := [key for key in columns if key in self.unrolled]:
            return known
        longest = max(len(lists[key]) for key in columns)
        chosen = [key for key in columns if len(lists[key]) >= min(longest, LONGEST_VECTOR + 1)]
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
            fitting = (
                list(map(cell_of, names)) for names in (*given, self._settings.header) if len(names) == len(items)
            )
            titles = next(fitting, [f"{key}.{index}" for index in range(len(items))])
            return {name: list(map(cell_of, column)) for name, column in zip(titles, items, strict=True) if width}
        try:
            return {} if key.rpartition(".")[2] in _COLUMN_KEYS else {key: list(map(cell_of, items))}
        except MalformedError:
            return {}

    def _names_position(self, key: str, items: list[Any]) -> bool:
        """Whether the job names a place in that list, as "acc.0" does."""
        if not self._places:
            return False
        place = r"\.\d+\.\d+" if items and isinstance(items[0], list) else r"\.\d+"
        return any(re.match(rf"{re.escape(name_key(key))}{place}(\.|$)", name) for name in self._places)
