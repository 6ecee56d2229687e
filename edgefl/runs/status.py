"""What a run's coordinator is doing, from its status.json. Needs only the base install."""

import os
import socket
import time
from pathlib import Path

from edgefl.runs.records import Record, read_record
from edgefl_broker.errors import EdgeflError

ACTIVE = ("waiting", "running")
_SILENCE, _SILENCE_OF_THE_DEAD = 15.0, 2.0  # seconds without an update, after which the coordinator is in doubt


def read_status(run: Path | str) -> Record:
    """The run's status.json, with `stale` true if an unfinished coordinator has stopped updating it."""
    status = read_record(Path(run, "status.json"))
    if not status:
        raise EdgeflError(f"{run} has no status.json. Name the --out folder of `edgefl serve` or `edgefl simulate`.")
    return status | {"stale": is_stale(status)}


def is_stale(status: Record) -> bool:
    silence = time.time() - status["updated"] if status.get("state") in ACTIVE else 0
    return silence > _SILENCE or (silence > _SILENCE_OF_THE_DEAD and has_died(status))


def has_died(status: Record) -> bool:
    """False where that cannot be told, as from another machine."""
    if os.name == "posix" and status.get("host") == socket.gethostname():
        try:
            os.kill(status["pid"], 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def published_in_words(published: Record) -> str:
    line = f"The devices' model is that of round {published['round']}."
    if published["pinned"]:
        return f"{line} It stays until `edgefl rollback --release`."
    why = published.get("why") or "validates worse"
    return f"{line} That of round {published['held_back']} {why}, and is held back." if published["held_back"] else line
