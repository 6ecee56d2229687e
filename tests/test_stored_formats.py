"""What a release stored must open in every later one. Never regenerate the files in tests/stored."""

import json
import zipfile

import numpy as np
import pytest

import edgefl
from edgefl.strategies.aggregation import Middle
from edgefl_device.program import Program
from edgefl_kernels import trimmed_mean
from tests.support.fleets import metrics
from tests.support.stored import STORED, unpacked

ARCHIVE = STORED / "format-1.zip"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Each strategy's job, its run folder after two rounds, and the metrics that four rounds gave."""
    return unpacked("format-1", tmp_path_factory.mktemp("stored"))


@pytest.mark.parametrize("name", json.loads(zipfile.Path(ARCHIVE, "losses.json").read_text()))
def test_a_stored_run_resumes_to_the_result_it_had_then(stored, name, monkeypatch):
    """Once the state is read back, BHerd and the trimmed mean of three are made to do what they did then."""
    monkeypatch.setattr("edgefl_device.tasks.train._strays", lambda *_: False)
    monkeypatch.setattr(Middle, "result", lambda self: trimmed_mean(self._vectors, self._trim))
    edgefl.simulate(stored / f"{name}.toml", out=stored / name, overrides=["rounds=4"], workers=1, report=False)
    expected = json.loads((stored / "losses.json").read_text())[name]
    np.testing.assert_allclose([line["loss"] for line in metrics(stored / name)], expected, rtol=2e-3)


def test_a_stored_run_predicts_and_reports(stored):
    run = stored / "finished"
    assert edgefl.predict(run, stored / "data.npz") == (stored / "predictions.txt").read_text().split()
    assert "scaffold" in edgefl.write_report(run).read_text()
    assert edgefl.read_status(run)["state"] == "finished"


def test_a_stored_program_and_a_compiled_job_open(stored):
    assert Program.from_bytes(data := (stored / "program").read_bytes()).data == data
    assert edgefl.profile(stored / "job.edgefl", samples=8, sweep=False)["weights"] == 43
