"""A thread that writes a topic's messages to a store, whatever the rest of the device is doing."""

import logging
import threading
import time
from collections.abc import Iterable

from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.link import Connected, Event, Received
from edgefl_device.live.store import MessageStore
from edgefl_device.live.topics import Topic

log = logging.getLogger("edgefl")

_PAUSE = 0.05  # between writes, so that a fast topic is stored in batches


def lines_of(events: Iterable[Event]) -> list[bytes]:
    """A line for each reading, and an empty one where some may have been missed."""
    lines = []
    for event in events:
        if isinstance(event, Connected):
            lines.append(b"")
        elif isinstance(event, Received):
            own = [line for line in event.payload.replace(b"\0", b"?").splitlines() if line.strip()]
            one_object = len(own) > 1 and own[0].lstrip().startswith(b"{") and not own[0].rstrip().endswith(b"}")
            lines += [b" ".join(own)] if one_object else own
    return lines


class Recorder:
    """Only listens: nothing is ever published on its link."""

    def __init__(self, topic: Topic, store: MessageStore) -> None:
        self._topic, self._store = topic, store
        self._link = topic.link(listening=True)
        self._fault: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgefl recorder", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why messages are not being stored."""
        return self._link.problem or self._fault

    def close(self) -> None:
        self._link.close()
        self._closing.set()
        self._thread.join()
        self._store.close()

    def _run(self) -> None:
        last = False
        while not last:
            last = self._closing.wait(_PAUSE)
            try:
                events = self._link.poll(0)
            except EdgeflError as error:  # a refused login or certificate
                log.warning("%s", error)
                return
            if any(isinstance(event, Connected) for event in events):
                log.info("Listening to %s", self._topic)
            self._write(lines_of(events))

    def _write(self, lines: list[bytes]) -> None:
        try:
            if lines:
                self._store.append(lines, time.time())
                self._fault = None
            self._store.sync()
        except OSError as error:
            fault = f"Messages of {self._topic} are lost: cannot write to {self._store.folder}: {error.strerror}"
            if fault != self._fault:
                log.warning("%s.", fault)
            self._fault = fault
