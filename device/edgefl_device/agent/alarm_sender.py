"""Tells the coordinator of a device's alarms, and takes the operator's labels."""

import time

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.alarms import VERDICTS
from edgefl_broker.protocol.messages import Alarm, Label
from edgefl_device.storage.alarms import AlarmBook

_AT_ONCE, _LOOK_SECONDS, _REPEAT_SECONDS = 5, 0.25, 2.0


class AlarmSender:
    def __init__(self, book: AlarmBook) -> None:
        self._book, self._due, self._broken = book, 0.0, False

    def due(self, now: float) -> list[Alarm]:
        if now < self._due:
            return []
        try:
            untold = self._book.untold(_AT_ONCE)
        except EdgeflError as error:
            untold = self._complain(error)
        self._due = now + (_REPEAT_SECONDS if untold else _LOOK_SECONDS)
        return [Alarm(version, time.time(), record) for version, record in untold]

    def receive(self, label: Label, now: float) -> None:
        self._due = min(self._due, now + _LOOK_SECONDS)
        try:
            self._book.told(label.alarm.hex(), label.version)
            if label.verdict < len(VERDICTS) and (verdict := VERDICTS[label.verdict]):
                self._book.label(label.alarm.hex(), verdict)
        except EdgeflError as error:
            self._complain(error)

    def _complain(self, error: EdgeflError) -> list[tuple[int, bytes]]:
        if not self._broken:
            log.warning("%s", error)
        self._broken = True
        return []
