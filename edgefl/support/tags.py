"""The tags under which classes and their fields are stored, so that either can be renamed."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TAGS: dict[type, str] = {}
_RENAMED: dict[type, dict[str, str]] = {}


def stored(tag: str, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Give a dataclass its tag. A field's tag is its name, unless it is given here. A tag never changes.

    Those that start with "strategy." are known only to the strategies whose files define or import the class.
    """

    def register(kind: type[T]) -> type[T]:
        TAGS[kind], _RENAMED[kind] = tag, renamed
        return kind

    return register


def field_tags(kind: type) -> dict[str, str]:
    """By each field's name."""
    return {field.name: _RENAMED.get(kind, {}).get(field.name, field.name) for field in dataclasses.fields(kind)}
