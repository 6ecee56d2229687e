"""Labelled samples, held as they were stored and turned into float32 a batch at a time."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from typing_extensions import Self

from edgefl_device.data.targets import Label, Target


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """A selection of `values`, which several selections may share."""

    values: NDArray[Any]  # [m, *shape] in any numeric type; with a window, a log of [m, channels]
    rows: NDArray[np.intp]  # [n]: each sample's entry in `values`; with a window, its first row
    labels: NDArray[np.intp]  # [n]: positions in `classes`; −1 where the data has no labels
    classes: tuple[str, ...]
    window: int = 0  # rows to a sample, which then has the shape [channels, window]
    columns: tuple[str, ...] = ()  # a table's feature names, in channel order
    groups: NDArray[np.intp] | None = None  # [n]: positions in `group_names`
    group_names: tuple[str, ...] = ()
    timed: bool = False  # the samples come from a log, so a validation part must be cut by time
    starts: NDArray[np.intp] | None = None  # [m]: each entry's first row in its log, where `values` is not that log
    target: Target = field(default_factory=Label)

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
        """Each sample's first row in its log, and how many rows a sample covers."""
        if self.starts is None:
            return self.rows, self.window or 1
        return self.starts[self.rows], self.shape[1] if len(self.shape) == 2 else 1

    def stored(self, positions: NDArray[np.intp] | slice) -> NDArray[Any]:
        """Those samples, copied out in their stored type."""
        return self._view[self.rows[positions]]

    def batch(self, positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """Those samples as float32, in the data's own units."""
        return np.ascontiguousarray(self.stored(positions), dtype=np.float32)

    def targets(self, positions: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """What those samples should give."""
        return self.target.of(self, positions)

    def subset(self, positions: NDArray[np.intp]) -> Self:
        """Those samples, without copying their values."""
        groups = None if self.groups is None else self.groups[positions]
        return replace(self, rows=self.rows[positions], labels=self.labels[positions], groups=groups)
