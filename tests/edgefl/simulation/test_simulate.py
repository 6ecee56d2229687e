import json
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from distributed import Client
from torch import nn

import edgefl
from edgefl import EdgeflError
from tests.support.brokers import free_ports
from tests.support.fleets import in_thread, metrics, results, small_job


def test_one_seed_gives_one_result_whatever_the_workers(tmp_path):
    job = small_job("strategy.name=scaffold", "split.devices=9", "fleet.fraction=0.7")
    for name, workers, seed in (("one", 1, 0), ("three", 3, 0), ("other", 1, 1)):
        edgefl.simulate(job, out=tmp_path / name, workers=workers, overrides=[f"seed={seed}"], report=False)
    assert results(tmp_path / "one") == results(tmp_path / "three") != results(tmp_path / "other")


def test_a_cluster_that_loses_a_worker_gives_the_same_result(tmp_path):
    job = small_job("strategy.name=scaffold", "split.devices=8", "rounds=12")
    edgefl.simulate(job, out=tmp_path / "local", workers=1, report=False)
    [port] = free_ports(1)
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, *quiet, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    with ExitStack() as stack:
        commands = ([*dask, "scheduler", *quiet, "--port", str(port)], worker, worker)
        processes = [stack.enter_context(subprocess.Popen(one, stderr=subprocess.DEVNULL)) for one in commands]
        for process in processes:
            stack.callback(process.kill)
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        running = in_thread(edgefl.simulate, job, out=tmp_path / "cluster", cluster=address, report=False)
        while not running.done() and not (tmp_path / "cluster/summary.json").exists():
            time.sleep(0.005)
        processes[-1].kill()
        assert not running.done()
        running.result(200)
        assert len(client.nthreads()) == 1
    assert results(tmp_path / "cluster") == results(tmp_path / "local")


def blobs(count, seed):
    """Two classes told apart by a small sensor, beside a huge one and a constant one."""
    random = np.random.default_rng(seed)
    y = random.choice([10, -3], count)
    x = np.stack(
        [1e-3 * (random.normal(size=count) + 4 * (y > 0)), 1e5 + 300 * random.normal(size=count), y * 0 + 7.3], 1
    )
    return x.astype(np.float32), y


def network(shape, classes):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, classes))


@pytest.mark.reports
def test_a_factory_and_arrays_give_a_model_in_the_datas_own_units(tmp_path):
    (x, y), test = blobs(600, 0), blobs(200, 1)
    job = {"rounds": 5, "split": {"devices": 3}, "training": {"learning_rate": 0.1}}
    result = edgefl.simulate(job, out=tmp_path, model=network, data=(x, y), test=test, workers=1)

    session = onnxruntime.InferenceSession(result.folder / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    [scores] = session.run(None, {session.get_inputs()[0].name: test[0]})
    assert classes == ["-3", "10"]
    assert np.mean(np.array(classes, int)[scores.argmax(1)] == test[1]) == result.accuracy > 0.9

    fleet = json.loads((tmp_path / "fleet.json").read_text())
    np.testing.assert_allclose(fleet["mean"], x.mean(0, dtype=float), rtol=1e-6)
    np.testing.assert_allclose(fleet["deviation"][:2], x.std(0, dtype=float)[:2], rtol=1e-5)
    module = network((3,), 2).eval()
    module.load_state_dict(safetensors.torch.load_file(tmp_path / "weights.safetensors"))
    expected = module(torch.from_numpy((test[0] - np.float32(fleet["mean"])) / np.float32(fleet["deviation"])))
    np.testing.assert_allclose(scores, expected.detach(), atol=1e-3)
    assert (tmp_path / "report.html").exists()


def test_without_a_test_set_accuracy_comes_from_validation_parts(tmp_path):
    result = edgefl.simulate(small_job("data.test=false"), out=tmp_path, workers=1, report=False)
    by_device = json.loads((tmp_path / "summary.json").read_text())["device_accuracy"]
    assert (result.accuracy_source, result.accuracy_kind, len(by_device)) == ("validation parts", "global", 4)
    assert metrics(tmp_path)[-1]["worst_accuracy"] == min(by_device.values()) < result.accuracy


def test_frozen_weights_travel_once_and_stay_as_they_were(tmp_path):
    def wide(shape, classes):
        return nn.Sequential(nn.Linear(shape[0], 256), nn.ReLU(), nn.Linear(256, classes))

    start = wide((64,), 10).state_dict()
    safetensors.torch.save_file(start, tmp_path / "start.safetensors")
    job = small_job(model={"weights": str(tmp_path / "start.safetensors"), "train": ["2"]})
    edgefl.simulate(job, out=tmp_path / "run", model=wide, workers=1, report=False)
    end = safetensors.torch.load_file(tmp_path / "run/weights.safetensors")
    assert torch.equal(end["0.weight"], start["0.weight"])
    assert not torch.equal(end["2.weight"], start["2.weight"])
    frozen, down = 4 * start["0.weight"].numel(), [line["bytes_down"] / 4 for line in metrics(tmp_path / "run")]
    assert down[1] < frozen / 4 < frozen < down[0]


def test_a_diverging_run_fails_with_the_cure(tmp_path):
    with pytest.raises(EdgeflError, match=r"Round \d failed.*(learning_rate|too large)"):
        edgefl.simulate(
            small_job("training.learning_rate=1e6", "training.epochs=3", "fleet.min_updates=4"), out=tmp_path, workers=1
        )
