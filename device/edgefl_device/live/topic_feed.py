"""A device's samples from a topic of its own broker, by way of a store on disk."""

import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Note
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data import ReaderSettings
from edgefl_device.data.names import quoted
from edgefl_device.data.tables.text import HEAD_LINES
from edgefl_device.live.cutter import Cutter
from edgefl_device.live.feed import FIRST_SAMPLES, Feed
from edgefl_device.live.messages import MessageTable
from edgefl_device.live.recorder import Recorder
from edgefl_device.live.records import Headers
from edgefl_device.live.store import Cursor, MessageStore
from edgefl_device.live.topics import Topic
from edgefl_device.support.files import write_atomically

DEFAULT_KEEP = 100_000
_LABELS_KEPT = 10_000
_HEADERS = "headers.json"


class StoredTopic(Feed):
    """The samples in stores that something else fills."""

    def __init__(self, name: str, readings: MessageStore, labels: MessageStore | None) -> None:
        super().__init__(f'the topic "{name}"', least=FIRST_SAMPLES)
        self._topic, self._readings, self._labels = name, readings, labels
        self._headers_file = readings.folder / _HEADERS
        self._headers = _headers_in(self._headers_file)
        self._reading: tuple[MessageTable, Cutter] | None = None
        self._cursor = Cursor()
        self._labels_seen = 0

    def notes(self) -> list[Note]:
        notes = []
        if self._reading and (skipped := self._reading[0].skipped())[0]:
            notes.append(f"skipped {skipped[0]:,} bad messages of {self._name}, such as {skipped[1]}")
        if self._reading and (intervals := self._reading[0].intervals) and intervals.bad:
            example = quoted(intervals.bad[0])
            notes.append(f"skipped {len(intervals.bad):,} labels that are not start, end and label, such as {example}")
        return list(map(Note, notes))

    def _take_in(self, settings: ReaderSettings, *, afresh: bool) -> None:
        if unfit := [key for key in ("time_left", "train_rows", "test_from", "labels") if getattr(settings, key)]:
            cure = " Give --labels a topic." if unfit[0] == "labels" else ""
            raise EdgeflError(f"data.{unfit[0]} is for files, and cannot be used with a topic.{cure}")
        keep = self._readings.keep = settings.keep or DEFAULT_KEEP
        self._readings.most_bytes = settings.max_megabytes * 1_000_000
        labels_now = self._labels.next_number if self._labels else 0
        # The first messages settle the columns, so the first few are not trusted alone.
        unsettled = not self._begun and self._cursor.number < min(HEAD_LINES, self._readings.next_number)
        arrived, count = self.arrived, len(self._pool.samples) if self._pool else 0
        if again := afresh or unsettled or labels_now != self._labels_seen or not self._reading:
            self._start_again(settings)
            self._labels_seen = labels_now
        read_before = self._cursor.number
        try:
            self._read_on(keep)
        except EdgeflError as error:
            self._reading, self._why_none = None, str(error)
            if self._begun or self._readings.next_number > HEAD_LINES:
                raise
        if again and self._pool:
            self.arrived = arrived + max(len(self._pool.samples) - count, int(read_before < self._cursor.number))

    def _start_again(self, settings: ReaderSettings) -> None:
        blocks = self._labels.read(Cursor()) if self._labels else ()
        labels = [message.text.decode(errors="replace") for block in blocks for message in block if message.text]
        table = MessageTable(self._topic, settings, labelled=True, headers=self._headers, labels=labels)
        self._reading, self._cursor, self._pool = (table, Cutter(settings, labelled=True)), Cursor(), None

    def _read_on(self, keep: int) -> None:
        assert self._reading is not None
        table, cutter = self._reading
        for block in self._readings.read(self._cursor):
            if log := table.read(block):
                self._add(cutter.add(log), keep)
        self._why_none = "; ".join(self.notes()) or cutter.why_none or "no message has come"
        if table.records.headers != self._headers:
            self._headers = table.records.headers
            with suppress(OSError):  # the recorder reports a full disk
                write_atomically(self._headers_file, json.dumps({"format": 1, "headers": self._headers}).encode())


class TopicFeed(StoredTopic):
    """Records from now until it is closed, whether or not a job is running."""

    def __init__(self, topic: Topic, labels: Topic | None, state: Path, keep: int) -> None:
        topics = {topic: keep or DEFAULT_KEEP} | ({labels: _LABELS_KEPT} if labels else {})
        stores = [_store(state, each, least) for each, least in topics.items()]
        super().__init__(topic.name, stores[0], stores[1] if labels else None)
        self._recorders = [Recorder(each, store) for each, store in zip(topics, stores, strict=True)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for recorder in self._recorders:
            recorder.close()

    def notes(self) -> list[Note]:
        return [*(Note(recorder.problem) for recorder in self._recorders if recorder.problem), *super().notes()]


def _store(state: Path, topic: Topic, keep: int) -> MessageStore:
    """Until the job says how much to keep, it keeps no less than it held."""
    store = MessageStore(_folder(state, topic))
    store.keep, store.most_bytes = max(keep, store.count()), max(ReaderSettings.max_megabytes * 1_000_000, store.size())
    return store


def _folder(state: Path, topic: Topic) -> Path:
    return state / "topics" / f"{quote(topic.name, safe='')[:100]}-{digest_of(topic.name.encode()).hex()[:8]}"


def stored_headers(state: Path, topic: Topic) -> Headers:
    return _headers_in(_folder(state, topic) / _HEADERS)


def _headers_in(path: Path) -> Headers:
    try:
        return {
            int(number): list(map(str, names)) for number, names in json.loads(path.read_bytes())["headers"].items()
        }
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}
