"""Where predictions go: the terminal, a table, or a topic."""

import csv
import json
import math
import time
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import TextIO

from typing_extensions import Self

from edgefl.commands.predict.results import Row
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import is_number
from edgefl_device.data.sources.topics import Topic

_HELD = 10_000  # results, while the broker is away
_BACKLOG = 1 << 20
_PATIENCE = 15.0


class Printer:
    """A line for each sample. A table also has each row's file if it is of a folder, and a detector's causes."""

    def __init__(self, out: TextIO, *, table: bool, files: bool) -> None:
        self._out, self._table, self._files = out, table, files
        self._writer: csv.DictWriter[str] | None = None

    def send(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if self._table:
                self._writer = self._writer or self._begin(causes=row.cause is not None)
                self._writer.writerow(_cells(row))
            else:
                self._out.write(row.words + "\n")
        self._out.flush()

    def _begin(self, *, causes: bool) -> "csv.DictWriter[str]":
        names = ["row", "time", "prediction", "score"] + ["file"] * self._files + ["cause"] * causes
        writer = csv.DictWriter(self._out, names, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        return writer


class TopicOutput:
    """Each result as JSON. None of the sample's values is in it."""

    def __init__(self, topic: Topic, *, live: bool) -> None:
        self._topic, self._live = topic, live
        self._link = topic.link(listening=False)
        self._waiting: deque[bytes] = deque(maxlen=_HELD)
        self._warned = False

    def __enter__(self) -> Self:
        try:
            self._await_room(patient=self._live)
        except BaseException:
            self._link.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def send(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._waiting.append(self._message(row))
            if not self._live:
                self._await_room(patient=False)
            self._drain()
        self._drain()

    def _drain(self) -> None:
        self._link.poll(0)
        if self._link.problem and self._waiting and not self._warned:
            log.warning("%s. The newest %d results are held until it is back.", self._link.problem, _HELD)
        self._warned = bool(self._link.problem and self._waiting)
        while self._waiting and not self._link.problem and self._link.backlog < _BACKLOG:
            self._link.publish(self._topic.name, self._waiting.popleft())

    def _await_room(self, *, patient: bool) -> None:
        """If `patient`, a broker that is away is no error, since results can wait for it."""
        deadline = time.monotonic() + (2.0 if patient else _PATIENCE)
        while self._link.problem or self._link.backlog >= _BACKLOG:
            if time.monotonic() > deadline:
                if patient:
                    return
                raise EdgeflError(f"Cannot publish to {self._topic}. {self._link.problem or 'It takes no messages'}.")
            self._link.poll(0.01)

    def _message(self, row: Row) -> bytes:
        when: str | float | None = row.time or None
        if row.time.isascii() and row.time.replace(".", "", 1).isdecimal():
            when = int(row.time) if row.time.isdecimal() else float(row.time)
        elif self._live and not row.time:
            when = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        numbers = [] if isinstance(row.prediction, str) else list(map(_finite, row.prediction))
        prediction = numbers[0] if len(numbers) == 1 else numbers or row.prediction
        return json.dumps(
            {"time": when, "prediction": prediction, "score": _finite(row.score), "row": row.row}
        ).encode()


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _cells(row: Row) -> dict[str, object]:
    texts = {"time": row.time, "file": row.file, "cause": next(iter(row.cause or ()), "")}
    prediction = _inert(row.prediction) if isinstance(row.prediction, str) else row.words
    return {"row": row.row, "prediction": prediction, "score": row.score} | {
        key: _inert(text) for key, text in texts.items()
    }


def _inert(text: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@")) and not is_number(text) else text
