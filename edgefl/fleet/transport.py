"""What carries tasks to devices: MQTT, or a simulation."""

import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from edgefl_broker.protocol.messages import Alarm, Hello, Label
from edgefl_broker.protocol.orders import Order, Traffic

T = TypeVar("T")
Arrival = tuple[int, bytes | str | None]  # a task's id, and its reply, the reason it was cut off, or None for silence


@dataclass(frozen=True)
class Glance:
    awaiting: list[str] = field(default_factory=list)
    last_seen: dict[str, float] = field(default_factory=dict)  # Unix time
    refused: dict[str, str] = field(default_factory=dict)
    problem: str = ""  # why devices may be unable to reach us
    absent: dict[str, str] = field(default_factory=dict)  # why each cannot take a task
    unready: dict[str, str] = field(default_factory=dict)  # why each is here but not ready for one
    remarks: dict[str, str] = field(default_factory=dict)  # an id that is used twice, or data that cannot come


class AlarmSink(Protocol):
    def take(self, alarms: Sequence[tuple[str, Alarm]]) -> list[tuple[str, Label]]:
        """Store these. Returns what to tell the devices: that they are stored, and the operator's labels."""

    def labels_taken(self, device: str) -> int:
        """It changes when that device has taken a label."""

    def counts(self) -> dict[str, int]: ...


class Transport(Protocol):
    session: int
    memory: dict[str, Any]  # what a checkpoint must keep for it
    skips_masks: bool = False  # its devices only rehearse a masked sum
    alarms: AlarmSink | None = None

    def present(self) -> dict[str, Hello]:
        """The devices that can take a task now."""

    def submit(self, orders: Sequence[Order], seconds: float) -> None:
        """Open these tasks. A device has one at a time, so any earlier one of its own ends in silence."""

    def take(self, tasks: Collection[int]) -> Iterator[Arrival]:
        """Each of those tasks as it ends. Those that are not taken stay open."""

    def cancel(self, tasks: Collection[int]) -> None: ...

    def pause(self, seconds: float) -> bool:
        """Wait, at most that long, for devices to come or recover. False at once, if waiting can change nothing."""

    def now(self) -> float:
        return time.monotonic()

    def wait_until(self, moment: float) -> None:
        """Between rounds. It may return early, so that the coordinator can see to other things."""
        time.sleep(min(max(moment - self.now(), 0), 0.5))

    def timing(self) -> dict[str, float]:
        """What it adds to a round's record."""
        return {}

    def refuse(self, device: str, reason: str) -> None: ...

    def leave_out(self, device: str, reason: str) -> None:
        """Refuse a device for its data. A simulation goes on without it too, where any other refusal is an error."""
        self.refuse(device, reason)

    def take_traffic(self) -> Traffic:
        """The bytes moved since the last call."""

    def count_exchanges(self, devices: Collection[str], sizes: Sequence[tuple[int, int]]) -> None:
        """The steps of masking that were skipped: for each, the bytes of its blob and of its answer."""
        return

    def unshared(self, ask: Callable[[], T]) -> T | None:
        """Ask what the job keeps on its devices. Only a simulation may, and it counts no bytes for that."""
        return None

    def glance(self) -> Glance:
        """For the status file. Safe from any thread."""


def new_session() -> int:
    return 1 + secrets.randbelow(2**32 - 1)
