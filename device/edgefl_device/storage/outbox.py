"""Messages that wait on disk for a broker, in order."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edgefl_broker.errors import EdgeflError

FORMAT = 1
MOST_MESSAGES = 100_000


class Entry(NamedTuple):
    number: int
    payload: bytes
    alarm: bool


class Outbox:
    """One process holds it at a time. Without a `path` it is in memory.

    When it is full, the oldest messages that are no alarm go first, and `dropped` counts all that went.
    """

    def __init__(self, path: Path | None, most: int = MOST_MESSAGES) -> None:
        self.most, self.dropped, self._path = most, 0, path
        with self._explained():
            self._db = sqlite3.connect(path or ":memory:", timeout=0.2)
            self._db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
            self._db.execute("PRAGMA wal_autocheckpoint=64")  # pages, or the log of an empty outbox grows to 4 MB
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise EdgeflError(f"{path} has format {found}, and this edgefl reads {FORMAT}. Upgrade edgefl.")
            self._db.executescript(
                "CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, payload BLOB, alarm INTEGER);"
                f"PRAGMA user_version={FORMAT}"
            )
            self._count, self.newest = self._db.execute("SELECT count(*), max(number) FROM messages").fetchone()
        self._saved = self.newest = self.newest or 0  # up to this number
        self._removed_saved = False

    def __len__(self) -> int:
        return int(self._count)

    def add(self, payload: bytes, *, alarm: bool) -> None:
        """It outlasts the process once `save` has returned."""
        with self._explained():
            if self._count >= self.most:  # a hundredth at a time, since finding them takes a pass over all
                oldest = "SELECT number FROM messages ORDER BY alarm, number LIMIT ?"
                gone = self._db.execute(f"DELETE FROM messages WHERE number IN ({oldest})", [1 + self.most // 100])
                self._count, self.dropped = self._count - gone.rowcount, self.dropped + gone.rowcount
            self._db.execute("INSERT INTO messages VALUES (?, ?, ?)", (self.newest + 1, payload, alarm))
        self._count, self.newest = self._count + 1, self.newest + 1

    def after(self, number: int, count: int) -> list[Entry]:
        with self._explained():
            found = self._db.execute("SELECT * FROM messages WHERE number > ? ORDER BY number LIMIT ?", (number, count))
            return list(map(Entry._make, found))

    def remove(self, number: int) -> None:
        with self._explained():
            self._count -= self._db.execute("DELETE FROM messages WHERE number = ?", [number]).rowcount
        self._removed_saved |= number <= self._saved

    def save(self) -> None:
        """What came and went since the last call is never written, which spares a flash card."""
        if self._removed_saved or self.after(self._saved, 1):
            with self._explained():
                self._db.commit()
            self._saved, self._removed_saved = self.newest, False

    def close(self) -> None:
        try:
            self.save()
        finally:
            self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise EdgeflError(f"Another process already publishes these results: it holds {self._path}.") from error
            raise EdgeflError(f"The outbox {self._path} cannot be used: {error}.") from error
