"""A column that goes on in another unit, or trades places with another, with no header to say so."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import note
from edgefl_device.data.logs import Log
from edgefl_device.data.names import quoted

_MOST_ROWS, _FEWEST_ROWS, _MOST_COLUMNS = 5000, 20, 64
_FACTORS = (100, 1000, 1_000_000)


class Level(NamedTuple):
    middle: float
    size: float
    spread: float

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Level":
        low, middle, high = np.percentile(values, [10, 50, 90])
        return cls(middle, float(np.median(np.abs(values))), high - low)

    def is_near(self, middle: float) -> bool:
        return abs(self.middle - middle) <= self.spread


def report_changes(log: Log) -> None:
    """Only a jump that looks just like such a slip is named, since a machine that starts makes one too."""
    if len(log) < 2 * _FEWEST_ROWS or len(log.columns) > _MOST_COLUMNS:
        return
    every = 1 + len(log) // _MOST_ROWS
    values, labels = log.values[::every].astype(np.float64), log.labels[::every]
    for column, name in enumerate(log.columns):
        at = _jump(values[:, column])
        if min(at, len(values) - at) < _FEWEST_ROWS or not set(labels[:at].tolist()) & set(labels[at:].tolist()):
            continue  # other classes may explain other values
        before, after = Level.of(values[:at, column]), Level.of(values[at:, column])
        if change := _other_unit(before, after) or _other_unit(after, before) or _trade(log, values, column, at):
            note(
                Code.SUSPECT_COLUMN,
                f"{log.place(at * every)}: from about here, {quoted(name)} reads {after.middle:.4g} where it read "
                f"{before.middle:.4g}, as if it {change}. If so, mend those rows or leave them out.",
            )
            return


def _jump(values: NDArray[np.float64]) -> int:
    """The row that best parts the small values from the large."""
    sizes = np.log(np.abs(values) + 1e-12)
    return int(np.abs(np.cumsum(sizes - sizes.mean())).argmax()) + 1


def _other_unit(one: Level, other: Level) -> str:
    if not one.spread or not one.size:
        return ""
    steady = one.spread < one.size  # around zero, a louder signal is no rarity
    for factor in _FACTORS if steady else _FACTORS[1:]:
        if 0.8 < other.size / one.size / factor < 1.25 and 0.4 < other.spread / one.spread / factor < 2.5:
            return f"had another unit, by a factor of {factor:,}"
    apart = other.middle - one.middle > 2 * other.spread
    if apart and other.is_near(1.8 * one.middle + 32) and 1.4 < other.spread / one.spread < 2.3:
        return "changed between °C and °F"
    return ""


def _trade(log: Log, values: NDArray[np.float64], column: int, at: int) -> str:
    before, after = Level.of(values[:at, column]), Level.of(values[at:, column])
    if abs(before.middle - after.middle) <= 3 * max(before.spread, after.spread) or not before.spread:
        return ""
    for other, name in enumerate(log.columns):
        early, late = Level.of(values[:at, other]), Level.of(values[at:, other])
        if early.is_near(after.middle) and late.is_near(before.middle):
            return f"had traded places with {quoted(name)}"
    return ""
