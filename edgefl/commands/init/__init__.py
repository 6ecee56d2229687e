"""`edgefl init`: a job to start from."""

import os
from importlib.resources import files
from pathlib import Path

from edgefl_broker.errors import EdgeflError

_FILES = ("job.toml", "model.py")


def init(folder: str | os.PathLike[str]) -> Path:
    """Write a commented job.toml and a model.py, and return the job file. Nothing is overwritten."""
    folder = Path(folder)
    if taken := [str(folder / name) for name in _FILES if (folder / name).exists()]:
        raise EdgeflError(f"{' and '.join(taken)} would be overwritten. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        (folder / name).write_bytes((files(__name__) / name).read_bytes())
    return folder / "job.toml"
