"""A thread that writes a topic's messages to a store, whatever the rest of the device is doing."""

import threading

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.sources.base import Message
from edgefl_device.data.sources.store import MessageStore
from edgefl_device.data.sources.topics import Listener, Topic

_PAUSE = 0.05  # between writes, so that a fast topic is stored in batches


class Recorder:
    def __init__(self, topic: Topic, store: MessageStore) -> None:
        self._topic, self._store = topic, store
        self._source = Listener(topic)
        self._fault: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgefl recorder", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why messages are not being stored."""
        return self._source.link.problem or self._fault

    def close(self) -> None:
        self._source.link.close()
        self._closing.set()
        self._thread.join()
        self._store.close()

    def _run(self) -> None:
        last = False
        while not last:
            last = self._closing.wait(_PAUSE)
            try:
                messages = list(self._source.poll())
            except EdgeflError as error:  # a refused login or certificate
                log.warning("%s", error)
                return
            if not all(message.data for message in messages):
                log.info("Listening to %s", self._topic)
            self._write(messages)

    def _write(self, messages: list[Message]) -> None:
        try:
            if messages:
                self._store.append(messages)
                self._fault = None
            self._store.sync()
        except OSError as error:
            fault = f"Messages of {self._topic} are lost: cannot write to {self._store.folder}: {error.strerror}"
            if fault != self._fault:
                log.warning("%s.", fault)
            self._fault = fault
