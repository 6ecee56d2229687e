"""A finished run of the default learner on two devices: its sums, its frozen program, and what each has counted."""

import numpy as np

import edgefl
from edgefl.fleet.shelf import Shelf
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread
from tests.support.frozen import assert_pooled, scores, state_of
from tests.support.stored import unpacked


def test_it_predicts_as_then_and_a_device_can_be_taken_out(tmp_path):
    site = unpacked("sums-1", tmp_path)
    with np.load(site / "all.npz") as stored:
        for model in (site / "run", site / "a"):
            assert edgefl.predict(model, site / "b.npz") == list(map(str, stored["y"][60:120]))
        np.testing.assert_allclose(scores(site / "run/model.onnx", stored["x"]), stored["scores"], atol=1e-2)
    assert state_of(site / "run").pool.without("a", Shelf(site / "run/sums")).total.count == 60


def test_it_takes_in_new_samples_and_counts_no_old_one_again(tmp_path):
    site = unpacked("sums-1", tmp_path)
    with np.load(site / "all.npz") as stored:
        x, y = stored["x"], stored["y"]
    held = np.r_[30:60, 120:150]  # half of its first samples have left
    np.savez(site / "a.npz", x=x[held], y=y[held])
    with Mosquitto(tmp_path) as broker:
        device = in_thread(
            edgefl.join, broker=broker.url, job="job", id="a", data=site / "a.npz", state=site / "a", min_summed=1
        )
        edgefl.serve(site / "job.toml", out=site / "run", broker=broker.url)
        device.result(60)
    assert_pooled(site / "run", x, np.eye(3)[y])
