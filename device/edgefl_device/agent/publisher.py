"""Takes an outbox's messages to a topic, each at least once."""

import time
from collections import deque
from collections.abc import Callable

from edgefl_broker.mqtt.link import Connected, Delivered, Disconnected, Event, Link, Refused
from edgefl_device.storage.outbox import Entry, Outbox

# A broker that is killed loses what it has acknowledged and not yet passed on. So an alarm stays, to be sent again on
# the next connection, until the broker has been seen alive this much later.
_PROBATION_SECONDS = 30.0
_RETRY_SECONDS = 10.0  # after a refusal, which a change to the broker's rules may end


class Publisher:
    """Call `advance` often. It holds no thread of its own."""

    def __init__(self, link: Link, topic: str, outbox: Outbox, clock: Callable[[], float] = time.monotonic) -> None:
        self._link, self._topic, self._outbox, self._clock = link, topic, outbox, clock
        self.refusal = ""  # the broker's reason, until it takes a message again
        self._online, self._retry_at = False, 0.0
        self._sent = 0  # the number of the last message that this connection was given
        self._unanswered: dict[int, Entry] = {}
        self._taken: deque[int] = deque()  # alarms that this connection has acknowledged
        self._first_taken: dict[int, float] = {}

    @property
    def waiting(self) -> int:
        """How many messages the broker has yet to take."""
        return max(len(self._outbox) - len(self._taken), 0)

    @property
    def problem(self) -> str | None:
        refused = f'The broker refuses messages to "{self._topic}" ({self.refusal}). Check its access rules'
        return self._link.problem or (refused if self.refusal else None)

    def advance(self, patience: float) -> None:
        """Send until nothing waits, or the broker has taken nothing for that many seconds."""
        deadline, events = self._clock() + patience, self._link.poll(0)
        while True:
            if sum(map(self._heed, events)):
                deadline = self._clock() + patience
            self._send()
            if not self.waiting or self.refusal or (left := deadline - self._clock()) <= 0:
                return
            events = self._link.poll(left)

    def finish(self) -> None:
        """Before a clean exit: the next process is not to repeat what the broker has taken."""
        while self._taken:
            self._outbox.remove(self._taken.popleft())

    def _send(self) -> None:
        if self._retry_at and not self._unanswered and self._clock() >= self._retry_at:
            self._begin_anew()
        for entry in self._outbox.after(self._sent, self._link.room) if self._online and not self._retry_at else ():
            if not self._link.deliver(self._topic, entry.payload, entry.number):
                return
            self._unanswered[entry.number], self._sent = entry, entry.number

    def _heed(self, event: Event) -> bool:
        """Whether the broker has taken a message."""
        if isinstance(event, Connected | Disconnected):
            self._online = isinstance(event, Connected)
            self._begin_anew()
        if not isinstance(event, Delivered | Refused) or not isinstance(event.token, int):
            return False
        if (entry := self._unanswered.pop(event.token, None)) is None:
            return False
        now = self._clock()
        if isinstance(event, Refused):
            self.refusal, self._retry_at = event.reason, now + _RETRY_SECONDS
            return False
        self.refusal = self.refusal if self._retry_at else ""
        if entry.alarm:
            self._taken.append(entry.number)
            self._first_taken.setdefault(entry.number, now)
        else:
            self._outbox.remove(entry.number)
        while self._taken and self._first_taken[self._taken[0]] <= now - _PROBATION_SECONDS:
            del self._first_taken[self._taken[0]]
            self._outbox.remove(self._taken.popleft())
        return True

    def _begin_anew(self) -> None:
        self._sent, self._retry_at = 0, 0.0
        self._unanswered.clear()
        self._taken.clear()
