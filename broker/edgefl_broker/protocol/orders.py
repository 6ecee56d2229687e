"""What a coordinator hands to whatever carries its tasks, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace

from edgefl_broker.protocol.tasks import Task


@dataclass(frozen=True)
class Order:
    """One device's task. Its blobs are made only when wanted, since each device may have large ones of its own."""

    device: str
    task: Task
    blobs: Mapping[bytes, Callable[[], bytes]]  # by digest
    reply_limit: int


@dataclass
class Traffic:
    """MQTT payload bytes."""

    up: int = 0
    down: int = 0  # as devices receive them
    resent: int = 0
    heartbeat: int = 0
    sent: int = 0  # `down` and its repeats, as the coordinator publishes them: a broadcast counts once

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    def count_up(self, size: int, *, again: bool = False) -> None:
        self.resent += size * again
        self.up += size * (not again)

    def count_down(self, size: int, *, again: bool = False) -> None:
        """A message to one device."""
        self.resent += size * again
        self.down += size * (not again)
        self.sent += size

    def take(self) -> "Traffic":
        """The counts so far. This one starts again from zero."""
        taken = replace(self)
        self.up = self.down = self.resent = self.heartbeat = self.sent = 0
        return taken
