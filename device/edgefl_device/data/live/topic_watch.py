"""A topic of the device's own broker: by way of a store on disk for training, and from now on for `predict`."""

import math
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Generic
from urllib.parse import quote

from msgspec import DecodeError, Struct, json

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code, Note
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data.checks.repeats import report_repeats
from edgefl_device.data.faults import RewrittenError, noting
from edgefl_device.data.formats.csv_lines import Headers
from edgefl_device.data.live.feed import FIRST_SAMPLES, Feed, Watch
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.recorder import Recorder
from edgefl_device.data.sources.store import MessageStore, StoreSource
from edgefl_device.data.sources.topics import Listener, Topic
from edgefl_device.data.stream import S, Stream
from edgefl_device.support.files import write_atomically

DEFAULT_KEEP = 100_000
_LABELS_KEPT = 10_000
_CONNECTING_SECONDS = 2.0


@contextmanager
def recorded_feed(topic: Topic, labels: Topic | None, state: Path, keep: int, session: str = "") -> Iterator[Feed]:
    """Records until the block ends, whether or not a job is running."""
    topics = {topic: keep or DEFAULT_KEEP} | ({labels: _LABELS_KEPT} if labels else {})
    stores = [_store(state, each, least) for each, least in topics.items()]
    session = session or f"{socket.gethostname()} {state.resolve()}"
    with ExitStack() as stack:
        recorders = [
            stack.enter_context(closing(Recorder(*each, session))) for each in zip(topics, stores, strict=True)
        ]
        yield stored_feed(topic.name, stores[0], stores[1] if labels else None, recorders)


def stored_feed(topic: str, readings: MessageStore, labels: MessageStore | None, by: Sequence[Recorder] = ()) -> Feed:
    return Feed(f'the topic "{topic}"', partial(_StoreWatch, topic, readings, labels, by), least=FIRST_SAMPLES)


@contextmanager
def listening_feed(topic: Topic, state: Path) -> Iterator[Feed]:
    """CSV lines are named by the header that the device with this `state` folder last saw, until another comes."""
    stored, listener = _stored_headers(_folder(state, topic)), Listener(topic)
    with closing(listener.link):
        yield Feed(str(topic), partial(_ListeningWatch, listener, {0: stored[max(stored)]} if stored else {}))


class _TopicWatch(Watch, Generic[S]):
    def __init__(self, stream: Stream[S], keep: int = 0) -> None:
        self._stream, self.keep = stream, keep

    def read_all(self, *, at_rest: bool) -> Samples:
        with noting() as notes:
            report_repeats(samples := self._stream.read_all())
        return replace(samples, notes=tuple(notes))

    def added(self, held: Samples | None) -> Iterator[Samples]:
        return self._stream.added()

    def why_none(self) -> str:
        failing = (note for note in self.notes() if note.code in (Code.SOURCE_FAILING, Code.ROWS_LEFT_OUT))
        return "; ".join(note.rstrip(".") for note in failing) or self._stream.cutter.why_none


class _ListeningWatch(_TopicWatch[Listener]):
    def __init__(self, listener: Listener, headers: Headers, settings: ReaderSettings) -> None:
        super().__init__(Stream(listener, settings, labelled=False, live=True, headers=headers))
        self._started = time.monotonic()

    def wait(self) -> bool:
        return self._stream.source.wait()

    def notes(self) -> list[Note]:
        gaps = self._stream.source.gaps.notes(self._stream.source.filter)
        problem = self._stream.source.link.problem if time.monotonic() > self._started + _CONNECTING_SECONDS else None
        return [Note(problem, Code.SOURCE_FAILING)] if problem else gaps + self._stream.notes()


class _StoreWatch(_TopicWatch[StoreSource]):
    def __init__(
        self,
        topic: str,
        readings: MessageStore,
        labels: MessageStore | None,
        recorders: Sequence[Recorder],
        settings: ReaderSettings,
    ) -> None:
        if unfit := settings.whole_files:
            cure = " Give --labels a topic." if unfit[0] == "labels" else ""
            raise EdgeflError(f"data.{unfit[0]} is for files, and cannot be used with a topic.{cure}")
        self._readings, self._recorders, self._labels = readings, recorders, labels and StoreSource(labels, "")
        self._headers, self._saved = _stored_headers(readings.folder), _stored_headers(readings.folder)
        source, given = StoreSource(readings, topic), self._new_labels()
        stream = Stream(source, settings, labelled=True, live=True, headers=self._headers, labels=given)
        super().__init__(stream, settings.keep or DEFAULT_KEEP)
        readings.keep, readings.most_bytes = self.keep, settings.max_megabytes * 1_000_000

    def read_all(self, *, at_rest: bool) -> Samples:
        try:
            return super().read_all(at_rest=at_rest)
        finally:
            self._tidy()

    def added(self, held: Samples | None) -> Iterator[Samples]:
        if self._new_labels():
            raise RewrittenError
        yield from super().added(held)
        self._tidy()

    def notes(self) -> list[Note]:
        gaps = self._stream.source.gaps.notes(self._stream.source.filter)
        problems = filter(None, (recorder.problem for recorder in self._recorders))
        return [Note(problem, Code.SOURCE_FAILING) for problem in problems] + gaps + self._stream.notes()

    def _new_labels(self) -> list[Message]:
        return [message for message in self._labels.poll() if message.data] if self._labels else []

    def _tidy(self) -> None:
        """The store counts messages, and a message may hold many rows."""
        if table := self._stream.table:
            self._readings.keep = math.ceil(self.keep * min(self._stream.source.given / max(table.kept, 1), 1))
        if self._headers != self._saved:
            with suppress(OSError):  # the recorder reports a full disk
                write_atomically(self._readings.folder / "headers.json", json.encode(_HeaderFile(1, self._headers)))
                self._saved = dict(self._headers)


class _HeaderFile(Struct):
    format: int
    headers: Headers


def _stored_headers(folder: Path) -> Headers:
    try:
        return json.decode((folder / "headers.json").read_bytes(), type=_HeaderFile).headers
    except (OSError, DecodeError):
        return {}


def _store(state: Path, topic: Topic, keep: int) -> MessageStore:
    """Until the job says how much to keep, it keeps no less than it held."""
    store = MessageStore(_folder(state, topic))
    store.keep, store.most_bytes = max(keep, store.count()), max(ReaderSettings.max_megabytes * 1_000_000, store.size())
    return store


def _folder(state: Path, topic: Topic) -> Path:
    return state / "topics" / f"{quote(topic.name, safe='')[:100]}-{digest_of(topic.name.encode()).hex()[:8]}"
