"""Times for the rows of a message that has one time for them all."""

from bisect import bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import note
from edgefl_device.data.formats.base import per_second
from edgefl_device.data.logs import Log
from edgefl_device.data.settings import ReaderSettings

_REMEMBERED, _TO_START = 200, 15  # messages


class _Span(NamedTuple):
    stamp: float  # the message's time
    first: float  # the times that its rows were given
    last: float
    content: int


class _Sender:
    """A message's time jitters by more than a row's step, so rows go on from the last unless a message is missing."""

    def __init__(self) -> None:
        self.spans: list[_Span] = []
        self._intervals: deque[tuple[float, int]] = deque(maxlen=_TO_START)  # between distinct times, and the rows
        self._stamp, self._rows = np.inf, 0

    def learn(self, stamp: float, count: int) -> None:
        if stamp > self._stamp:
            self._intervals.append((stamp - self._stamp, self._rows))
        self._stamp, self._rows = stamp, count + self._rows * (stamp == self._stamp)

    def step(self) -> float:
        """Zero until two messages have shown it. The interval across a lost message is not counted."""
        if not self._intervals:
            return 0.0
        usual = median(time / rows for time, rows in self._intervals)
        kept = [(time, rows) for time, rows in self._intervals if time / rows <= 1.5 * usual]
        coarse = len({time for time, _ in self._intervals}) == 1
        times, rows = zip(*(self._intervals if coarse else kept), strict=True)
        return float(sum(times) / sum(rows))

    def place(self, stamp: float, count: int, content: int, step: float) -> tuple[_Span, bool]:
        """Its rows' times, which overlap no other message's, and whether the clock went back."""
        spans, length = self.spans, count * step
        at = bisect_right([span.stamp for span in spans[-_TO_START:]], stamp) + max(len(spans) - _TO_START, 0)
        first, own, reset = stamp, step, False
        if 0 < at < len(spans) and spans[at].first - spans[at - 1].last > length / 2:  # late
            before, after = spans[at - 1].last, spans[at].first
            first = max(min(stamp, after - length), before + min(step, (after - before) / (count + 1)))
            own = min(step, (after - first) / count)
        elif at < len(spans):
            if reset := stamp + length > spans[0].first:
                first = spans[-1].last + step
            spans.clear()
        elif spans:
            lag = (stamp - spans[-1].last - step) * (stamp != spans[-1].stamp)
            if lag <= max(length / 2, 0.99 * (stamp % 1 == 0)):  # a clock of whole seconds may be one behind
                own = step + max(min(lag, length), -length) / (2 * count)
                first = spans[-1].last + own
        insort(spans, span := _Span(stamp, first, first + own * (count - 1), content))
        del spans[:-_REMEMBERED]
        return span, reset


class Spread:
    """With `live`, a first message waits for the second, which shows how fast rows come."""

    def __init__(self, settings: ReaderSettings, *, live: bool) -> None:
        self._rate, self._live, self._repeats = settings.sample_rate, live, 0
        self._senders: dict[int, _Sender] = defaultdict(_Sender)
        self._waiting: tuple[Log, list[tuple[int, int, float]]] | None = None

    def timed(self, log: Log, batches: Sequence[tuple[int, int, float]]) -> Log:
        if self._waiting:
            log, batches, self._waiting = self._waiting[0].then(log), [*self._waiting[1], *batches], None
        if not batches or log.times is None or log.lines is None:
            return log
        times, breaks, kept = log.times.copy(), log.breaks.copy(), np.ones(len(log), dtype=bool)
        messages = []
        for line, count, step in batches:
            start, end = np.searchsorted(log.lines, [line, line + count]).tolist()
            if start < end and times[start] == times[end - 1]:
                group, stamp = 0 if log.groups is None else int(log.groups[start]), float(times[start])
                seconds = step or (1 / self._rate if self._rate else 0)
                messages.append((group, stamp, count, seconds * per_second(stamp) * (stamp > 1e8), line, start, end))
        early: dict[int, _Sender] = defaultdict(_Sender)  # for the first messages, what those after them show
        for group, stamp, count, *_ in messages[: _TO_START * len({message[0] for message in messages})]:
            early[group].learn(stamp, count)
        unknown = (
            not (step or self._senders[group].step() or early[group].step()) for group, _, _, step, *_ in messages
        )
        if (
            self._live
            and len(messages) < _TO_START
            and any(unknown)
            and not any(s.spans for s in self._senders.values())
        ):
            self._waiting = log, list(batches)
            return log.take(slice(0))
        for group, stamp, count, step, line, start, end in messages:
            sender, content = self._senders[group], hash(log.values[start:end].tobytes())
            if any(span.content == content and span.stamp == stamp for span in sender.spans):
                kept[start:end], self._repeats = False, self._repeats + 1
                continue
            sender.learn(stamp, count)
            known = (early[group].step() if len(sender.spans) < _TO_START // 2 else 0) or sender.step()
            others = known or next(filter(None, (other.step() for other in self._senders.values())), 1e-3)
            span, reset = sender.place(stamp, count, content, step or others)
            places = log.lines[start:end].astype(np.int64) - line
            times[start:end] = span.first + places * (span.last - span.first) / max(count - 1, 1)
            breaks[start] |= reset
        log = replace(log, times=times, breaks=breaks)
        return log if kept.all() else log.take(np.flatnonzero(kept))

    def report(self, log: Log) -> None:
        if self._repeats:
            words = f"{log.path}: {self._repeats:,} messages came again, and count once."
            note(Code.ROWS_LEFT_OUT, words, self._repeats)
