"""What carries tasks to devices: MQTT, or a simulation."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from edgefl_broker.protocol.messages import Hello
from edgefl_broker.protocol.orders import Order, Traffic


@dataclass(frozen=True)
class Glance:
    awaiting: list[str] = field(default_factory=list)
    last_seen: dict[str, float] = field(default_factory=dict)  # Unix time
    refused: dict[str, str] = field(default_factory=dict)
    problem: str = ""  # why devices may be unable to reach us


class Carrier(Protocol):
    live: bool
    session: int
    memory: dict[str, Any]  # what a checkpoint must keep for it

    def present(self) -> dict[str, Hello]:
        """The devices that can take a task now."""

    def exchange(self, orders: Iterable[Order], count: int, seconds: float) -> Iterator[tuple[str, bytes | str]]:
        """Each device's reply as it arrives, or the reason it was cut off. The silent are left out."""

    def refuse(self, device: str, reason: str) -> None: ...

    def take_traffic(self) -> Traffic:
        """The bytes moved since the last call."""

    def uncounted(self) -> AbstractContextManager[None]:
        """Leave out of the traffic what only a simulation asks."""
        return nullcontext()

    def glance(self) -> Glance:
        """For the status file. Safe from any thread."""


def new_session() -> int:
    return 1 + secrets.randbelow(2**32 - 1)
