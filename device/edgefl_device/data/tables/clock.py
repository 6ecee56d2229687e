"""Sensors that report at their own times, on one clock.

A row gathers readings until every sensor has given one, one gives its next, or all fall silent for half a step. So rows
come at the pace of the fastest sensor, and a slower one keeps its last value.
"""

import math
from array import array
from collections import Counter, deque

from edgefl_device.data.cells import UNAVAILABLE
from edgefl_device.data.classes import UNLABELLED

_USUAL_AFTER, _SILENCES = 10, 10  # after so many readings, so many times its longest silence is a sensor's failure
_LATE_IN_A_ROW = 10  # after which it is the clock that went back


class Ticks:
    """The rows that clocks have made, and what they have left out."""

    def __init__(self) -> None:
        self.clear()
        self.out: Counter[int] = Counter()  # rows, by the channel that was unavailable
        self.silent: Counter[int] = Counter()
        self.early: Counter[int] = Counter()
        self.late = 0

    def clear(self) -> None:
        self.values, self.fresh, self.times = array("d"), array("d"), array("d")
        self.sources, self.labels, self.breaks = array("q"), array("h"), array("b")  # a source is a row's last reading


class Clock:
    """Of one group. Of its `width` channels the first `features` keep their values, and a row waits for `needed`.

    A `patient` one never gives a sensor up. With `fresh`, rows are also given without the values that were kept.
    An `eager` one does not wait for a feature that most recent rows have lacked.
    """

    def __init__(
        self, ticks: Ticks, width: int, features: int, needed: int, *, patient: bool, fresh: bool, eager: bool
    ) -> None:
        self.source, self.broken, self.era, self.label = -1, False, 0, UNLABELLED
        self.backlog = 0  # readings in a row that were over a step behind the other sensors
        self._step = math.inf
        self.open: set[int] = set()
        self.unheard = set(range(features))
        self._ticks, self._features, self._needed = ticks, features, frozenset(range(needed))
        self._patient, self._fresh, self._eager = patient, fresh, eager
        self._awaited, self._recent = self._needed, deque[set[int]](maxlen=3)
        self._values, self._heard = [math.nan] * width, [-math.inf] * width
        self._time, self._pace, self._own_label, self._behind = -math.inf, math.inf, UNLABELLED, 0
        self._row, self._rows, self._reports = 0, [0] * width, [0] * width
        self._longest, self._due = [1.0] * width, [math.inf] * width

    def add(self, time: float | None, readings: dict[int, float], label: int, source: int) -> None:
        if time is not None and time <= self._time and not self._is_new(time, readings, label, source):
            return
        if not self.open.isdisjoint(readings) or (time is not None and time - self._time > self._pace / 2):
            self.close()
        for channel, value in readings.items():
            self._values[channel] = value
            if time is not None:
                if 0 < (period := time - self._heard[channel]) < self._pace:
                    self._pace = self._step = period
                self._heard[channel] = time
        if time is not None and time > self._time:
            self._time, self._behind, self.backlog = time, 0, 0
        if label != UNLABELLED or not self.open:
            self._own_label = self.label if label == UNLABELLED else label
        self.open.update(readings)
        self.source = source
        if self.open >= self._awaited:
            self.close()

    def _is_new(self, time: float, readings: dict[int, float], label: int, source: int) -> bool:
        """Of readings that are no later than the last. Another sensor's clock may be a little behind."""
        whole = readings.keys() >= self._needed
        if all(time >= self._heard[channel] for channel in readings):
            if time < self._time - self._step and not whole:
                self._catch_up(time, readings)
                return False
            return whole or any((time, value) != (self._heard[c], self._values[c]) for c, value in readings.items())
        if (behind := self._behind + 1) > _LATE_IN_A_ROW:
            self.close()
            self._time, self._heard, self.broken = -math.inf, [-math.inf] * len(self._heard), True
            return True
        self._behind = behind
        if whole:  # the table puts it in its place
            values = [readings.get(channel, math.nan) for channel in range(len(self._values))]
            self._emit(values, values, time, self.label if label == UNLABELLED else label, source)
        else:
            self._ticks.late += 1
        return False

    def _catch_up(self, time: float, readings: dict[int, float]) -> None:
        """A backlog makes no rows, in which the other sensors' values would be from the future."""
        for channel, value in readings.items():
            if channel < self._features:
                self._values[channel], self._heard[channel] = value, time
        self.unheard -= readings.keys()
        self.backlog += 1
        self._ticks.late += self.backlog > 1

    def close(self) -> None:
        if not self.open:
            return
        values, features, ticks = self._values, self._features, self._ticks
        self._row += 1
        if not self._patient:
            self._expect()
        if self.unheard and (unheard := self.unheard - self.open):
            ticks.early[min(unheard)] += 1
        elif UNAVAILABLE in values[:features]:
            ticks.out[values.index(UNAVAILABLE)] += 1
            self.broken = True
        elif self._row > (due := min(self._due)):
            ticks.silent[self._due.index(due)] += 1
            self.broken = True
        else:
            fresh = [v if c in self.open else math.nan for c, v in enumerate(values)] if self._fresh else values
            self._emit(values, fresh, self._time, self._own_label, self.source)
        values[features:] = [math.nan] * (len(values) - features)
        self.unheard -= self.open
        if self._eager and not self.unheard:
            self._recent.append(self.open)
            self._awaited = self._regular() or self._needed
        self.open, self._pace = set(), math.inf

    def forget(self) -> None:
        self._values = [math.nan] * len(self._values)

    def _regular(self) -> frozenset[int]:
        if len(self._recent) < 3:
            return self._needed
        one, two, three = self._recent
        regular = self._needed & (one & two | one & three | two & three)
        return regular and regular | self._needed.difference(range(self._features))

    def _expect(self) -> None:
        """A switch may rest for any time. A sensor that measures is expected back about as often as it has come."""
        for channel in self.open:
            silence, self._rows[channel] = self._row - self._rows[channel], self._row
            self._longest[channel] = max(silence, 0.99 * self._longest[channel], 1)
            self._reports[channel] += self._values[channel] not in (0, 1)
            if self._reports[channel] >= _USUAL_AFTER and channel < self._features:
                self._due[channel] = self._row + _SILENCES * self._longest[channel]

    def _emit(self, values: list[float], fresh: list[float], time: float, label: int, source: int) -> None:
        ticks = self._ticks
        ticks.values.fromlist(values)
        if self._fresh:
            ticks.fresh.fromlist(fresh)
        ticks.times.append(time)
        ticks.sources.append(source)
        ticks.labels.append(label)
        ticks.breaks.append(self.broken)
        self.broken = False
