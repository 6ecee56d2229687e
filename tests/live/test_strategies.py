import numpy as np
import onnxruntime
import pytest

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import STRATEGIES, deployed, metrics, serve_with_threads, small_job
from tests.support.toy import summary

BY_CLASS = "fleet.share_histograms=true"  # as in any simulation, so that both count those bytes


def scores(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_run_through_mosquitto_equals_its_simulation(tmp_path, strategy):
    job = small_job(*STRATEGIES[strategy], "fleet.fraction=0.75", "fleet.codec_down=int8", BY_CLASS)
    simulated = edgefl.simulate(job, out=tmp_path / "simulated", workers=1, report=False)
    served_job, files = deployed(job, tmp_path / "data")
    with Mosquitto(tmp_path) as broker:
        served = serve_with_threads(served_job, broker.url, files, tmp_path, min_summed=1)

    x = np.load(tmp_path / "data/test.npz")["x"].astype(np.float32)
    models = [path.relative_to(simulated.folder) for path in simulated.folder.rglob("*.onnx")]
    assert models
    for model in models:
        personal = model.stem in files
        live = tmp_path / "state" / model.stem / "model.onnx" if personal else served.folder / model
        np.testing.assert_allclose(scores(live, x), scores(simulated.folder / model, x), atol=1e-4, rtol=1e-5)
        assert not (personal and (served.folder / model).exists()), "a personal model must stay on its device"
    assert served.accuracy == simulated.accuracy
    # With nothing held out, real devices fetch the last weights to score their own data. Simulated ones are estimated.
    scored = summary(served.folder)["device_accuracy_source"] == "training parts"
    more, weights = served.bytes_down - simulated.bytes_down, (served.folder / "weights.safetensors")
    assert (
        -0.02 * simulated.bytes_down
        < more
        < 0.02 * simulated.bytes_down + (4.4 * weights.stat().st_size if scored else 0)
    )
    assert served.bytes_up == pytest.approx(simulated.bytes_up, rel=0.03, abs=4000 if scored else 1200)
    assert [line["devices"] for line in metrics(served.folder)] == [
        line["devices"] for line in metrics(simulated.folder)
    ]
    assert len(edgefl.predict(tmp_path / "state" / next(iter(files)), tmp_path / "data/test.npz")) == len(x)
