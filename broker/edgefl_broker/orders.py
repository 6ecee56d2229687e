"""What a coordinator hands to whatever carries its tasks, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from edgefl_broker.tasks import Task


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
    down: int = 0
    resent: int = 0
    heartbeat: int = 0
