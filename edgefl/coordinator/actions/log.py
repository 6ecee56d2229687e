"""actions.jsonl: commands add to it at any time, and the coordinator follows it."""

from pathlib import Path

from filelock import FileLock
from msgspec import DecodeError, json

from edgefl.coordinator.actions.base import Directives
from edgefl.coordinator.actions.rollback import Release, RollBack
from edgefl_broker import log
from edgefl_device.support.files import write_atomically

AnyAction = RollBack | Release


class ActionLog:
    def __init__(self, run: Path) -> None:
        self._path = run / "actions.jsonl"
        self._first = run / "rollback.json"  # the one action of a run folder that has no log yet
        self._read, self._state = b"", Directives()

    def add(self, action: AnyAction) -> None:
        with FileLock(self._path.with_name(".actions.lock")):
            write_atomically(self._path, b"\n".join([*self._lines().splitlines(), json.encode(action), b""]))
            self._first.unlink(missing_ok=True)

    def directives(self) -> Directives:
        if (lines := self._lines()) != self._read:
            self._read, self._state = lines, Directives()
            for number, line in enumerate(lines.splitlines(), 1):
                try:
                    self._state = json.decode(line, type=AnyAction).apply(self._state)
                except DecodeError as error:
                    log.warning("%s, line %d is damaged or from a later edgefl: %s", self._path, number, error)
        return self._state

    def _lines(self) -> bytes:
        try:
            first = b'{"action": "rollback", ' + b"".join(self._first.read_bytes().splitlines())[1:]
        except FileNotFoundError:
            first = b""
        return self._path.read_bytes() if self._path.exists() else first
