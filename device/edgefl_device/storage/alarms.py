"""A device's alarms: what it tells the coordinator, the operator's labels, and the readings, which stay here."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from msgspec import json
from msgspec.structs import replace
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.alarms import AlarmRecord, Verdict

FORMAT = 1
_KEPT, _WITH_READINGS = 2000, 200  # alarms without a label


class Evidence(NamedTuple):
    examples: NDArray[np.float32]  # a spread of its samples, in order, without those that are partly outside it
    keys: NDArray[np.uint64]  # of all its stretches of rows, and of each window's place


class AlarmBook:
    """Safe from any thread. The file is made with the first alarm."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        self._db: sqlite3.Connection | None = None
        self.labels = 0  # taken by this process

    def write(self, record: AlarmRecord, evidence: Evidence | None = None, *, tell: bool = True) -> None:
        """It keeps its label. The examples of a labelled one are those that the operator meant, and stay too."""
        with self._opened() as db:
            earlier = self.find(record.id)
            label, data = earlier and earlier.label, evidence and safetensors.numpy.save(evidence._asdict())
            db.execute("INSERT OR IGNORE INTO alarms (id, version, told) VALUES (?, 0, 0)", [record.id])
            db.execute(
                "UPDATE alarms SET record = ?, version = version + ?, evidence = coalesce(?, evidence) WHERE id = ?",
                [json.encode(replace(record, label=label)), tell, None if label == "normal" else data, record.id],
            )
            if not earlier:
                old = "SELECT id FROM alarms WHERE label IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?"
                db.execute(
                    f"UPDATE alarms SET evidence = NULL WHERE evidence NOT NULL AND id IN ({old})", [_WITH_READINGS]
                )
                db.execute(f"DELETE FROM alarms WHERE id IN ({old})", [_KEPT])

    def find(self, name: str) -> AlarmRecord | None:
        rows = self._rows("SELECT record FROM alarms WHERE id = ?", name)
        return json.decode(rows[0][0], type=AlarmRecord) if rows else None

    def latest(self) -> tuple[AlarmRecord, Evidence] | None:
        rows = self._rows("SELECT record, evidence FROM alarms ORDER BY rowid DESC LIMIT 1")
        return (json.decode(rows[0][0], type=AlarmRecord), _evidence(rows[0][1])) if rows and rows[0][1] else None

    def untold(self, most: int) -> list[tuple[int, bytes]]:
        """Versions and records, the newest first."""
        return self._rows("SELECT version, record FROM alarms WHERE told < version ORDER BY rowid DESC LIMIT ?", most)

    def told(self, name: str, version: int) -> None:
        if self.find(name):
            with self._opened() as db:
                db.execute("UPDATE alarms SET told = max(told, min(version, ?)) WHERE id = ?", [version, name])

    def label(self, name: str, verdict: Verdict) -> None:
        with self._lock:
            if (record := self.find(name)) and record.label != verdict:
                with self._opened() as db:
                    changed = [verdict, json.encode(replace(record, label=verdict)), name]
                    db.execute("UPDATE alarms SET label = ?, record = ?, version = version + 1 WHERE id = ?", changed)
                self.labels += 1

    def labelled(self, verdict: Verdict) -> list[Evidence]:
        rows = self._rows("SELECT evidence FROM alarms WHERE label = ? AND evidence NOT NULL ORDER BY rowid", verdict)
        return [_evidence(data) for (data,) in rows]

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
            self._db = None

    def _rows(self, query: str, *values: Any) -> list[Any]:
        if not self._db and not self._path.exists():
            return []
        with self._opened() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if not self._db:
                    db = sqlite3.connect(self._path, check_same_thread=False)
                    if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                        raise EdgeflError(
                            f"{self._path} has format {found}, and this edgefl reads {FORMAT}. Upgrade it."
                        )
                    columns = "id TEXT PRIMARY KEY, version, told, label, record, evidence"
                    db.executescript(f"CREATE TABLE IF NOT EXISTS alarms ({columns}); PRAGMA user_version = {FORMAT}")
                    self._db = db
                with self._db:
                    yield self._db
        except sqlite3.Error as error:
            raise EdgeflError(f"The record of alarms {self._path} cannot be used: {error}.") from error


def _evidence(data: bytes) -> Evidence:
    return Evidence(**safetensors.numpy.load(data))
