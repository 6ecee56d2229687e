"""What an Edge Impulse export says of its files, in info.labels: each one's label, and which part it is in."""

import json
from functools import lru_cache
from pathlib import Path

import msgspec

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import listed, name_key

INFO = "info.labels"
PARTS = {"train": "training", "test": "testing"}


class Stretch(msgspec.Struct, rename="camel"):
    """Both ends count, and are numbers of readings."""

    label: str
    start_index: int
    end_index: int


class _Label(msgspec.Struct):
    label: str | int | float | None = None
    labels: list[Stretch] | dict[str, str] = []


class Entry(msgspec.Struct, rename="camel"):
    path: str
    category: str = ""
    label: _Label | None = None
    bounding_boxes: list[object] | None = None

    @property
    def stretches(self) -> list[Stretch]:
        return self.label.labels if self.label and isinstance(self.label.labels, list) else []

    @property
    def is_unlabelled(self) -> bool:
        return not (self.bounding_boxes or (self.label and (self.label.labels or self.label.label not in (None, ""))))

    def label_under(self, key: str) -> str:
        """The one label of the whole file, or none. Of a map of several, `key` chooses."""
        if self.label is None or not isinstance(named := self.label.labels, dict) or not named:
            return "" if self.label is None or self.label.label is None else str(self.label.label)
        if chosen := [label for name, label in named.items() if len(named) == 1 or name_key(name) == name_key(key)]:
            return chosen[0]
        raise EdgeflError(f"{INFO} gives {self.path} the labels {listed(named)}. Name one in data.label.")


class _Info(msgspec.Struct):
    files: list[Entry] = []


def entry_of(path: Path) -> Entry | None:
    """From the list in the file's own folder, or else in the one above."""
    for depth, folder in enumerate(path.absolute().parents[:2], start=1):
        if (info := folder / INFO).is_file():
            stamp = info.stat()
            entries = _entries(info, stamp.st_mtime_ns, stamp.st_size)
            if entry := entries.get(name_key("/".join(path.absolute().parts[-depth:]))):
                return entry
    return None


def in_export(path: Path) -> bool:
    return (path.parent / INFO).is_file()


def part_of(path: Path) -> str:
    """Edge Impulse's name for it. A file that is not listed is for training."""
    entry = entry_of(path)
    return PARTS["train"] if entry is None or entry.category in ("", "split") else entry.category


@lru_cache(maxsize=8)
def _entries(info: Path, _modified: int, _size: int) -> dict[str, Entry]:
    try:
        files = msgspec.convert(json.loads(info.read_bytes()), _Info).files
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise EdgeflError(
            f"{info} is not Edge Impulse's list of labels ({error}). Export it again, or remove it and say where "
            'each name has its label, such as data.file_names = "{label}.*".'
        ) from error
    return {name_key(entry.path.replace("\\", "/").removeprefix("./")): entry for entry in files}
