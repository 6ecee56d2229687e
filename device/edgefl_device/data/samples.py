"""Samples, held as they were stored and turned into float32 a batch at a time, and what each should give."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Note

LARGEST = float(np.finfo(np.float32).max)


class Target(Protocol):
    @property
    def horizon(self) -> int:
        """How many rows past a sample's own it draws on."""

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.floating]:
        """A row for each of those samples, as a program's `targets` input takes it."""


@dataclass(frozen=True)
class Label:
    """Its class, one-hot."""

    horizon: int = 0

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        return one_hot(samples.labels[positions], len(samples.classes))


@dataclass(frozen=True)
class Answer:
    """The numbers that stand at its last row."""

    horizon: int = 0

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.floating]:
        assert samples.answers is not None
        return samples.answers[samples.last_rows(positions)]


@dataclass(frozen=True)
class Future:
    """The numbers of the rows that follow it in its log, step by step."""

    horizon: int

    def of(self, samples: "Samples", positions: NDArray[np.intp] | slice) -> NDArray[np.floating]:
        assert samples.answers is not None and samples.ahead is not None
        last, steps = samples.last_rows(positions)[:, None], np.arange(1, self.horizon + 1)
        future = samples.answers.take(last + steps, axis=0, mode="clip")
        future[steps > samples.ahead[last]] = np.nan
        return future.reshape(len(last), self.horizon * samples.answers.shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """A selection of `values`, which several selections may share."""

    values: NDArray[Any]  # [m, *shape] in any numeric type; with a window, a log of [m, channels]
    rows: NDArray[np.intp]  # [n]: each sample's entry in `values`; with a window, its first row
    labels: NDArray[np.intp]  # [n]: positions in `classes`; −1 where the data has no labels, or the job no classes
    classes: tuple[str, ...]  # a name for each of the model's outputs
    window: int = 0  # rows to a sample, which then has the shape [channels, window]
    columns: tuple[str, ...] = ()  # a table's feature names, in channel order
    groups: NDArray[np.intp] | None = None  # [n]: positions in `group_names`
    group_names: tuple[str, ...] = ()
    timed: bool = False  # the samples come from a log, so a validation part must be cut by time
    starts: NDArray[np.intp] | None = None  # [m]: each entry's first row in its log, where `values` is not that log
    target: Target = field(default_factory=Label)
    answers: NDArray[np.floating] | None = None  # [m, k]: what `target` draws on; NaN where that is unknown
    ahead: NDArray[np.int16] | None = None  # [m]: how many rows of a forecast's horizon follow without a break
    late: NDArray[np.bool_] | None = None  # [m]: past data.train_rows
    lines: NDArray[np.uint32] | None = None  # [m]: each entry's line in its file; 0 where it has none
    times: NDArray[Any] | None = None  # [m]: its time as the file has it, for data read without labels
    rate: float = 0.0  # rows a second, where the file states it
    files: tuple[tuple[int, str], ...] = ()  # each file's first entry, and its path
    origins: Mapping[str, str] | None = None  # for data that is followed: by a file's path, its `Watch.origin`
    dealt: tuple[NDArray[np.intp], NDArray[np.intp]] | None = None  # rows and labels of all that a split dealt out
    notes: tuple[Note, ...] = ()  # what the operator should hear of this data
    lost_classes: tuple[str, ...] = ()  # in the data, but never for a whole window
    offsets_removed: bool = False  # those in the names of the fleet's columns

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return (self.values.shape[1], self.window) if self.window else self.values.shape[1:]

    @cached_property
    def _view(self) -> NDArray[Any]:
        return sliding_window_view(self.values, self.window, axis=0) if self.window else self.values

    def spans(self) -> tuple[NDArray[np.intp], int]:
        """Each sample's first row in its log, and how many rows a sample covers, with those that it forecasts."""
        if self.starts is None:
            return self.rows, (self.window or 1) + self.target.horizon
        return self.starts[self.rows], (self.shape[1] if len(self.shape) == 2 else 1) + self.target.horizon

    def overlap(self) -> float:
        """How many neighbouring windows share each row, and so count as about one."""
        starts, length = self.spans()
        return max(1.0, length / max(float(np.median(np.abs(np.diff(starts)))), 1)) if len(starts) > 1 else 1.0

    def last_rows(self, positions: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.intp]:
        """The last entry of each of those samples, which indexes `lines`, `times` and `answers`."""
        return self.rows[positions] + max(self.window - 1, 0)

    def file_of(self, entry: int) -> tuple[int, str]:
        """The first entry and the path of the file that an entry came from; no path for a caller's arrays."""
        return self.files[bisect_right(self.files, entry, key=itemgetter(0)) - 1] if self.files else (0, "")

    def origin_of(self, path: str) -> str:
        """What tells one of its files from others with the same lines and times."""
        return (self.origins or {}).get(path, path)

    def place(self, entry: int) -> str:
        """Where the user finds an entry."""
        first, path = self.file_of(entry)
        if self.lines is not None and self.lines[entry]:
            return f"{path}, row {self.lines[entry]}".removeprefix(", ")
        return path if len(self.files) == len(self.values) > 1 else f"{path}, x[{entry - first}]".removeprefix(", ")

    def stored(self, positions: NDArray[np.intp] | slice) -> NDArray[Any]:
        """Those samples, copied out in their stored type."""
        return self._view[self.rows[positions]]

    def batch(self, positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """Those samples as float32, in the data's own units."""
        return np.ascontiguousarray(self.stored(positions), dtype=np.float32)

    def targets(self, positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """What those samples should give."""
        return self.target.of(self, positions).astype(np.float32, copy=False)

    def subset(self, positions: NDArray[np.intp]) -> Self:
        """Those samples, without copying their values."""
        groups = None if self.groups is None else self.groups[positions]
        return replace(self, rows=self.rows[positions], labels=self.labels[positions], groups=groups)


def one_hot(labels: NDArray[np.intp], classes: int) -> NDArray[np.float32]:
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        raise EdgeflError(f"A sample's label is not one of the model's {classes} classes.")
    rows = np.zeros((len(labels), classes), np.float32)
    rows[np.arange(len(labels)), labels] = 1
    return rows
