"""A job of a few keys, simulated in a scratch folder."""

import json
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import edgefl


@contextmanager
def simulated(keys: dict[str, Any], seed: int) -> Iterator[edgefl.Result]:
    with tempfile.TemporaryDirectory() as folder:
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in ({"seed": seed} | keys).items())
        (job := Path(folder, "job.toml")).write_text("".join(lines))
        yield edgefl.simulate(job, out=Path(folder, "run"), workers=1, report=False)


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)
