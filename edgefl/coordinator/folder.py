"""The run folder: one coordinator at a time, for one job, with each round recorded once."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from edgefl.coordinator.checkpoint import Checkpoint, read_checkpoint
from edgefl.coordinator.plan import Plan
from edgefl.runs.records import Record, read_record
from edgefl_broker.errors import EdgeflError
from edgefl_device.files import write_atomically

FORMAT = 1
_LOGS = ("metrics.jsonl", "devices.jsonl")
_MAY_CHANGE = {"rounds", "strategy.head_rounds"} | {
    f"fleet.{key}"
    for key in (
        "min_devices",
        "min_updates",
        "round_timeout",
        "heartbeat",
        "evaluate_every",
        "max_devices",
        "max_samples",
    )
}


class RunFolder:
    def __init__(self, path: Path, plan: Plan, facts: dict[str, Any]) -> None:
        self.path = path
        self._strategy = plan.strategy
        self._checkpoint_path = path / "checkpoint.bin"
        earlier, identity = read_record(path / "job.json"), _identity(plan) | facts
        self.checkpoint: Checkpoint | None = None
        if self._checkpoint_path.exists():
            _refuse_changes(path, earlier.get("identity", identity), identity)
            self.checkpoint = read_checkpoint(self._checkpoint_path, plan.strategy)
        self.run: int = earlier.get("run") or secrets.randbits(53)
        self.write("job.json", {"run": self.run, "identity": identity, "job": plan.job.model_dump(mode="json")})
        for name in _LOGS:
            with (path / name).open("ab") as log:
                log.truncate(min(log.tell(), self.checkpoint.log_sizes[name] if self.checkpoint else 0))

    def write(self, name: str, record: Record, *, durable: bool = True) -> None:
        text = json.dumps({"format": FORMAT} | record, allow_nan=False)
        write_atomically(self.path / name, text.encode() + b"\n", durable=durable)

    def append(self, name: str, records: Iterable[Record]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as log:
            log.writelines(json.dumps(record, allow_nan=False) + "\n" for record in records)
            log.flush()
            os.fsync(log.fileno())

    def log_sizes(self) -> dict[str, int]:
        return {name: (self.path / name).stat().st_size for name in _LOGS}

    def save(self, checkpoint: Checkpoint) -> None:
        """The moment at which a round counts."""
        write_atomically(self._checkpoint_path, checkpoint.to_bytes(self._strategy))
        self.checkpoint = checkpoint


@contextmanager
def open_run(path: str | os.PathLike[str], plan: Plan, **facts: Any) -> Iterator[RunFolder]:
    """Take the folder for this job. `facts` are what else must not change when the run is resumed."""
    path = Path(path).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path / ".lock", blocking=False):
            yield RunFolder(path, plan, facts)
    except filelock.Timeout as error:
        raise EdgeflError(f"Another coordinator is running in {path}. Stop it, or choose another --out.") from error
    except OSError as error:
        raise EdgeflError(
            f"{error.filename or path}: {error.strerror or error}. Any earlier checkpoint is whole; mend this, "
            "and the same command resumes."
        ) from error


def _identity(plan: Plan) -> dict[str, Any]:
    """The keys that decide the result. Files go by their name, and code by its content, so a job can be moved."""

    def flattened(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if isinstance(value, dict):
                yield from flattened(value, f"{prefix}{key}.")
            else:
                yield prefix + key, _portable(value) if isinstance(value, str) else value

    keys = flattened(plan.job.model_dump(mode="json", exclude_defaults=True), "")
    return {key: value for key, value in keys if key not in _MAY_CHANGE}


def _portable(value: str) -> str:
    file, _, name = value.rpartition(":")
    if file.endswith(".py") and Path(file).is_file():
        return f"{Path(file).name}:{name} (content {hashlib.sha256(Path(file).read_bytes()).hexdigest()[:8]})"
    return Path(value).name if Path(value).is_absolute() else value


def _refuse_changes(path: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"{key} was {earlier.get(key, 'the default')} and is now {now.get(key, 'the default')}"
        for key in sorted(earlier.keys() | now.keys())
        if earlier.get(key) != now.get(key)
    ]
    if changes:
        raise EdgeflError(
            f"{path} holds a run of another job: {'; '.join(changes)}. "
            "Undo that to resume it, or choose another --out. Raising rounds is allowed."
        )
