"""Class names for new data, from a finished model. Needs only the base install."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgefl.runs.model import StoredModel
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import has_test_part, read_samples, reorder_columns
from edgefl_device.data.classes import UNLABELLED, recode
from edgefl_device.data.names import listed, natural_order


@dataclass(frozen=True)
class Predictions:
    names: list[str]  # a class for each sample, in the data's own order
    labelled: int  # how many samples came with a label
    correct: int
    unknown: tuple[str, ...]  # labels that the model has no class for

    def accuracy_line(self) -> str:
        line = f"Accuracy {self.correct / self.labelled:.2%} ({self.correct:,} of {self.labelled:,} labelled samples)"
        return f"{line}; the model has no class for {listed(self.unknown)}" if self.unknown else line


def predict(run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = ()) -> list[str]:
    """A class name for each sample of `data`, in its own order.

    `run_or_onnx` is a run folder, a device's state folder or an .onnx file. `data` is read as the model's training
    data was, but for `overrides` such as "data.stride=1". Of data with a test part, that part is used.
    """
    return classify(run_or_onnx, data, overrides).names


def classify(run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = ()) -> Predictions:
    """As `predict`, and how the result compares with any labels in the data."""
    model = StoredModel.load(_model_file(Path(run_or_onnx)))
    settings = model.reader
    if len(settings.shape) == 2 and Path(data).suffix.lower() != ".npz":
        settings = replace(settings, window=settings.shape[1])  # a model trained on cut windows takes a log too
    settings = settings.overridden(overrides)
    samples = read_samples(data, settings, part="test" if has_test_part(data) else "train", labelled=False)
    if settings.features == model.reader.features:  # otherwise the user has mapped other names onto the channels
        samples = reorder_columns(samples, model.reader.features)
    if samples.shape != model.reader.shape:
        raise EdgeflError(
            f"{data} has samples of the shape {list(samples.shape)}, but the model takes {list(model.reader.shape)}."
        )
    predicted = np.concatenate(list(model.run(samples)))
    truth = recode(samples.labels, samples.classes, model.classes)
    labelled = samples.labels != UNLABELLED
    return Predictions(
        names=[model.classes[index] for index in predicted],
        labelled=int(labelled.sum()),
        correct=int((predicted == truth).sum()),
        unknown=tuple(samples.classes[label] for label in np.unique(samples.labels[labelled & (truth == UNLABELLED)])),
    )


def _model_file(path: Path) -> Path:
    if not path.exists():
        raise EdgeflError(f"{path} does not exist. Give a run folder, a device's state folder or an .onnx file.")
    if not path.is_dir():
        return path
    if (path / "model.onnx").is_file():
        return path / "model.onnx"
    if models := sorted(map(str, path.glob("models/*.onnx")), key=natural_order):
        raise EdgeflError(f"{path} has no single model. Give one of these in its place:\n  " + "\n  ".join(models))
    raise EdgeflError(f"{path} holds no model.onnx. Has the run finished? A personal model stays on its device.")
