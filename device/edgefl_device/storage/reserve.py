"""A spread of normal samples on disk, for when a lasting fault has pushed the rest out of a device's data."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import Samples
from edgefl_device.data.classes import UNLABELLED
from edgefl_device.data.keys import sample_keys
from edgefl_device.support.files import write_atomically

FORMAT = 1
_FEWEST, _MOST, _MOST_VALUES = 64, 1024, 1 << 20  # of each part
_RENEWAL = 0.25  # the share of normal samples that must be new before the file is written again


class Reserve:
    """`run` is the last that it served. `ignored_model` is the digest of a model.onnx from before this data began."""

    def __init__(self, path: Path) -> None:
        self._path, self.ignored_model = path, ""
        self.run: int | None = None
        self._parts: dict[str, NDArray[Any]] = {}
        self._columns: list[str] = []
        try:
            with safetensors.safe_open(path, "numpy") as file:
                about = json.loads(file.metadata()["edgefl"])
                if about["format"] > FORMAT:
                    raise EdgeflError(f"{path} was written by a later version of edgefl. Upgrade this device.")
                self._parts = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                self._columns, self.run, self.ignored_model = about["columns"], about["run"], about["ignored_model"]
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            self._parts = {}

    def begin(self, ignored_model: str) -> None:
        self._parts, self.ignored_model = {}, ignored_model
        self._save()

    def serve(self, run: int) -> None:
        if run != self.run:
            self.run = run
            self._save()

    def around(self, train: Samples, validation: Samples, barred: Samples) -> tuple[Samples, Samples]:
        """The parts as they are, or with the reserve once the `barred` samples have displaced it."""
        if (self._columns, {each.shape[1:] for each in self._parts.values()}) != (list(train.columns), {train.shape}):
            self._parts = {}
        kept = {name: sample_keys(_whole(train, values)) for name, values in self._parts.items()}
        every, trained = np.concatenate([np.zeros(0, np.uint64), *kept.values()]), sample_keys(train)
        if len(barred) and np.isin(every, faults := sample_keys(barred)).any():  # labelled so since
            self._parts = {name: values[~np.isin(kept[name], faults)] for name, values in self._parts.items()}
            self._save()
        if self._parts and len(barred) > len(train) and not np.isin(kept["train"], trained).all():
            return self._joined("train", train, every), self._joined("validation", validation, every)
        if np.flatnonzero(np.isin(trained, every)).max(initial=-1) + 1 < (1 - _RENEWAL) * len(train):
            self._parts = {"train": _spread(train), "validation": _spread(validation)}
            self._columns = list(train.columns)
            self._save()
        return train, validation

    def _joined(self, name: str, part: Samples, kept: NDArray[np.uint64]) -> Samples:
        newer = np.flatnonzero(~np.isin(sample_keys(part), kept))[-_most(part) :]
        return _whole(part, np.concatenate([self._parts[name], part.stored(newer)]))

    def _save(self) -> None:
        about = {"format": FORMAT, "columns": self._columns, "run": self.run, "ignored_model": self.ignored_model}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path, safetensors.numpy.save(self._parts, {"edgefl": json.dumps(about)}))


def _most(part: Samples) -> int:
    return min(_MOST, max(_FEWEST, _MOST_VALUES // math.prod(part.shape)))


def _spread(part: Samples) -> NDArray[Any]:
    positions = np.linspace(len(part) - 1, 0, min(len(part), _most(part))).astype(np.intp)
    return np.ascontiguousarray(part.stored(positions[::-1]))


def _whole(like: Samples, values: NDArray[Any]) -> Samples:
    """Unlabelled samples that are no part of a log."""
    count = len(values)
    return Samples(
        values=values,
        rows=np.arange(count),
        labels=np.full(count, UNLABELLED),
        answers=np.full((count, 1), np.nan, np.float32),
        classes=like.classes,
        columns=like.columns,
        target=like.target,
        notes=like.notes,
        offsets_removed=like.offsets_removed,
    )
