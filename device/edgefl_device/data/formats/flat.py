"""A document's values as cells. A key is a column, and a nested one is written "outer.inner"."""

from collections.abc import Iterable
from typing import Any

from edgefl_device.data.formats.base import MalformedError, Record

DEEPEST, LONGEST_KEY = 32, 1000
_MOST_KEYS, _MOST_LISTS = 20_000, 1000
Lists = dict[str, list[Any]]


def flat(document: dict[str, Any]) -> Record:
    """With every list by position."""
    cells = Record()
    flatten(document.items(), "", cells, None, 0)
    return cells


def by_position(lists: Lists, cells: Record) -> None:
    flatten(lists.items(), "", cells, None, 0)


def flatten(items: Iterable[tuple[Any, Any]], prefix: str, cells: Record, lists: Lists | None, depth: int) -> None:
    """Into `cells`, and if there are `lists`, each list into those as it is."""
    if depth > DEEPEST or len(prefix) > LONGEST_KEY:
        raise MalformedError("it is nested too deeply")
    for key, value in items:
        if isinstance(value, str):
            cells[f"{prefix}{key}"] = value
        elif isinstance(value, dict):
            flatten(value.items(), f"{prefix}{key}.", cells, lists, depth + 1)
        elif not isinstance(value, list):
            cells[f"{prefix}{key}"] = cell_of(value)
        elif lists is None:
            flatten(enumerate(value[: _MOST_KEYS + 1]), f"{prefix}{key}.", cells, None, depth + 1)
        else:
            lists[f"{prefix}{key}"] = value
    if len(cells) > _MOST_KEYS or len(lists or ()) > _MOST_LISTS:
        raise MalformedError("it has too many keys")


def cell_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise MalformedError("it has a list or an object where a value should be")
    return "" if value is None else str(value).lower()
