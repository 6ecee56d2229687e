"""Making one alarm of neighbouring windows that score above the threshold."""

import math
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from edgefl_broker.protocol.alarms import AlarmRecord
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data import Samples
from edgefl_device.data.keys import stretch_keys
from edgefl_device.storage.alarms import AlarmBook, Evidence

_CALM = 8  # windows' lengths without an alarm, after which it is over
_OTHER_CAUSE = 3  # so many in a row, and it is another alarm
_MOST_EXAMPLES, _MOST_VALUES, _MOST_KEYS, _MOST_CAUSES = 64, 1 << 17, 100_000, 3
_TELL_SECONDS = 5.0  # at first. A lasting alarm is told ever less often, up to a twelfth of an hour


class Window(NamedTuple):
    time: str  # as the data has it, if it has
    score: float | None
    cause: Mapping[str, float]
    alarm: bool


class Alarms:
    def __init__(self, book: AlarmBook, device: str) -> None:
        self._book, self._device = book, device
        self._record: AlarmRecord | None = None
        self._calm, self._step, self._told = 0, 1, 0.0
        self._strangers: list[tuple[Window, Samples]] = []
        self._examples: list[np.ndarray] = []
        self._keys: set[int] = set()
        self._shares: dict[str, float] = {}
        if latest := book.latest():
            record, evidence = latest
            self._keys, self._examples = set(evidence.keys.tolist()), list(evidence.examples)
            self._shares = {name: share * record.windows for name, share in record.cause.items()}
            self._record = record if record.open else None

    def see(
        self, samples: Samples, windows: Sequence[Window], model: int, overlap: int, *, again: bool = False
    ) -> Iterator[AlarmRecord]:
        """Yields each alarm as it begins and as it ends. `again` says that a restart may have brought some back."""
        changed, seen = False, self._latest_among(samples, windows) if again else 0
        for place, window in enumerate(windows[seen:], seen):
            if not window.alarm:
                self._calm += 1
                if self._record and self._calm >= _CALM * overlap:
                    yield self._close(overlap)
                continue
            sample = samples.subset(np.array([place]))
            self._calm = 0
            if again and _place_key(window, sample) in self._keys:
                continue
            changed = True
            if self._record and self._is_other(window, sample):
                self._strangers.append((window, sample))
                if len(self._strangers) < _OTHER_CAUSE * overlap:
                    continue
                (first, *rest), self._strangers = self._strangers, []
                yield self._close(overlap)
                yield self._open(*first, model, overlap)
            else:
                rest, self._strangers = [*self._strangers, (window, sample)], []
                if not self._record:
                    yield self._open(*rest.pop(), model, overlap)
            for one in rest:
                self._add(*one)
        if changed and self._record:
            wait = min(max(_TELL_SECONDS, (time.time() - self._record.raised) / 10), 300)
            if (due := not 0 <= time.time() - self._told < wait) or self._record.windows <= _MOST_EXAMPLES:
                self._save(overlap, tell=due)

    def new_model(self, overlap: int) -> Iterator[AlarmRecord]:
        """It has been taught what was labelled normal, so what raises the alarm now is something else."""
        if self._record and (stored := self._book.find(self._record.id)) and stored.label == "normal":
            yield self._close(overlap)

    def _latest_among(self, samples: Samples, windows: Sequence[Window]) -> int:
        """The first of these that the latest alarm holds, if any. All before it were seen too."""
        for place, window in enumerate(windows):
            if window.alarm and _place_key(window, samples.subset(np.array([place]))) in self._keys:
                return place
        return 0

    def _is_other(self, window: Window, sample: Samples) -> bool:
        total = sum(self._shares.values())
        common = sum(min(share, self._shares.get(name, 0) / (total or 1)) for name, share in window.cause.items())
        return bool(total and window.cause and common < 0.3) or sample.shape != self._examples[0].shape

    def _open(self, window: Window, sample: Samples, model: int, overlap: int) -> AlarmRecord:
        self._examples, self._keys, self._shares, self._step, start = [], set(), {}, 1, _time(window)
        self._record = AlarmRecord(
            id=secrets.token_hex(6),
            device=self._device,
            start=start,
            end=start,
            open=True,
            windows=0,
            score=0.0,
            model=model,
            cause={},
            raised=time.time(),
            updated=0.0,
        )
        self._add(window, sample)
        return self._save(overlap)

    def _add(self, window: Window, sample: Samples) -> None:
        assert self._record is not None
        if self._record.windows % self._step == 0:
            self._examples.append(sample.batch(slice(None))[0])
            if len(self._examples) > min(_MOST_EXAMPLES, max(_MOST_VALUES // math.prod(sample.shape), 4)):
                self._examples, self._step = self._examples[::2], 2 * self._step
        if len(self._keys) < _MOST_KEYS:
            self._keys.update(stretch_keys(sample)[0].tolist(), [_place_key(window, sample)])
        for name, share in window.cause.items():
            self._shares[name] = self._shares.get(name, 0) + share
        total, ranked = sum(self._shares.values()), sorted(self._shares.items(), key=lambda pair: -pair[1])
        # Rounded, since a score and its shares would give a lone window's readings away.
        cause = {name[:200]: round(share / total, 2) for name, share in islice(ranked, _MOST_CAUSES) if share}
        score = float(f"{window.score:.2g}") if window.score is not None and window.score < 1e30 else 1e30
        grown = {"windows": self._record.windows + 1, "score": max(score, self._record.score)}
        self._record = replace(self._record, end=_time(window), cause=cause, updated=time.time(), **grown)

    def _close(self, overlap: int) -> AlarmRecord:
        assert self._record is not None
        for one in self._strangers:
            self._add(*one)
        self._record, self._strangers = replace(self._record, open=False), []
        record, self._record = self._save(overlap), None
        return record

    def _save(self, overlap: int, *, tell: bool = True) -> AlarmRecord:
        assert self._record is not None
        edge = -(-overlap // self._step)
        inner = self._examples[edge : None if self._record.open else -edge] or self._examples
        evidence = Evidence(np.stack(inner), np.fromiter(self._keys, np.uint64))
        self._book.write(self._record, evidence, tell=tell)
        self._told = time.time() if tell else self._told
        return self._record


def _place_key(window: Window, sample: Samples) -> int:
    """Of its values, its line, its time and its file, since a stuck sensor gives the same values again."""
    row = int(sample.rows[0])
    origin = sample.origin_of(sample.file_of(row)[1])
    place = 0 if sample.lines is None else int(sample.lines[row]), window.time, origin
    return int(stretch_keys(sample)[0, 0]) ^ int.from_bytes(digest_of(ascii(place).encode())[:8], "little")


def _time(window: Window) -> str:
    return window.time[:200] or datetime.now(timezone.utc).isoformat(timespec="milliseconds")
