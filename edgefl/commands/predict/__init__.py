"""`edgefl predict`: what a trained model makes of new data. Needs only the base install."""

from collections.abc import Sequence
from pathlib import Path

from edgefl.commands.predict.models import find_model, load_model, settings_for
from edgefl.commands.predict.results import Results, Row, fitted, scored
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import has_test_part, read_samples
from edgefl_device.data.sources.topics import is_topic


def predict(
    run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = (), *, device: str | None = None
) -> list[str]:
    """For each sample of `data`, in its own order: a class, numbers with commas between them, or normal or anomaly.

    `run_or_onnx` is a run folder, a device's state folder or an .onnx file; `device` picks a simulated device's own
    model from a run folder. `data` is read as the model's training data was, but for `overrides` such as
    "data.stride=1". Of data with a test part, that part is used.
    """
    return results_of(run_or_onnx, data, overrides, device).words()


def predict_table(
    run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = (), *, device: str | None = None
) -> list[Row]:
    """As `predict`, with each sample's row, time, prediction, score and file, and an alarm's cause."""
    return results_of(run_or_onnx, data, overrides, device).rows()


def results_of(
    run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = (), device: str | None = None
) -> Results:
    if is_topic(data):
        raise EdgeflError("A topic has no end, so it can only be followed. Add --follow.")
    model = load_model(find_model(Path(run_or_onnx), device))
    settings = settings_for(model, data, overrides)
    tested = settings.test_files or has_test_part(data)
    samples = read_samples(data, settings, part="test" if tested else "train", labelled=False)
    return scored(model, fitted(model, samples, settings, str(data)))
