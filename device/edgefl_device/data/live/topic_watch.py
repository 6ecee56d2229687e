"""A topic of the device's own broker: by way of a store on disk for training, and from now on for `predict`."""

import csv
import io
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from msgspec import DecodeError, Struct, json

from edgefl_broker.protocol.notes import Code, Note
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data.faults import noting
from edgefl_device.data.formats.context import context_of
from edgefl_device.data.live.bookmarks import Bookmark
from edgefl_device.data.live.feed import FIRST_SAMPLES, Feed
from edgefl_device.data.live.store_watch import DEFAULT_KEEP, StoreWatch, labels_kept, why_none
from edgefl_device.data.live.watch import Watch
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.contexts import newest_contexts
from edgefl_device.data.sources.recorder import Recorder
from edgefl_device.data.sources.store import MessageStore, Position
from edgefl_device.data.sources.topics import Listener, Topic
from edgefl_device.data.stream import Stream

_CONNECTING_SECONDS = 2.0


@contextmanager
def recorded_feed(
    topic: Topic, labels: Topic | None, state: Path, keep: int, session: str = "", *, labelled: bool = True
) -> Iterator[Feed]:
    """Records until the block ends, whether or not a job is running. `session` names this listener at the broker."""
    rows = keep or DEFAULT_KEEP
    topics = {topic: rows} | ({labels: labels_kept(rows)} if labels else {})
    stores = [_store(state, each, least) for each, least in topics.items()]
    if not keep:
        stores[0].read_until = 0
    session = session or f"{socket.gethostname()} {state.resolve()}"
    with ExitStack() as stack:
        recorders = [
            stack.enter_context(closing(Recorder(each, store, session)))
            for each, store in zip(topics, stores, strict=True)
        ]
        feed = stored_feed(topic.name, stores[0], stores[1] if labels else None, recorders, labelled=labelled)
        watch = partial(_SecondWatch, topic.name, stores[0], None, recorders[:1], False)
        feed.twin = lambda folder: Feed(f'the topic "{topic.name}"', watch, state=folder)
        yield stack.enter_context(closing(feed))


def stored_feed(
    topic: str,
    readings: MessageStore,
    labels: MessageStore | None,
    by: Sequence[Recorder] = (),
    *,
    labelled: bool = True,
) -> Feed:
    readings.context_of = context_of
    if (old := readings.folder / "headers.json").exists():
        readings.keep_context(_old_headers(readings, topic))
        old.unlink()
    watch = partial(StoreWatch, topic, readings, labels, by, labelled)
    return Feed(f'the topic "{topic}"', watch, least=FIRST_SAMPLES, state=readings.folder)


@contextmanager
def listening_feed(topic: Topic, state: Path) -> Iterator[Feed]:
    """CSV lines are named by the header that the device with this `state` folder last saw, until another comes."""
    listener = Listener(topic, context_of, _contexts_in(state, topic))
    with closing(listener.link):
        yield Feed(str(topic), partial(_ListeningWatch, listener))


def inherit_contexts(topic: Topic, source: Path, state: Path) -> None:
    """Give a new store in `state` the headers that the device with the `source` folder last saw."""
    if not (folder := _folder(state, topic)).exists() and (known := _contexts_in(source, topic)):
        folder.mkdir(parents=True)
        newest = {found[0]: message._replace(number=0) for message in known if (found := context_of(message))}
        MessageStore(folder, context_of).keep_context(newest.values())


def _contexts_in(state: Path, topic: Topic) -> list[Message]:
    store = MessageStore(_folder(state, topic))
    stored = chain(_old_headers(store, topic.name), store.context(), chain.from_iterable(store.read(Position())))
    return newest_contexts(stored, context_of)


class _SecondWatch(StoreWatch):
    def saved(self, bookmark: Bookmark) -> None:
        """The first one says what may leave the store."""


class _ListeningWatch(Watch):
    def __init__(self, listener: Listener, settings: ReaderSettings) -> None:
        listener.begin()
        self._stream = Stream(listener, settings, labelled=False, live=True)
        self._listener, self._started = listener, time.monotonic()

    def read_all(self, before: Bookmark | None, held: Samples | None, *, at_rest: bool) -> Iterator[Samples]:
        with noting() as notes:
            samples = self._stream.read_all()
        yield replace(samples, notes=tuple(notes))

    def added(self, held: Samples | None) -> Iterator[Samples]:
        return self._stream.added()

    def wait(self) -> bool:
        return self._listener.wait()

    def notes(self) -> list[Note]:
        listener = self._listener
        if listener.link.problem and time.monotonic() > self._started + _CONNECTING_SECONDS:
            return [Note(listener.link.problem, Code.SOURCE_FAILING)]
        return listener.gaps.notes(listener.filter) + self._stream.notes()

    def why_none(self) -> str:
        return why_none(self.notes()) or self._stream.cutter.why_none


class _HeaderFile(Struct):
    headers: dict[int, list[str]]  # by the number of the message that held each


def _old_headers(store: MessageStore, topic: str) -> Iterator[Message]:
    """Those that have left a store of format 1 or 2, which kept their names in a file of its own."""
    try:
        headers = json.decode((store.folder / "headers.json").read_bytes(), type=_HeaderFile).headers
    except (OSError, DecodeError):
        return
    rows = [message.data for message in next(store.read(Position()), [])]
    for number, names in sorted(headers.items()):
        if number < store.first_number:
            fits = {mark: sum(row.count(mark.encode()) == len(names) - 1 for row in rows) for mark in ",;\t|"}
            csv.writer(line := io.StringIO(), delimiter=max(fits, key=fits.__getitem__)).writerow(names)
            yield Message(topic, number, 0.0, line.getvalue().encode())


def _store(state: Path, topic: Topic, keep: int) -> MessageStore:
    """Until the job says how much to keep, it keeps no less than it held."""
    store = MessageStore(_folder(state, topic), context_of)
    store.keep, store.most_bytes = max(keep, store.count()), max(ReaderSettings.max_megabytes * 1_000_000, store.size())
    return store


def _folder(state: Path, topic: Topic) -> Path:
    return state / "topics" / f"{quote(topic.name, safe='')[:100]}-{digest_of(topic.name.encode()).hex()[:8]}"
