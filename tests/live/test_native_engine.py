import logging

import numpy as np
import pytest

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import deployed, serve_with_threads, small_job, weights


def test_one_seed_gives_one_native_model_simulated_or_live(tmp_path, monkeypatch, caplog):
    job = small_job("fleet.codec=float32")
    reference = edgefl.simulate(job, out=tmp_path / "onnx", workers=1, report=False)
    monkeypatch.setenv("EDGEFL_ENGINE", "native")
    runs = [edgefl.simulate(job, out=tmp_path / f"{count}", workers=count, report=False) for count in (1, 2)]
    served_job, files = deployed(job, tmp_path / "data")
    with Mosquitto(tmp_path) as broker, caplog.at_level(logging.INFO, "edgefl"):
        served = serve_with_threads(served_job, broker.url, files, tmp_path)

    assert caplog.text.count("The model runs on the native engine") >= len(files)
    np.testing.assert_array_equal(weights(runs[0].folder), weights(runs[1].folder))
    np.testing.assert_allclose(weights(served.folder), weights(runs[0].folder), atol=1e-6)
    np.testing.assert_allclose(weights(reference.folder), weights(runs[0].folder), atol=1e-4)
    assert served.accuracy == runs[0].accuracy == pytest.approx(reference.accuracy, abs=0.01)
