"""A topic on the device's own broker, written as mqtt://HOST/TOPIC."""

import re
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from paho.mqtt.client import topic_matches_sub
from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Access, resolve_access
from edgefl_broker.mqtt.link import Connected, Event, Link, Received, Skipped
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data.sources.base import Message, Source
from edgefl_device.data.sources.contexts import ContextOf, newest_contexts
from edgefl_device.data.sources.gaps import Gap, Gaps

_POLL, _BATCH_SECONDS = 0.1, 0.008  # each batch has a fixed cost, so a fast topic's messages are gathered
_URL = re.compile(r"(?P<broker>(mqtts?|wss?)://[^/]*)/?(?P<name>.*?)(\?(?P<options>\w+=.*))?\Z", re.DOTALL)
_OPTIONS = ("client_id", "credentials", "path")


def is_topic(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


@dataclass(frozen=True)
class Topic:
    access: Access
    name: str  # it may hold wildcards: +, #, and the levels {group} and {channel}
    client_id: str = ""

    @classmethod
    def parse(cls, url: str) -> Self:
        """The login comes from variables of its own, so that the fleet's never reaches another broker."""
        if not (found := _URL.match(url)):
            raise EdgeflError("A topic is written mqtt://HOST/TOPIC, or with mqtts://, ws:// or wss://.")
        if "@" in found["broker"]:
            raise EdgeflError("Take the login out of the URL. Set EDGEFL_DATA_USERNAME and EDGEFL_DATA_PASSWORD.")
        options = dict(parse_qsl((found["options"] or "").replace("+", "%2B")))
        if not options.keys() <= set(_OPTIONS):
            raise EdgeflError(f'After a topic\'s "?" may stand {", ".join(_OPTIONS)}. In its name, write "?" as %3F.')
        path = "/" + options["path"].lstrip("/") if "path" in options else ""
        credentials = Path(options["credentials"]).expanduser() if "credentials" in options else None
        access, name = resolve_access(found["broker"] + path, credentials, "EDGEFL_DATA_"), unquote(found["name"])
        if not name or not name.isprintable():
            raise EdgeflError(f"{access.address} names no topic. Add one, as in {access.address}/pump/readings.")
        topic = cls(access, name, options.get("client_id", ""))
        if re.search(r"[^/][+#]|\+[^/]|#.", topic.filter):
            raise EdgeflError(f'In the topic "{name}", "+" must stand for a whole level, and "#" for the last ones.')
        return topic

    def __str__(self) -> str:
        return f"{self.access.address}/{self.name}"

    @property
    def filter(self) -> str:
        """As MQTT writes it."""
        return "/".join("+" if level in ("{group}", "{channel}") else level for level in self.name.split("/"))

    @property
    def has_wildcard(self) -> bool:
        return "+" in self.filter or "#" in self.filter

    def covers(self, other: Self) -> bool:
        """Whether what is published to the other topic arrives on this one."""
        return str(self.access.address) == str(other.access.address) and topic_matches_sub(self.filter, other.name)

    def link(self, *, listening: bool, session: str = "") -> Link:
        """With a `session`, the broker holds messages until the next link of that session comes for them."""
        if self.has_wildcard and not listening:
            raise EdgeflError(f'Nothing can be published to "{self.name}", which has a wildcard. Name one topic.')
        # Every broker must take a client id of up to 23 letters and digits.
        own = digest_of(f"{session} {self.name}".encode())[:8].hex() if session else secrets.token_hex(8)
        topics = [self.filter] * listening
        client_id = self.client_id or f"edgefl{own}"
        return Link(self.access, client_id, topics, keepalive=60, reliable=True, persistent=bool(session))

    def message(self, event: Event, now: float) -> Message | None:
        """A retained one is of unknown age. It counts only under a wildcard, as a slow sensor's starting value."""
        if isinstance(event, Skipped):
            return Gap(event.why).mark(now, event.count)
        if not isinstance(event, Received) or not event.payload or (event.retained and not self.has_wildcard):
            return None
        if self.client_id and not topic_matches_sub(re.sub(r"^\$share/[^/]+/", "", self.filter), event.topic):
            return None  # the session of that id still holds a subscription from before
        return Message(event.topic, 0, now, event.payload, event.retained)


class Listener(Source):
    """A topic from now on. Nothing is ever published on its link."""

    framed = True

    def __init__(self, topic: Topic, context_of: ContextOf = lambda _: None, context: Iterable[Message] = ()) -> None:
        self.path, self.link = Path(topic.name), topic.link(listening=True)
        self.filter, self.gaps, self._topic = topic.name, Gaps(), topic
        self._events: list[Event] = []
        self._numbers, self._polled = count(1), 0.0
        self._context_of, self._first = context_of, list[Message]()
        self._context = [message._replace(number=next(self._numbers)) for message in context]

    def begin(self) -> None:
        """For a new reader, which first gets the headers and births that have gone by."""
        self._first = self._context

    def wait(self) -> bool:
        """For a moment at most. Returns whether anything has come."""
        time.sleep(max(0.0, self._polled + _BATCH_SECONDS - time.monotonic()))
        self._events += self.link.poll(_POLL)
        self._polled = time.monotonic()
        return bool(self._events)

    def poll(self) -> Iterator[Message]:
        events, self._events, now = self._events + self.link.poll(0), [], time.time()
        first, self._first = self._first, []
        yield from first
        for event in events:
            if isinstance(event, Connected):
                yield Message("", next(self._numbers), now, b"")
            elif message := self._topic.message(event, now):
                message = message._replace(number=next(self._numbers))
                if message.data and self._context_of(message):
                    self._context = newest_contexts([*self._context, message], self._context_of)
                yield self.gaps.count(message)
