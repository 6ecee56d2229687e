"""A topic on the device's own broker, written as mqtt://HOST/TOPIC."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import unquote

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Connected, Event, Link, Received
from edgefl_device.data.sources.base import Message, Source

_POLL, _BATCH_SECONDS = 0.1, 0.008  # each batch has a fixed cost, so a fast topic's messages are gathered
_URL = re.compile(r"(?P<broker>(mqtts?|wss?)://[^/]*)/?(?P<name>.*)", re.DOTALL)


def is_topic(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


@dataclass(frozen=True)
class Topic:
    access: Access
    name: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """The login comes from variables of its own, so that the fleet's never reaches another broker."""
        if not (found := _URL.match(url)):
            raise EdgeflError("A topic is written mqtt://HOST/TOPIC, or with mqtts://, ws:// or wss://.")
        if "@" in found["broker"]:
            raise EdgeflError("Take the login out of the URL. Set EDGEFL_DATA_USERNAME and EDGEFL_DATA_PASSWORD.")
        user, password, ca = (os.environ.get(f"EDGEFL_DATA_{name}") or None for name in ("USERNAME", "PASSWORD", "CA"))
        if password and not user:
            raise EdgeflError("EDGEFL_DATA_PASSWORD is set without a user name. Set EDGEFL_DATA_USERNAME too.")
        access, name = Access(found["broker"], user, password, Path(ca) if ca else None), unquote(found["name"])
        if not name or not name.isprintable():
            raise EdgeflError(f"{access.address} names no topic. Add one, as in {access.address}/pump/readings.")
        if "+" in name or "#" in name:
            raise EdgeflError(f'The topic "{name}" has a wildcard, which would mix several sources. Name one topic.')
        return cls(access, name)

    def __str__(self) -> str:
        return f"{self.access.address}/{self.name}"

    def link(self, *, listening: bool) -> Link:
        return Link(self.access, f"edgefl-{secrets.token_hex(8)}", [self.name] if listening else [], keepalive=60)


class Listener(Source):
    """A topic from now on. Nothing is ever published on its link."""

    framed = True

    def __init__(self, topic: Topic) -> None:
        self.path, self.link = Path(topic.name), topic.link(listening=True)
        self._events: list[Event] = []
        self._numbers, self._polled = count(1), 0.0

    def wait(self) -> bool:
        """For a moment at most. Returns whether anything has come."""
        time.sleep(max(0.0, self._polled + _BATCH_SECONDS - time.monotonic()))
        self._events += self.link.poll(_POLL)
        self._polled = time.monotonic()
        return bool(self._events)

    def poll(self) -> Iterator[Message]:
        events, self._events, now = self._events + self.link.poll(0), [], time.time()
        for event in events:
            if isinstance(event, Connected):
                yield Message("", next(self._numbers), now, b"")
            elif isinstance(event, Received) and event.payload:
                yield Message(event.topic, next(self._numbers), now, event.payload)
