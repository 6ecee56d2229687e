"""Runs Flower as a peer, from pinned versions in an environment of its own, without torch or telemetry."""

import hashlib
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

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
    """The interpreter of Flower's environment, which is installed on first use."""
    key = hashlib.sha256(_REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgefl", f"flower-{key}")
    python, installed = home / "bin/python", home / "installed"
    if not installed.exists():
        print(f"Installing Flower in {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", _REQUIREMENTS], stdout=sys.stderr, check=True)
        installed.touch()
    return python
