"""`edgefl init`: a job to start from."""

import os
from importlib.resources import files
from pathlib import Path

from edgefl.commands.init.logs import pump_logs
from edgefl_broker.errors import EdgeflError

_MODELS = {
    "classification": "model.py",
    "regression": "regressor.py",
    "forecast": "regressor.py",
    "anomaly": "autoencoder.py",
}


def init(folder: str | os.PathLike[str], *, objective: str = "classification") -> Path:
    """Write a commented job.toml and a model.py, and return the job file. Nothing is overwritten.

    For an objective other than classification, it also writes made-up logs for the job to run on.
    """
    if objective not in _MODELS:
        raise EdgeflError(f'There is no objective "{objective}". Use one of {", ".join(_MODELS)}.')
    folder, classifies = Path(folder), objective == "classification"
    templates = {"job.toml": "job.toml" if classifies else f"{objective}.toml", "model.py": _MODELS[objective]}
    written = {folder / name: (files(__name__) / template).read_bytes() for name, template in templates.items()}
    if not classifies:
        written |= {folder / "logs" / name: log for name, log in pump_logs(faults=objective == "anomaly").items()}
    if taken := [str(path) for path in written if path.exists()]:
        raise EdgeflError(f"{' and '.join(taken)} would be overwritten. Choose another folder.")
    for path, content in written.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder / "job.toml"
