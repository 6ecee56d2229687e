"""`edgefl init`: a job to start from."""

import os
from collections.abc import Iterable, Sequence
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


def init(
    folder: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    objective: str | None = None,
    overrides: Sequence[str] = (),
    seconds: float = 60.0,
) -> Path:
    """Write a commented job.toml, and return it. Nothing is overwritten.

    The job suits `data`: a file, a folder, or up to `seconds` of a topic. `overrides` are `[data]` keys that are not
    to be guessed. Without data, it is an example, with a model.py and any made-up logs that it needs.
    """
    if objective is not None and objective not in _MODELS:
        raise EdgeflError(f'There is no objective "{objective}". Use one of {", ".join(_MODELS)}.')
    folder = Path(folder)
    if data is None and overrides:
        raise EdgeflError("--set says how to read --data. Give that too, or edit the job afterwards.")
    if data is None:
        written = _example(folder, objective or "classification")
    else:
        from edgefl.commands.init.for_data import job_for

        _check_free([folder / "job.toml"])
        written = {folder / "job.toml": job_for(folder, data, objective, overrides, seconds).encode()}
    _check_free(written)
    for path, content in written.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder / "job.toml"


def _example(folder: Path, objective: str) -> dict[Path, bytes]:
    classifies = objective == "classification"
    templates = {"job.toml": "job.toml" if classifies else f"{objective}.toml", "model.py": _MODELS[objective]}
    written = {folder / name: (files(__name__) / template).read_bytes() for name, template in templates.items()}
    if not classifies:
        written |= {folder / "logs" / name: log for name, log in pump_logs(faults=objective == "anomaly").items()}
    return written


def _check_free(paths: Iterable[Path]) -> None:
    if taken := [str(path) for path in paths if path.exists()]:
        raise EdgeflError(f"{' and '.join(taken)} would be overwritten. Choose another folder.")
