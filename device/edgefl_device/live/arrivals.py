"""New samples to score, each once, as soon as its last row is there."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.link import Event
from edgefl_device.data import ReaderSettings, Samples
from edgefl_device.data.faults import NoSamplesError, noting
from edgefl_device.live.cutter import Cutter
from edgefl_device.live.messages import MessageTable
from edgefl_device.live.recorder import lines_of
from edgefl_device.live.store import Message
from edgefl_device.live.table_file import RewrittenError
from edgefl_device.live.topic_feed import stored_headers
from edgefl_device.live.topics import Topic
from edgefl_device.live.watch import Watch

_FILE_POLL, _TOPIC_POLL = 0.01, 0.1
_BATCH_SECONDS = 0.008  # each batch has a fixed cost, so a fast topic's messages are gathered


class Arrivals(Protocol):
    def wait(self) -> None:
        """Until there may be something new, or for a moment."""

    def take(self, settings: ReaderSettings) -> Iterator[Samples]: ...

    def failure(self) -> str:
        """What the user should hear, as a sentence without its full stop."""

    def close(self) -> None: ...


class TopicArrivals:
    """CSV lines are named by the header that the device with this `state` folder last saw, until another comes."""

    def __init__(self, topic: Topic, state: Path) -> None:
        self._topic, self._link = topic, topic.link(listening=True)
        headers = stored_headers(state, topic)
        self._headers = {0: headers[max(headers)]} if headers else {}
        self._reading: tuple[ReaderSettings, MessageTable, Cutter] | None = None
        self._events: list[Event] = []
        self._polled = 0.0
        self._number, self._started, self._fault = 0, time.monotonic(), ""

    def wait(self) -> None:
        time.sleep(max(0.0, self._polled + _BATCH_SECONDS - time.monotonic()))
        self._events += self._link.poll(_TOPIC_POLL)
        self._polled = time.monotonic()

    def take(self, settings: ReaderSettings) -> Iterator[Samples]:
        if not self._reading or self._reading[0] != settings:
            headers = self._reading[1].records.headers if self._reading else self._headers
            table = MessageTable(self._topic.name, settings, labelled=False, headers=headers)
            self._reading = settings, table, Cutter(settings, labelled=False)
        now, (_, table, cutter) = time.time(), self._reading
        messages = [Message(number, now, text) for number, text in enumerate(lines_of(self._events), self._number + 1)]
        self._number, self._events = self._number + len(messages), []
        try:
            samples = cutter.add(log) if messages and (log := table.read(messages)) else None
        except EdgeflError as error:
            self._headers, self._reading, self._fault = table.records.headers, None, str(error).rstrip(".")
        else:
            if samples:
                self._fault = ""
                yield samples

    def failure(self) -> str:
        if self._link.problem:
            return self._link.problem if time.monotonic() > self._started + 2 else ""
        count, why = self._reading[1].skipped() if self._reading else (0, "")
        return self._fault or (f"Skipped {count:,} bad messages, such as {why}" if count else "")

    def close(self) -> None:
        self._link.close()


class FileArrivals:
    """What the file or folder holds already comes first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._watch: Watch | None = None
        self._settings: ReaderSettings | None = None
        self._pause, self._fault = 0.0, ""

    def wait(self) -> None:
        time.sleep(self._pause)

    def take(self, settings: ReaderSettings) -> Iterator[Samples]:
        if not self._watch or settings != self._settings:
            yield from self._read_all(settings)
            return
        start = time.monotonic()
        unchanged = self._watch.look() == self._watch.stamps
        self._pause = max(_FILE_POLL, 5 * (time.monotonic() - start))  # a large folder is slow to look through
        if unchanged:
            return
        try:
            if self._fault:
                raise RewrittenError
            yield from self._watch.added(None)
        except (RewrittenError, EdgeflError, OSError):
            yield from self._read_all(settings)

    def failure(self) -> str:
        dropped = sum(file.dropped_since for file in self._watch.tables.values()) if self._watch else 0
        return self._fault or (f"Left out {dropped:,} bad rows that were added to {self._path}" if dropped else "")

    def close(self) -> None:
        pass

    def _read_all(self, settings: ReaderSettings) -> Iterator[Samples]:
        before, watch = self._watch, Watch(self._path, settings, labelled=False)
        self._settings = settings
        try:
            with noting(aloud=False):
                samples = watch.read_all(at_rest=False)
        except NoSamplesError:
            samples = None
        except EdgeflError as error:
            if before is None:
                raise
            before.stamps, self._fault = watch.stamps, str(error).rstrip(".")
            return
        self._watch, self._fault = watch, ""
        if samples and (unseen := samples if before is None else _unseen(samples, watch, before)):
            yield unseen


def _unseen(samples: Samples, watch: Watch, before: Watch) -> Samples:
    """A table is known by its first row, and another file by its size and time, whatever they are now called."""
    lines = {file.first_row: file.last_line for file in before.tables.values()}
    seen = np.zeros(len(samples.values), dtype=bool)
    ends = [*(first for first, _ in samples.files[1:]), len(seen)]
    for (first, name), end in zip(samples.files, ends, strict=True):
        if (file := watch.tables.get(Path(name))) and samples.lines is not None:
            seen[first:end] = samples.lines[first:end] <= lines.get(file.first_row, 0)
        else:
            seen[first:end] = (stamp := watch.stamps.get(Path(name))) is not None and stamp[1:] in before.whole_files
    return samples.subset(np.flatnonzero(~seen[samples.last_rows()]))
