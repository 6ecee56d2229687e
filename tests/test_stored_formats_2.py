"""What the second formats stored must open in every later release. Never regenerate the files in tests/stored."""

import json
import zipfile

import numpy as np
import pytest

import edgefl
from edgefl.coordinator.store.checkpoint import read_model_files
from edgefl_device.data.sources.store import MessageStore, Position
from edgefl_device.data.steps.trained import TrainedSet
from edgefl_device.privacy.ledger import PrivacyLedger
from edgefl_device.storage.models import ModelStore
from tests.support.fleets import metrics
from tests.support.stored import STORED, unpacked

ARCHIVE = STORED / "format-2.zip"
LOSSES = json.loads(zipfile.Path(ARCHIVE, "losses.json").read_text())


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Jobs of four rounds with their run folders after two, a finished run, and what a device keeps."""
    return unpacked("format-2", tmp_path_factory.mktemp("stored"))


def resumed(stored, name):
    return edgefl.simulate(stored / f"{name}.toml", out=stored / name, workers=1, report=False).folder


@pytest.mark.parametrize("name", LOSSES)
def test_a_stored_run_resumes_to_the_result_it_had_then(stored, name, monkeypatch):
    """The detector is made to learn its labelled faults, as it did then."""
    monkeypatch.setattr("edgefl_device.tasks.local.labelled_faults", lambda samples: np.zeros(len(samples), bool))
    np.testing.assert_allclose([line["loss"] for line in metrics(resumed(stored, name))], LOSSES[name], rtol=2e-3)


def test_a_private_run_goes_on_with_the_budget_it_had_spent(stored):
    summary = json.loads((resumed(stored, "private") / "summary.json").read_text())
    assert summary["rounds"] == 4
    assert 7.5 < summary["epsilon"] <= 8


def test_a_published_model_opens(stored):
    folder = stored / "published/published/round-1"
    assert read_model_files(folder).onnx == ((folder / "model.onnx").read_bytes(),)


def test_a_finished_run_predicts_reports_and_starts_another(stored):
    expected = np.loadtxt(stored / "predictions.txt")
    keys = [f"model.weights={stored / 'finished'}", "training.learning_rate=0", "rounds=1"]
    again = edgefl.simulate(stored / "regression.toml", out=stored / "again", overrides=keys, workers=1, report=False)
    for run in (stored / "finished", stored / "device", again.folder):
        np.testing.assert_allclose(np.array(edgefl.predict(run, stored / "log.csv"), float), expected, rtol=1e-4)
    assert "Predicted against true: power" in edgefl.write_report(stored / "finished").read_text()


def test_what_a_device_kept_opens(stored):
    device = stored / "device"
    ModelStore(device).require_final(7, 4)
    assert TrainedSet(device / "trained.bin", 7).holds(np.array([3, 4, 2**60], np.uint64)).tolist() == [
        True,
        False,
        True,
    ]
    messages = [message for some in MessageStore(device / "messages").read(Position()) for message in some]
    assert [(message.time, message.data) for message in messages] == [(1.5, b'{"a": 1}'), (1.5, b"2,3")]
    fresh = PrivacyLedger(device / "fresh", 8, 1e-5)
    for _ in range(2):
        fresh.spend(0.1, 2.0)
    assert PrivacyLedger(device / "ledger", 8, 1e-5).spent() == pytest.approx(fresh.spent())
    assert fresh.spent() > 0
