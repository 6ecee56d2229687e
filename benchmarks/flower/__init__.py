"""Runs Flower as a peer, from pinned versions in an environment of its own, without torch or telemetry."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from benchmarks.environments import peer_python

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_SCRIPT = Path(__file__).with_name("aggregate.py")


@dataclass(frozen=True)
class Flower:
    folder: Path
    requests: IO[str]
    answers: IO[str]

    def aggregate(self, strategy: str, layers: int) -> float:
        """Aggregate the updates, each cut into `layers` arrays, and return the seconds that Flower took."""
        print(strategy, layers, file=self.requests, flush=True)
        return float(self.answers.readline())

    def result(self) -> NDArray[np.float32]:
        result: NDArray[np.float32] = np.load(self.folder / "result.npy")
        return result


@contextmanager
def flower_holding(updates: NDArray[np.float32]) -> Iterator[Flower]:
    command = [_python(), _SCRIPT]
    environment = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "updates.npy"), updates)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
            assert process.stdin and process.stdout
            yield Flower(Path(folder), process.stdin, process.stdout)


def _python() -> Path:
    return peer_python("Flower", _REQUIREMENTS)
