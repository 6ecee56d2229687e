"""What a device has spent of its own privacy budget, over all jobs. It is an SQLite file, so processes can share it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_device.privacy.demands import RefusalError
from edgefl_device.privacy.renyi import epsilon_of
from edgefl_device.support.places import state_folder

FORMAT = 1


def default_path(device: str) -> Path:
    """Apart from the state folder, which may differ from job to job."""
    return state_folder() / f"{device}@ledger.sqlite"


class PrivacyLedger:
    def __init__(self, path: Path, epsilon: float, delta: float) -> None:
        self.path, self._epsilon, self._delta = path, epsilon, delta
        fresh = not path.exists()
        with self._transaction() as ledger:
            if fresh:
                ledger.execute("CREATE TABLE IF NOT EXISTS spent (rate, noise, steps, PRIMARY KEY (rate, noise))")
                ledger.execute(f"PRAGMA user_version = {FORMAT}")
            elif ledger.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise EdgeflError(f"The privacy ledger {path} is from a later edgefl. Update edgefl on this device.")

    def spent(self) -> float:
        with self._transaction() as ledger:
            return epsilon_of(ledger.execute("SELECT rate, noise, steps FROM spent"), self._delta)

    def require_room(self, rate: float, noise: float) -> None:
        with self._transaction() as ledger:
            self._check(ledger, rate, noise)

    def spend(self, rate: float, noise: float) -> None:
        """Record one step, on disk, before anything of it leaves."""
        with self._transaction() as ledger:
            self._check(ledger, rate, noise)
            ledger.execute("INSERT OR IGNORE INTO spent VALUES (?, ?, 0)", (rate, noise))
            ledger.execute("UPDATE spent SET steps = steps + 1 WHERE rate = ? AND noise = ?", (rate, noise))

    def _check(self, ledger: sqlite3.Connection, rate: float, noise: float) -> None:
        steps = ledger.execute("SELECT rate, noise, steps FROM spent").fetchall()
        if (after := epsilon_of([*steps, (rate, noise, 1)], self._delta)) > self._epsilon:
            raise RefusalError(f"another step would spend ε = {after:.3f}, over its --epsilon {self._epsilon:g}")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as ledger, ledger:
                ledger.execute("PRAGMA synchronous = EXTRA")
                ledger.execute("BEGIN IMMEDIATE")
                yield ledger
        except (sqlite3.Error, OSError) as error:
            raise EdgeflError(
                f"The privacy ledger {self.path} cannot be used: {error}. Restore it, or give --ledger a file that "
                "can be written. A new ledger forgets what was spent."
            ) from error
