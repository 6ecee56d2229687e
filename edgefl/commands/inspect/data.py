"""Data that can be read again and again under other settings: files, or the messages that a topic brought."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from edgefl.support.interrupts import until_interrupted
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Note
from edgefl_device.data import ReaderSettings, Samples, folders
from edgefl_device.data.faults import ManyAbsentError, overhearing
from edgefl_device.data.formats.base import Row, Text
from edgefl_device.data.formats.head import HEAD_LINES
from edgefl_device.data.logs import Log
from edgefl_device.data.reader import Reading
from edgefl_device.data.sources.base import Message, Source
from edgefl_device.data.sources.files import FileSource
from edgefl_device.data.sources.topics import Listener, Topic, is_topic
from edgefl_device.data.stream import Stream
from edgefl_device.data.tables.table import Table

_ENOUGH_MESSAGES = 2 * HEAD_LINES
_CONNECTING_SECONDS = 3.0


@dataclass
class Read:
    """One reading, as far as it got."""

    samples: Samples | None = None
    logs: list[Log] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    error: str = ""
    lacks_readings: bool = False  # so that filling them in would give more rows

    def witness(self, log: Log, table: Table | None) -> None:
        self.logs.append(log)
        self.tables += [table] if table else []


class Data(Protocol):
    name: str
    path: Path | None  # None for a topic

    def files(self, settings: ReaderSettings) -> list[Path]: ...

    def cells(self, settings: ReaderSettings) -> Iterator[tuple[Text, Iterator[Row]]]:
        """Each table as text, before any column has a role."""

    def samples(self, settings: ReaderSettings, read: Read) -> Samples: ...

    def read(self, settings: ReaderSettings) -> Read:
        read = Read()
        with overhearing() as notes:
            try:
                read.samples = self.samples(settings, read)
            except EdgeflError as error:
                read.error, read.lacks_readings = str(error), isinstance(error, ManyAbsentError)
        read.lacks_readings |= any(table.drops.absent for table in read.tables)
        read.notes = list(dict.fromkeys(notes))
        return read


def open_data(data: str | os.PathLike[str], seconds: float) -> Data:
    if is_topic(data):
        return Messages(Topic.parse(str(data)), seconds)
    if not (path := Path(data)).exists():
        raise EdgeflError(f"{data} does not exist. Give a file, a folder, or a topic as mqtt://HOST/TOPIC.")
    return Files(path)


class Files(Data):
    def __init__(self, path: Path) -> None:
        self.name, self.path, self._root = str(path), path, path

    def files(self, settings: ReaderSettings) -> list[Path]:
        with overhearing():
            source = folders.chosen_part(self._root, "train")
            return folders.data_files(source, settings, labelled=False) if source.is_dir() else [source]

    def cells(self, settings: ReaderSettings) -> Iterator[tuple[Text, Iterator[Row]]]:
        for file in self.files(settings):
            if folders.format_of(file) in ("table", "unknown"):
                with suppress(EdgeflError):  # the reading itself reports it
                    yield Stream(FileSource(file, settings), settings, labelled=False).cells()

    def samples(self, settings: ReaderSettings, read: Read) -> Samples:
        reading = Reading(self._root, settings, witness=read.witness)
        return reading.explained(lambda: reading.source(folders.chosen_part(self._root, "train")))


class _Replay(Source):
    framed = True

    def __init__(self, topic: Topic, messages: list[Message]) -> None:
        self.path, self.filter, self._messages = Path(topic.name), topic.name, iter(messages)

    def poll(self) -> Iterator[Message]:
        return self._messages


class Messages(Data):
    """Those that come within `seconds`, or until there are enough or Ctrl-C is pressed."""

    def __init__(self, topic: Topic, seconds: float) -> None:
        self.name, self.path, self._topic, self._messages = str(topic), None, topic, list[Message]()
        log.info("Listening to %s for up to %g s. Ctrl-C goes on with what has come.", topic, seconds)
        listener, start = Listener(topic), time.monotonic()
        with closing(listener.link), until_interrupted():
            while (waited := time.monotonic() - start) < seconds and len(self._messages) < _ENOUGH_MESSAGES:
                listener.wait()
                self._messages += listener.poll()
                if not self._messages and waited > min(_CONNECTING_SECONDS, seconds / 2) and listener.link.problem:
                    raise EdgeflError(listener.link.problem)
        if not any(message.data for message in self._messages):
            raise EdgeflError(f"No message came on {topic}. Check its name, or listen for longer with --seconds.")

    def files(self, settings: ReaderSettings) -> list[Path]:
        return []

    def cells(self, settings: ReaderSettings) -> Iterator[tuple[Text, Iterator[Row]]]:
        with suppress(EdgeflError):
            yield Stream(_Replay(self._topic, self._messages), settings, labelled=False).cells()

    def samples(self, settings: ReaderSettings, read: Read) -> Samples:
        def witnessed(log: Log) -> Log:
            read.witness(log, stream.table)
            return log

        stream = Stream(_Replay(self._topic, self._messages), settings, labelled=True, live=True)
        return stream.read_all(witnessed)
