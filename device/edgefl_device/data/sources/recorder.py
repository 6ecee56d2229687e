"""A thread that writes a topic's messages to a store, whatever the rest of the device is doing.

The broker holds each message of QoS 1 until it is acknowledged, which happens only once it is stored. One that was
stored but not acknowledged comes again, flagged and under the same packet identifier, and is then passed over.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.connection import UNACKNOWLEDGED
from edgefl_broker.mqtt.link import Connected, Event, LoggedIn, Received
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.gaps import QUEUE, Gap
from edgefl_device.data.sources.store import Entry, MessageStore
from edgefl_device.data.sources.topics import Topic
from edgefl_device.support.files import write_atomically

_POLL, _RETRY_SECONDS = 0.2, 1.0
_BACKLOG_SECONDS = 5.0  # in which a broker hands over what it has held
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Recorder:
    """`session` names this device at the broker, from one start to the next."""

    def __init__(self, topic: Topic, store: MessageStore, session: str) -> None:
        self._topic, self._store = topic, store
        stored = (entry for entry in store.newest(UNACKNOWLEDGED) if entry.message.data and not entry.message.retained)
        self._newest = deque(map(_key, stored), UNACKNOWLEDGED)
        self._backlog, self._backlog_until = 0, 0.0
        self._fault: str | None = None
        self._running = store.folder / "recording"  # holds the boot in which the recorder began, until it is closed
        self._waiting = [Entry(Gap.POWER_CUT.mark(time.time()))] * self._power_failed()
        self._closing = threading.Event()
        self._link = topic.link(listening=True, session=session)
        self._thread = threading.Thread(target=self._run, name="edgefl recorder", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why messages are not being stored."""
        return self._link.problem or self._fault

    def close(self) -> None:
        self._closing.set()
        self._link.wake()
        self._thread.join()
        self._link.close()
        with suppress(EdgeflError):
            self._take(0)
        self._write()
        self._store.close()
        with suppress(OSError):
            self._running.unlink()

    def _run(self) -> None:
        try:
            while not self._closing.is_set():
                if not self._waiting:
                    self._take(_POLL)
                if self._write():
                    self._link.acknowledge()
                else:
                    self._closing.wait(_RETRY_SECONDS)
        except EdgeflError as error:
            log.warning("%s", error)

    def _take(self, timeout: float) -> None:
        events, now = self._link.poll(timeout), time.time()
        for event in events:
            if isinstance(event, Connected):
                log.info("Listening to %s", self._topic)
            elif isinstance(event, LoggedIn):
                self._logged_in(event.resumed, now)
            elif message := self._topic.message(event, now):
                self._add(message, event)

    def _logged_in(self, resumed: bool, now: float) -> None:
        at_qos_0 = any(not packet for packet, _ in self._newest)
        if self._newest and (at_qos_0 or not resumed):
            self._waiting.append(Entry((Gap.QOS_0 if at_qos_0 else Gap.NO_SESSION).mark(now)))
        self._backlog, self._backlog_until = 0, time.monotonic() + _BACKLOG_SECONDS * resumed

    def _add(self, message: Message, event: Event) -> None:
        if not isinstance(event, Received):
            self._waiting.append(Entry(message))
            return
        entry = Entry(message, event.packet)
        if not (event.again and _key(entry) in self._newest):
            self._waiting.append(entry)
            self._newest += [] if message.retained else [_key(entry)]
        self._backlog += bool(event.packet)
        if self._backlog == QUEUE and time.monotonic() < self._backlog_until:  # a broker does not say what it drops
            self._waiting.append(Entry(Gap.QUEUE_FULL.mark(message.time)))
            self._backlog_until = 0.0

    def _write(self) -> bool:
        """What cannot be written waits, and meanwhile the broker holds what comes next."""
        try:
            self._store.store(self._waiting)
            self._store.sync()
        except OSError as error:
            fault = f"Messages of {self._topic} cannot be stored in {self._store.folder}: {error.strerror}"
            if fault != self._fault:
                log.warning("%s.", fault)
            self._fault = fault
            return False
        self._fault = None
        return True

    def _power_failed(self) -> bool:
        """Whether the machine went down under the last recorder, whose newest messages may then be lost."""
        with suppress(OSError):
            boot = _BOOT_ID.read_bytes()
            before = self._running.read_bytes() if self._running.exists() else boot
            self._store.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._running, boot)
            return before != boot
        return False


def _key(entry: Entry) -> tuple[int, int]:
    return entry.packet, hash((entry.message.origin, entry.message.data))
