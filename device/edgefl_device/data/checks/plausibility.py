"""Values that lie so far outside their column that no sensor measured them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.notes import Code, Note
from edgefl_device.data.checks.repeats import covered, touching
from edgefl_device.data.names import quoted
from edgefl_device.data.samples import Samples
from edgefl_device.data.targets import channel_names

_FEWEST = 20
_CORE = 0.3  # of the values at either end may be false
_RARE = 0.01
_FAR, _ABSURD = 10.0, 1000.0  # times the range of all the other values
_CODES = {-127.0, -128.0, -32767.0, -32768.0, 32767.0, 65535.0, 2.0**24, 2.0**31, -(2.0**31), 2.0**32}
_NINES = re.compile(r"-?999+(\.9+)?|-99(\.9+)?")
_MOST_NOTES = 3
_MOST_CHANNELS = 512  # beyond that they are pixels, not sensors


@dataclass(frozen=True)
class Glitches:
    entries: NDArray[np.bool_]  # those of the samples' values that hold one
    notes: list[Note]

    def spare(self, samples: Samples) -> NDArray[np.bool_]:
        return ~touching(samples, self.entries)


def find_glitches(samples: Samples) -> Glitches:
    """A value is one if an empty gap, far wider than the range of the rest of its column, lies between them."""
    found = Glitches(np.zeros(len(samples.values), dtype=bool), [])
    if samples.values.dtype == np.uint8 and samples.answers is None:
        return found
    own = covered(samples)
    entries: NDArray[np.intp] | slice = slice(None) if own.all() else np.flatnonzero(own)
    columns = [("x", samples.values)]
    if (channels := samples.values.shape[1]) <= _MOST_CHANNELS:
        columns = list(zip(channel_names(samples.columns, channels), samples.values.swapaxes(0, 1), strict=True))
    if samples.answers is not None and samples.ahead is None:
        columns += zip(samples.classes, samples.answers.T, strict=True)
    for name, column in columns:
        lowest, highest = _extremes(column[entries])
        values = lowest if lowest is highest else np.concatenate([lowest, highest])
        low, high, sure = _limits(values[~np.isnan(values)])
        far = np.zeros(len(own), dtype=bool)
        far[entries] = (lowest < low) | (highest > high)
        if not far.any() or (not sure and _marks_a_class(samples, far)):
            continue
        found.entries[far] = True
        if len(found.notes) < _MOST_NOTES:
            words = _in_words(samples, name, column, far, low, high)
            found.notes.append(Note(words, Code.IMPOSSIBLE_VALUES, int(far.sum()), name))
    return found


def _extremes(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of each entry, which may be a whole window or picture."""
    axes = tuple(range(1, column.ndim))
    return (column.min(axis=axes), column.max(axis=axes)) if axes else (column, column)


def _limits(values: NDArray[Any]) -> tuple[float, float, bool]:
    """The least and the greatest sound value, and whether the rest are beyond any doubt."""
    if len(values) < _FEWEST:
        return -np.inf, np.inf, False
    ordered = np.sort(values)
    edge = int(_CORE * len(ordered))
    if float(ordered[-1]) - float(ordered[0]) <= _FAR * (float(ordered[-edge - 1]) - float(ordered[edge])):
        return -np.inf, np.inf, False
    rising = ordered.astype(np.float64)
    above, below = _false_at_top(rising, edge)[0], _false_at_top(-rising[::-1], edge, sign=-1)[0]
    # Each end is judged again by the whole range that the other leaves.
    (above, sure_above), (below, sure_below) = _false_at_top(rising, below), _false_at_top(-rising[::-1], above, -1)
    return rising[below], rising[-above - 1], sure_above or sure_below


def _false_at_top(rising: NDArray[np.float64], first_sound: int, sign: int = 1) -> tuple[int, bool]:
    """How many of the greatest values are false, and whether that is beyond doubt."""
    count = len(rising)
    start = count - 1 - int(_CORE * count)
    gaps, ranges = np.diff(rising[start:]), rising[start:-1] - rising[first_sound]
    for index in np.flatnonzero(gaps > _FAR * ranges)[:100]:
        rest, far = rising[first_sound : start + index + 1], rising[start + index + 1 :]
        size = max(ranges[index], abs(rest[len(rest) // 2]), 1)
        coded = _is_code(sign * far[0]) and gaps[index] > 2 * size
        # A flag, a setting or a rain gauge mostly stands still, so its range says little.
        lively = rest[len(rest) // 4] < rest[3 * len(rest) // 4] and np.count_nonzero(np.diff(rest)) >= 4
        rare = len(far) <= max(3, _RARE * count)
        absurd = gaps[index] > _ABSURD * size * (1 if rare or far[0] == far[-1] else _ABSURD)
        if absurd or (coded and (lively or gaps[index] > _FAR * size)):
            return len(far), True
        if rare and lively:
            return len(far), False
    return 0, False


def _is_code(value: float) -> bool:
    return value in _CODES or _NINES.fullmatch(f"{value:.7g}") is not None


def _marks_a_class(samples: Samples, far: NDArray[np.bool_]) -> bool:
    """Whether such values are what most samples of one class are like, as the spikes of a rare fault are."""
    labels, touched = samples.labels, touching(samples, far)
    return any(touched[labels == label].mean() >= 0.5 for label in np.unique(labels[touched]) if label >= 0)


def _in_words(
    samples: Samples, name: str, column: NDArray[Any], far: NDArray[np.bool_], low: float, high: float
) -> str:
    entry, count = int(far.argmax()), int(far.sum())
    values = np.ravel(column[entry])
    value = float(values[((values < low) | (values > high)).argmax()])
    shown = "4294967295" if value == 2.0**32 else f"{value:.10g}" if value.is_integer() else f"{value:.6g}"
    more = f", and so are {count - 1:,} more" if count > 2 else ", and so is one more" * (count - 1)
    rest = f"far outside its other values ({low:.4g} to {high:.4g})"
    return f"{samples.place(entry)}: {quoted(name)} is {shown}, {rest}{more}"
