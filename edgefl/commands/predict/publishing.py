"""`predict --publish`: each result as JSON on a topic, by way of an outbox."""

import hashlib
import json
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from edgefl.commands.predict.folder_marks import FolderMarks
from edgefl.commands.predict.ids import Ids
from edgefl.commands.predict.results import Results, Row
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.agent.publisher import Publisher
from edgefl_device.data.sources.topics import Topic, is_topic
from edgefl_device.storage.outbox import Outbox
from edgefl_device.support.places import state_folder

_MOMENT, _STALL, _PATIENCE = 0.02, 2.0, 15.0  # seconds without an acknowledgement
_REPORT_SECONDS = 60.0
_AT_ONCE = 1000  # results
_MOST_CAUSES = 32


def outbox_folder(state: Path | None, run: Path, data: str, topic: Topic) -> Path:
    """One for each pair of data and topic. Where the account has no home, as under systemd, it lies in `run`."""
    source = Topic.parse(data) if is_topic(data) else Path(data).absolute()
    name = hashlib.sha256(json.dumps([str(source), str(topic)]).encode()).hexdigest()[:16]
    for home in [state] if state else [None, run if run.is_dir() else run.parent]:
        with suppress(OSError, RuntimeError):
            (folder := (home or state_folder().expanduser()) / "outbox" / name).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
            return folder
    raise EdgeflError(f"No outbox can be kept in {state or run}. Name a folder that may be written with --state.")


@contextmanager
def published(topic: Topic, folder: Path, *, live: bool, files: bool = False) -> Iterator["TopicOutput"]:
    """If `live`, results wait in the `folder` for the broker. Otherwise it is an error if they cannot be sent.

    `files` says that the data is a folder, whose feed keeps no place in it.
    """
    with ExitStack() as stack:
        outbox = stack.enter_context(closing(Outbox(folder / "outbox.sqlite" if live else None)))
        publisher = Publisher(stack.enter_context(topic.link(listening=False)), topic.name, outbox)
        marks = FolderMarks(folder / "marks.json") if live and files else None
        output = TopicOutput(publisher, outbox, Ids(folder / "ids.json", files=files), marks, live=live)
        stack.callback(output.finish)
        yield output


class TopicOutput:
    """None of a sample's values is in its message."""

    def __init__(
        self, publisher: Publisher, outbox: Outbox, ids: Ids, marks: FolderMarks | None, *, live: bool
    ) -> None:
        self._publisher, self._outbox, self._ids, self._live = publisher, outbox, ids, live
        self._marks = marks
        self._said, self._dropped, self._due = "", 0, time.monotonic() + _STALL

    def send(self, results: Results | tuple[()]) -> None:
        """On return each result is with the broker, or on disk."""
        results = self._marks.unpublished(results) if self._marks and results else results
        messages = self._messages(results) if results and len(results.samples) else iter(())
        while some := list(islice(messages, _AT_ONCE)):
            if len(self._outbox) + len(some) > self._outbox.most and not self._publisher.problem:
                self._publisher.advance(_STALL)
            for payload, alarm in some:
                self._outbox.add(payload, alarm=alarm)
            if not self._live:
                self._publisher.advance(_PATIENCE)
                if self._publisher.waiting:
                    raise EdgeflError(f"Cannot publish. {self._publisher.problem or 'The broker takes no messages'}.")
                self._publisher.finish()
        self._publisher.advance(_MOMENT * bool(results))
        self._outbox.save()
        if self._marks:
            self._marks.save()
        self._report()

    def send_alarm(self, payload: bytes) -> None:
        """It is on disk after the next `send`."""
        self._outbox.add(payload, alarm=True)

    def finish(self) -> None:
        self._publisher.advance(0 if self._publisher.problem else _STALL)
        self._publisher.finish()

    def _report(self) -> None:
        problem = self._publisher.problem if self._publisher.waiting else None
        if time.monotonic() < self._due or (problem or "", self._outbox.dropped) == (self._said, self._dropped):
            return
        if self._outbox.dropped > self._dropped:
            words = "The outbox is full, at %d results. It has dropped %d, the oldest first and alarms last."
            log.warning(words, self._outbox.most, self._outbox.dropped)
        if problem and problem != self._said:
            log.warning("%s. Results wait on disk.", problem)
        self._said, self._dropped, self._due = problem or "", self._outbox.dropped, time.monotonic() + _REPORT_SECONDS

    def _messages(self, results: Results) -> Iterator[tuple[bytes, bool]]:
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        arrival = now if self._live and not results.backlog else None
        rows = results.rows()
        for row, name, alarm in zip(rows, self._ids.of(results, rows), results.alarms().tolist(), strict=True):
            yield json.dumps({"id": name, "time": _time(row) if row.time else arrival} | _result(row)).encode(), alarm


def _time(row: Row) -> str | float:
    if row.time.isascii() and row.time.replace(".", "", 1).isdecimal():
        return int(row.time) if row.time.isdecimal() else float(row.time)
    return row.time


def _result(row: Row) -> dict[str, object]:
    numbers = [] if isinstance(row.prediction, str) else list(map(_finite, row.prediction))
    prediction = numbers[0] if len(numbers) == 1 else numbers or row.prediction
    shares = {name: round(share, 3) for name, share in islice((row.cause or {}).items(), _MOST_CAUSES)}
    return {"prediction": prediction, "score": _finite(row.score), "row": row.row} | (
        {"cause": shares} if shares else {}
    )


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
