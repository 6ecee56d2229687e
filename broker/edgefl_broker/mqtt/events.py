"""What a link tells its owner, and the bounded queue in which that waits."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from edgefl_broker.errors import EdgeflError

OVERHEAD = 256  # what a waiting message costs besides its payload, so that empty ones count too


@dataclass(frozen=True, slots=True)
class Connected:
    """Logged in and subscribed, for the first time or again. Messages may have been lost before it."""


@dataclass(frozen=True, slots=True)
class Disconnected:
    """The connection is gone and `Link.problem` says why. The link is already trying again."""


@dataclass(frozen=True, slots=True)
class LoggedIn:
    """Of a persistent link. If its session was `resumed`, what the broker has held for it comes next."""

    resumed: bool


@dataclass(frozen=True, slots=True)
class Received:
    topic: str
    payload: bytes
    packet: int = field(default=0, compare=False)  # its packet identifier; 0 at QoS 0
    again: bool = field(default=False, compare=False)  # the broker may have sent it before
    retained: bool = False  # the broker kept it from before the subscription. Only a reliable link gives these


@dataclass(frozen=True, slots=True)
class Skipped:
    """Messages that reached a reliable link and are lost."""

    why: Literal["too large", "too fast"]
    count: int = 1


@dataclass(frozen=True, slots=True)
class Delivered:
    """The broker has taken that message. One that speaks only MQTT 3.1.1 may say so of a message that it forbids."""

    token: Hashable


@dataclass(frozen=True, slots=True)
class Refused:
    token: Hashable
    reason: str


Event = Connected | Disconnected | LoggedIn | Received | Skipped | Delivered | Refused


class Inbox:
    """One thread fills it while another empties it."""

    def __init__(self, most_bytes: int) -> None:
        self._news = threading.Condition()
        self._events: list[Event] = []
        self._bytes, self._most_bytes = 0, most_bytes
        self._woken = False
        self._failure: EdgeflError | None = None
        self._untaken, self._taken = list[int](), list[int]()  # packets that await an acknowledgement

    def has_room(self, message: Received) -> bool:
        return self._bytes + _size(message) <= self._most_bytes

    def add(self, event: Event | None, packet: int = 0) -> None:
        """The `packet` is due to be acknowledged once the event has been taken."""
        with self._news:
            events = self._events
            last = events[-1] if events else None
            if packet:
                self._untaken.append(packet)
            if isinstance(event, Received):
                self._bytes += _size(event)
                events.append(event)
            elif isinstance(event, Skipped) and isinstance(last, Skipped) and event.why == last.why:
                events[-1] = Skipped(event.why, last.count + event.count)
            elif [*events[-2:], event] in _FLAPS:
                events.pop()  # a link that flaps while nobody polls must not fill the inbox
            elif event:
                events.append(event)
            self._news.notify_all()

    def take(self, timeout: float | None) -> list[Event]:
        with self._news:
            self._news.wait_for(lambda: self._events or self._untaken or self._woken or self._failure, timeout)
            if self._failure and not self._events:
                raise self._failure
            events, self._events, self._bytes, self._woken = self._events, [], 0, False
            self._taken += self._untaken
            self._untaken.clear()
            return events

    def taken_packets(self) -> list[int]:
        """Each is given once."""
        with self._news:
            packets, self._taken = self._taken, []
            return packets

    def forget_packets(self) -> None:
        """Their connection has ended."""
        with self._news:
            self._untaken, self._taken = [], []

    def wake(self) -> None:
        with self._news:
            self._woken = True
            self._news.notify_all()

    def fail(self, error: EdgeflError) -> None:
        with self._news:
            self._failure = error
            self._news.notify_all()


_FLAPS = [[Connected(), Disconnected(), Connected()], [Disconnected(), Connected(), Disconnected()]]


def _size(message: Received) -> int:
    return len(message.topic) + len(message.payload) + OVERHEAD
