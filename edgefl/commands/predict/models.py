"""Which model `predict` uses, and how it reads data for it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgefl.runs.model import StoredModel
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings
from edgefl_device.data.folders import all_files, format_of, matches
from edgefl_device.data.names import listed, natural_order, quoted
from edgefl_device.data.sources.files import Stamp


def find_model(path: Path, device: str | None = None) -> Path:
    if not path.exists():
        raise EdgeflError(f"{path} does not exist. Give a run folder, a device's state folder or an .onnx file.")
    if device is not None:
        if device not in (own := _own_models(path)):
            choice = f"It has those of {listed(list(own))}." if own else "Give that device's state folder instead."
            raise EdgeflError(f"{path} holds no model of the device {quoted(device)}. {choice}")
        return own[device]
    if not path.is_dir():
        return path
    if (path / "model.onnx").is_file():
        return path / "model.onnx"
    if models := _own_models(path):
        files = "\n  ".join(map(str, models.values()))
        raise EdgeflError(f"{path} has no single model. Give one of these in its place:\n  {files}")
    raise EdgeflError(f"{path} holds no model.onnx. Has the run finished? A personal model stays on its device.")


def _own_models(run: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(run.glob("models/*.onnx"), key=lambda file: natural_order(file.name))}


def load_model(path: Path, *, threads: int = 0, compiles: bool = True) -> StoredModel:
    model = StoredModel.load(path, threads=threads, compiles=compiles)
    if model.lacks:
        own = list(_own_models(path.parent)) if path.name == "model.onnx" else []
        choice = f"Add --device with one of {listed(own)}." if own else "Give that device's state folder."
        raise EdgeflError(f"{path} needs the {model.lacks} of the device that the data comes from. {choice}")
    return model


def settings_for(model: StoredModel, data: Path | str, overrides: Sequence[str]) -> ReaderSettings:
    """Without the keys that divided the training data, which would leave out part of any other.

    Where a folder has files that data.test_files names, it reads those.
    """
    settings = replace(model.reader, train_rows=0, test_from=0, files="", keep=0)
    if len(settings.shape) == 2 and not settings.window and _is_log(Path(data)):
        settings = replace(settings, window=settings.shape[1])  # a model trained on cut windows takes a log too
    settings, folder = settings.overridden(overrides), Path(data)
    files = all_files(folder) if settings.test_files and folder.is_dir() else ()
    if not (tested := [file for file in files if matches(file, folder, settings.test_files)]):
        return replace(settings, test_files="")
    own = sum(matches(file, folder, model.reader.files) for file in tested)
    narrower = model.reader.files if 0 < own < len(tested) else settings.test_files
    return replace(settings, files=settings.files or narrower)


def _is_log(data: Path) -> bool:
    """Rather than arrays or recordings, which hold whole samples."""
    files = all_files(data) if data.is_dir() else [data] if data.is_file() else []
    return not any(format_of(file) in ("recording", "arrays") for file in files)


class NewestModel:
    """The model in a folder or file, as it is replaced. A file that cannot be run leaves the one before in use."""

    def __init__(self, path: Path, *, compiles: bool = True) -> None:
        self._compiles = compiles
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
            model = load_model(self.path, threads=1, compiles=self._compiles)  # the other cores may be training
        except EdgeflError as error:
            if self._model is None:
                raise
            log.warning("Going on with the model from before. %s", error)
        else:
            log.info("Using %s in %s", "a newer model" if self._model else "the model", self.path)
            self._model = model
        return self._model
