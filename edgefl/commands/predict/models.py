"""Which model `predict` uses, and how it reads data for it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgefl.runs.model import StoredModel
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings
from edgefl_device.data.folders import all_files, format_of
from edgefl_device.data.names import natural_order
from edgefl_device.data.sources.files import Stamp


def find_model(path: Path) -> Path:
    if not path.exists():
        raise EdgeflError(f"{path} does not exist. Give a run folder, a device's state folder or an .onnx file.")
    if not path.is_dir():
        return path
    if (path / "model.onnx").is_file():
        return path / "model.onnx"
    if models := sorted(map(str, path.glob("models/*.onnx")), key=natural_order):
        raise EdgeflError(f"{path} has no single model. Give one of these in its place:\n  " + "\n  ".join(models))
    raise EdgeflError(f"{path} holds no model.onnx. Has the run finished? A personal model stays on its device.")


def is_the_fleets(model: Path) -> bool:
    """Whether the file is a run folder's copy, which lacks what each device works out for itself."""
    return (model.parent / "job.json").is_file() or (model.parent.name == "models" and is_the_fleets(model.parent))


def load_model(path: Path, *, threads: int = 0) -> StoredModel:
    model = StoredModel.load(path, threads=threads)
    if model.reader.traits.needs_threshold and is_the_fleets(path):
        with suppress(OSError, ValueError):
            if json.loads((path.parent / "summary.json").read_bytes()).get("threshold") is None:
                raise EdgeflError(
                    f"{path} has no alarm threshold, since the devices kept theirs. Give a device's state folder."
                )
    return model


def settings_for(model: StoredModel, data: Path | str, overrides: Sequence[str]) -> ReaderSettings:
    """Without the keys that divided the training data, which would leave out part of any other."""
    settings = replace(model.reader, train_rows=0, test_from=0, files="", test_files="", keep=0)
    if len(settings.shape) == 2 and not settings.window and _is_log(Path(data)):
        settings = replace(settings, window=settings.shape[1])  # a model trained on cut windows takes a log too
    return settings.overridden(overrides)


def _is_log(data: Path) -> bool:
    """Rather than arrays or recordings, which hold whole samples."""
    files = all_files(data) if data.is_dir() else [data] if data.is_file() else []
    return not any(format_of(file) in ("recording", "arrays") for file in files)


class NewestModel:
    """The model in a folder or file, as it is replaced. A file that cannot be run leaves the one before in use."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() and not (path / "model.onnx").exists() and any(path.glob("models/*.onnx")):
            find_model(path)
        self.path = path if path.is_file() or path.suffix == ".onnx" else path / "model.onnx"
        self._stamp: Stamp | None = None
        self._model: StoredModel | None = None

    def current(self) -> StoredModel | None:
        try:
            if (stamp := Stamp.of(self.path)) == self._stamp:
                return self._model
        except OSError:
            return self._model
        self._stamp = stamp
        try:
            model = load_model(self.path, threads=1)  # the other cores may be training
            if model.own_scaling and is_the_fleets(self.path):
                raise EdgeflError(f"{self.path} is scaled by each device's own data. Give a device's state folder.")
        except EdgeflError as error:
            if self._model is None:
                raise
            log.warning("Going on with the model from before. %s", error)
        else:
            log.info("Using %s in %s", "a newer model" if self._model else "the model", self.path)
            self._model = model
        return self._model
