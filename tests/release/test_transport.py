"""A device of the release beside today's, where the coordinator broadcasts and keeps to a rate."""

import edgefl
from tests.release.jobs import job_on
from tests.support.fleets import in_thread, metrics
from tests.support.release import released_device


def test_a_released_device_gets_its_own_copy_while_two_others_share_one(data, broker, tmp_path):
    model = {"source": "mlp", "args": {"hidden": [256, 256]}}
    job = job_on(data, "limited", rounds=3, model=model, fleet={"min_devices": 3, "min_updates": 3})
    with released_device("limited", broker.url, "old", data / "devices/a.npz", tmp_path / "old") as old:
        options = {"broker": broker.url, "job": "limited", "data": data / "devices/b.npz"}
        new = [in_thread(edgefl.join, id=name, state=tmp_path / name, **options) for name in "ab"]
        run = edgefl.serve(job, out=tmp_path / "run", broker=broker.url, max_rate=40).folder
        assert "Ignoring" not in old.finish()
    models = [tmp_path / "old/model.onnx", *(device.result(60) for device in new)]
    assert {path.read_bytes() for path in models} == {(run / "model.onnx").read_bytes()}
    assert 0.6 < metrics(run)[1]["bytes_sent"] / metrics(run)[1]["bytes_down"] < 0.9
