"""status.json, kept fresh by a thread so that `edgefl status` is live while the coordinator computes."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from types import TracebackType

from typing_extensions import Self

from edgefl.coordinator.folder import RunFolder
from edgefl.fleet.carrier import Carrier
from edgefl.fleet.round import Receipt
from edgefl.runs.records import Record
from edgefl_broker.protocol.replies import Remark, Reply


def readings(receipt: Receipt) -> Record:
    """A device's own figures, as JSON holds them."""
    reply = receipt.reply or Reply(seconds=math.nan)
    known = reply.remarks & (Remark.THROTTLED | Remark.NOT_THROTTLED)
    return {
        "seconds": finite(reply.seconds),
        "memory": reply.memory_kib * 1024 or None,
        "temperature": finite(reply.temperature),
        "power": finite(reply.power),
        "throttled": Remark.THROTTLED in known if known else None,
        "rejected": receipt.rejected,
    }


def finite(number: float) -> float | None:
    return float(f"{number:.6g}") if math.isfinite(number) else None


class StatusWriter:
    def __init__(self, folder: RunFolder, carrier: Carrier, name: str) -> None:
        self.progress: Callable[[], tuple[int, int]] = lambda: (0, 0)  # the round, and how many there will be
        self._folder, self._carrier, self._name = folder, carrier, name
        self._state, self._message = "running", ""
        self._devices: dict[str, Record] = {}
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_fresh, name="edgefl status", daemon=True)

    def __enter__(self) -> Self:
        self._write()
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._over.set()
        self._thread.join()
        self._state = "finished" if error is None else "failed" if isinstance(error, Exception) else "stopped"
        self._message = str(error) if isinstance(error, Exception) else ""
        self._write()

    def waiting(self, message: str) -> None:
        self._state, self._message = "waiting" if message else "running", message

    def note(self, receipts: Iterable[Receipt]) -> None:
        news = {one.device: readings(one) for one in receipts if one.rejected or (one.trained and one.reply)}
        self._devices = self._devices | news

    def _keep_fresh(self) -> None:
        while not self._over.wait(1 + len(self._devices) / 4000):
            self._write()

    def _write(self) -> None:
        glance, noted = self._carrier.glance(), self._devices
        devices = {
            device: {"last_seen": glance.last_seen.get(device)} | noted.get(device, {})
            for device in sorted(glance.last_seen.keys() | noted.keys())
        }
        for device, reason in glance.refused.items():
            devices[device]["rejected"] = reason
        record = {"name": self._name, "state": self._state, "message": self._message, "pid": os.getpid()}
        number, rounds = self.progress()
        progress = {"round": number, "rounds": rounds, "updated": time.time(), "awaiting": glance.awaiting}
        with contextlib.suppress(OSError):  # a full disk is reported when it stops the run, and must not hide why
            self._folder.write("status.json", record | progress | {"devices": devices}, durable=False)
