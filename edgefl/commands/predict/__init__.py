"""`edgefl predict`: what a trained model makes of new data. Needs only the base install."""

import logging
from collections.abc import Sequence
from pathlib import Path

from edgefl.commands.predict.models import find_model, is_the_fleets, load_model, settings_for
from edgefl.commands.predict.results import Results, fitted, scored
from edgefl.runs.model import StoredModel
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import has_test_part, read_samples
from edgefl_device.data.sources.topics import is_topic
from edgefl_device.tasks.thresholds import rescaled


def predict(run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = ()) -> list[str]:
    """For each sample of `data`, in its own order: a class, numbers with commas between them, or normal or anomaly.

    `run_or_onnx` is a run folder, a device's state folder or an .onnx file. `data` is read as the model's training
    data was, but for `overrides` such as "data.stride=1". Of data with a test part, that part is used.
    """
    return results_of(run_or_onnx, data, overrides).words()


def results_of(run_or_onnx: Path | str, data: Path | str, overrides: Sequence[str] = ()) -> Results:
    if is_topic(data):
        raise EdgeflError("A topic has no end, so it can only be followed. Add --follow.")
    model = load_model(path := find_model(Path(run_or_onnx)))
    settings = settings_for(model, data, overrides)
    samples = read_samples(data, settings, part="test" if has_test_part(data) else "train", labelled=False)
    samples = fitted(model, samples, settings, str(data))
    if model.own_scaling and is_the_fleets(path):
        log.info("Each device scales this model by its own data, so here it is scaled by that of %s", data)
        model = StoredModel.load(path, rescaled(path.read_bytes(), samples))
    return scored(model, samples)
