"""status.json, kept fresh by a thread so that `edgefl status` is live while the coordinator computes."""

import contextlib
import math
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType

from typing_extensions import Self

from edgefl.coordinator.store.folder import RunFolder
from edgefl.fleet.fleet import Fleet
from edgefl.fleet.round import Receipt
from edgefl.fleet.transport import Transport
from edgefl.runs.records import Record
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Remark, Reply
from edgefl_device.data.targets import channel_names


def readings(receipt: Receipt) -> Record:
    """A device's own figures, as JSON holds them."""
    reply = receipt.reply or Reply(seconds=math.nan)
    known = reply.remarks & (Remark.THROTTLED | Remark.NOT_THROTTLED)
    return {
        "seconds": finite(reply.seconds) or None,  # 0 where it is withheld
        "memory": reply.memory_kib * 1024 or None,
        "temperature": finite(reply.temperature),
        "power": finite(reply.power),
        "throttled": Remark.THROTTLED in known if known else None,
        "rejected": receipt.rejected,
    }


def finite(number: float) -> float | None:
    return float(f"{number:.6g}") if math.isfinite(number) else None


class StatusWriter:
    def __init__(self, folder: RunFolder, transport: Transport, name: str) -> None:
        self.progress: Callable[[], Record] = lambda: {"round": 0, "rounds": 0}
        self.device_status: Callable[[], dict[str, Record]] = dict  # what the coordinator knows of each device
        self.latest: Record = {}
        self._folder, self._transport, self._name = folder, transport, name
        self._state, self._message = "running", ""
        self._devices: dict[str, Record] = {}
        self._device_status: dict[str, Record] = {}
        self._over, self._writing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep_fresh, name="edgefl status", daemon=True)

    def __enter__(self) -> Self:
        self.refresh()
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._over.set()
        self._thread.join()
        self._state = "finished" if error is None else "failed" if isinstance(error, Exception) else "stopped"
        self._message = str(error) if isinstance(error, Exception) else ""
        self.refresh()

    def waiting(self, message: str) -> None:
        self._state, self._message = "waiting" if message else "running", message

    def note(self, receipts: Iterable[Receipt]) -> None:
        news = {one.device: readings(one) for one in receipts if one.rejected or (one.contributes and one.reply)}
        self._devices = self._devices | news

    def _keep_fresh(self) -> None:
        while not self._over.wait(1 + len(self._devices) / 4000):
            self.refresh()

    def refresh(self) -> None:
        with self._writing:
            self._write()

    def _write(self) -> None:
        glance, noted = self._transport.glance(), self._devices
        with contextlib.suppress(EdgeflError):  # the link has failed, which the main thread reports
            self._device_status = self.device_status()
        known = self._device_status
        devices: dict[str, Record] = {
            device: {"last_seen": glance.last_seen.get(device)} | noted.get(device, {}) | known.get(device, {})
            for device in sorted(glance.last_seen.keys() | noted.keys() | known.keys())
        }
        for device, reason in glance.remarks.items():
            own = devices.setdefault(device, {})
            own["notes"] = [*own.get("notes", ()), reason]
        for state, reasons in (("absent", glance.absent), ("not ready", glance.unready), ("refused", glance.refused)):
            for device, reason in reasons.items():
                devices.setdefault(device, {}).update(state=state, reason=reason)
        for device, reason in glance.refused.items():
            devices[device]["rejected"] = reason
        record: Record = {"name": self._name, "state": self._state, "message": self._message, "pid": os.getpid()}
        record |= self.progress() | {"host": socket.gethostname(), "updated": time.time(), "awaiting": glance.awaiting}
        for device in record.get("retired", ()):
            devices[device] = {"state": "retired", "reason": ""}
        self.latest = record | {"devices": devices}
        with contextlib.suppress(OSError):  # a full disk is reported when it stops the run, and must not hide why
            self._folder.write("status.json", self.latest, durable=False)


def device_status(fleet: Fleet, census: Mapping[str, Record], attendance: Mapping[str, Record]) -> dict[str, Record]:
    """Who is away or backing off, and what else the operator should know. Safe from any thread."""
    known: defaultdict[str, Record] = defaultdict(dict, {device: dict(own) for device, own in attendance.items()})
    present, channels = fleet.present, channel_names(fleet.schema.columns, fleet.schema.shape[0])
    for device in fleet.members.copy().keys() - present.keys():
        known[device] |= {"state": "absent", "reason": "it is not online"}
    for device, failure in fleet.health.backing_off(fleet.round, present).items():
        if failure.count > 1:
            reason = f"until round {failure.backs_off_until + 1}, after {failure.count} failures: {failure.reason}"
            known[device] |= {"state": "resting", "reason": reason}
    for device, notes in fleet.tasks.notes.copy().items():
        known[device] |= {"notes": list(notes.values())} if notes else {}
    for device, said in census.items():
        if (drift := said.get("drift")) and len(drift) == len(channels):
            known[device] |= {"drift": max(drift), "drifting": channels[drift.index(max(drift))]}
    return {device: own for device, own in known.items() if own}
