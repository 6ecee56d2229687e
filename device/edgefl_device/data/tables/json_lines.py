"""JSON Lines as a table: a key is a column, and a nested one is written "outer.inner"."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import note
from edgefl_device.data.names import name_key, quoted, tidy
from edgefl_device.data.tables.text import DAMAGED, Row, Text

_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def is_json_lines(head: Sequence[str]) -> bool:
    """The first line may be cut, as in a log that was rotated by size."""
    return any(map(record_of, [line for line in head if line.strip()][:2]))


def record_of(line: str) -> dict[str, str]:
    """Each value as text; nothing for a line that is no JSON object."""
    try:
        record = _decode(line)
        return dict(_flattened(record, "")) if isinstance(record, dict) else {}
    except (ValueError, RecursionError):
        return {}


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(inner, f"{name}.{key}" if name else str(key))
    else:
        yield name, "" if value is None else str(value).lower() if isinstance(value, bool) else value


class JsonLines(Text):
    """The columns are the keys of the first lines, and any that are `expected` later."""

    decimal, cuts_cells = ".", False
    unreadable = "it is no JSON object"

    def __init__(self, path: Path, head: Sequence[str], expected: Iterable[str], *, all_named: bool) -> None:
        self.path, self.header_number, self.body, self._all_named = path, 1, 0, all_named
        records = list(filter(None, map(record_of, head)))
        names = [*(name for record in records for name in record), *expected]
        self.header = list({name_key(name): tidy(name) for name in dict.fromkeys(names)}.values())
        self._column: dict[str, int | None] = {}
        self.first_rows = [self._cells(1, record) for record in records]

    def rows(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        for number, line in enumerate(self._watched(lines), first_line):
            if line.startswith(DAMAGED):
                yield number, [DAMAGED]
            elif line.strip():
                record = record_of(line)
                yield number, self._cells(number, record) if record else []

    def _cells(self, number: int, record: dict[str, str]) -> list[str]:
        cells = [""] * len(self.header)
        for name, value in record.items():
            if name not in self._column:
                self._find(number, name)
            if (column := self._column[name]) is not None:
                cells[column] = value
        return cells

    def _find(self, number: int, name: str) -> None:
        keys = list(map(name_key, self.header))
        self._column[name] = keys.index(name_key(name)) if name_key(name) in keys else None
        if self._column[name] is None and not self._all_named and len(self._column) < len(keys) + 10:
            note(
                Code.COLUMNS_LEFT_OUT,
                f"{self.path}, row {number}: the key {quoted(name)} is not in the first lines, so it is left out.",
                1,
            )
