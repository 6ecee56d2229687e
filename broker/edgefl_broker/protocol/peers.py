"""What a coordinator knows of each device: whether it can take a task, why not, and which boot holds its id."""

import math
from dataclasses import dataclass, field

from edgefl_broker.protocol.messages import Hello, Presence
from edgefl_broker.protocol.transfer import Pace
from edgefl_broker.protocol.wire import printable

_PROBATION = 1.0  # seconds in which the holder of an id must show that it lives, when another boot comes
_VERDICT_SECONDS = 3.0  # after that, a rival's hello asks the holder anew
_CONTEST_SHOWN = 900.0  # longer than a rival that stays waits between its tries
_CALLS_PER_SECOND, _CALLS_AT_ONCE = 25, 300  # of messages that want an answer; a pause lets many pile up
_IGNORED_SECONDS = 30.0


@dataclass
class Meter:
    """Tells a loop from a burst."""

    busy_until: float = 0.0
    ignored_until: float = 0.0

    def admits(self, now: float) -> bool:
        self.busy_until = max(self.busy_until, now) + 1 / _CALLS_PER_SECOND
        if self.busy_until - now > _CALLS_AT_ONCE / _CALLS_PER_SECOND:
            self.ignored_until = now + _IGNORED_SECONDS
        return now >= self.ignored_until


@dataclass
class Peer:
    hello: Hello
    pace: Pace
    last_seen: float
    meter: Meter = field(default_factory=Meter)
    absence: str = ""  # why it is not here
    refusal: str = ""
    knows_end: bool = False
    beacons: int = 0  # sent for its sake on this connection
    _earlier_boot: int | None = None  # the one that it took the id from
    _challenged: float | None = None
    _answered: bool = False
    _contested: float = -math.inf

    def unreadiness(self, session: int) -> str:
        """Why a device that is here cannot take a task, if it cannot."""
        if self.hello.session not in (0, session):
            return "it follows another coordinator under the same job name"
        if self.hello.session != session or Presence.READY not in self.hello.presence:
            return printable(self.hello.problem).rstrip(".") or "it has not loaded its data yet"
        return ""

    def is_contested(self, now: float) -> bool:
        return now < self._contested + _CONTEST_SHOWN

    def yields_to(self, boot: int, now: float) -> bool:
        """Whether another boot is this device restarted, as far as can be told yet. An earlier one that lives wins."""
        if boot == self._earlier_boot or self.absence or self.refusal:
            return True
        if self._challenged is None or (self._answered and now > self._challenged + _VERDICT_SECONDS):
            self._challenged, self._answered = now, False
        return not self._answered and now >= self._challenged + _PROBATION

    def succeed(self, earlier: "Peer", now: float) -> None:
        self.meter = earlier.meter
        if self.hello.boot == earlier._earlier_boot:  # back from a pause, and so both live
            self._challenged = now
        else:
            self._earlier_boot = earlier.hello.boot

    def defends(self, now: float) -> bool:
        """Note a hello of its own. True if that settles a challenge."""
        if self._challenged is None or self._answered:
            return False
        self._answered, self._contested = True, now
        return True

    @property
    def has_defended(self) -> bool:
        return self._answered
