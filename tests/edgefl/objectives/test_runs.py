"""Whole simulated runs of each objective, and what they say of their scores."""

import json

import numpy as np
import onnxruntime
import pytest
from torch import nn

import edgefl
from edgefl.runs.records import read_record
from tests.support.training import Net


def run(job, folder, *overrides, **options):
    result = edgefl.simulate(job, out=folder / "run", overrides=overrides, workers=1, report=False, **options)
    return result, read_record(result.folder / "summary.json")


def write(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]))
    return str(path)


def scores(model, log, window):
    session = onnxruntime.InferenceSession(model)
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    x = np.float32([log[name] for name in columns]).T
    x = np.lib.stride_tricks.sliding_window_view(x, window, axis=0) if window else x
    return session.run(None, {"x": np.ascontiguousarray(x)})[0]


def pump_log(folder):
    return np.genfromtxt(folder / "logs/pump-1.csv", delimiter=",", names=True)


def test_regression_from_init_predicts_in_the_targets_units(tmp_path):
    result, summary = run(edgefl.init(tmp_path, objective="regression"), tmp_path)
    log = pump_log(tmp_path)
    errors = scores(result.folder / "model.onnx", log, 0)[:, 0] - log["power"]
    assert result.metrics["rmse"] == pytest.approx(errors.std(), rel=0.5)
    assert result.metrics["rmse"] < 0.2 * result.metrics["trivial_rmse"]
    assert result.metrics["trivial_rmse"] == pytest.approx(log["power"].std(), rel=0.1)
    assert (result.accuracy, result.measured_on, summary["caveats"]) == (None, 4, [])
    assert str(result).startswith("RMSE ") and "Measured on 4 of 4 devices" in str(result)
    series = read_record(result.folder / "predictions.json")["series"]["pump-1"]
    assert np.isin(np.float32(series["true"]), np.float32(log["power"])).all()


def test_forecast_from_init_beats_the_last_value(tmp_path):
    result, _ = run(edgefl.init(tmp_path, objective="forecast"), tmp_path)
    log = pump_log(tmp_path)
    ahead = scores(result.folder / "model.onnx", log, 24)[:-6, 5]
    truth, last = log["temperature"][29:], log["temperature"][23:-6]
    assert np.abs(ahead - truth).mean() < 0.3 * np.abs(last - truth).mean()
    assert result.metrics["rmse"] < 0.3 * result.metrics["trivial_rmse"]


def test_forecast_that_learnt_nothing_says_so(tmp_path):
    keys = "rounds=1", "model.source=linear", "model.args={}", "training.learning_rate=0"
    result, _ = run(edgefl.init(tmp_path, objective="forecast"), tmp_path, *keys)
    assert "no better than repeating the last value" in str(result)


def test_anomaly_detector_from_init_raises_each_devices_own_alarm(tmp_path):
    result, _ = run(edgefl.init(tmp_path, objective="anomaly"), tmp_path)
    assert result.metrics["f1"] > 0.85 and result.metrics["false_alarm_rate"] < 0.1
    assert len({path.read_bytes() for path in result.folder.glob("models/*.onnx")}) == 4
    log = pump_log(tmp_path)
    alarms = scores(result.folder / "models/pump-1.onnx", log, 8)[:, 0] > 1
    assert alarms[log["fault"][7:] == 1].mean() > 0.9 and alarms[:1200].mean() < 0.01


@pytest.mark.parametrize("kind", ["regression", "anomaly"])
def test_the_network_that_init_writes_trains_once_it_is_named(tmp_path, kind):
    job = edgefl.init(tmp_path, objective=kind)
    job.write_text(job.read_text().replace("# [model]\n# ", "[model]\n"))
    result, _ = run(job, tmp_path, "rounds=4", "training.learning_rate=0.05")
    metrics = result.metrics
    assert metrics["f1"] > metrics["trivial_f1"] if kind == "anomaly" else metrics["rmse"] < metrics["trivial_rmse"] / 2


def test_balance_finds_the_rare_class(tmp_path):
    labels = np.arange(1000) % 25 == 0
    x = np.random.default_rng(0).normal(1.5 * labels)
    job = {"rounds": 5, "data": {"source": write(tmp_path / "log.csv", x=x, label=labels.astype(int))}}
    keys = "model.source=linear", "split.devices=2", "training.learning_rate=0.1", "data.validation=0.4"
    plain, balanced = (run(job, tmp_path / on, *keys, f"objective.balance={on}")[1] for on in ("false", "true"))
    assert plain["by_output"]["1"]["recall"] < 0.3 < 0.6 < balanced["by_output"]["1"]["recall"]


def test_class_that_fills_no_window_is_named_beside_the_score(tmp_path):
    noise, labels = np.random.default_rng(0), np.repeat(["idle", "running", "fault"], [200, 195, 5])
    train, test = (write(tmp_path / name, x=noise.random(400), label=labels) for name in ("train.csv", "test.csv"))
    job = {"rounds": 1, "data": {"source": train, "test": test, "window": 30, "stride": 1}, "split": {"devices": 2}}
    result, summary = run(job, tmp_path)
    assert summary["coverage"]["not_measured"] == summary["coverage"]["not_trained"] == ["fault"]
    assert "Never trained on or measured: the class fault." in str(result) and "data.window_label" in str(result)


def test_ids_reach_an_embedding_unscaled(tmp_path):
    ids = np.random.default_rng(0).integers(1, 17, 400)
    job = {"rounds": 5, "data": {"source": write(tmp_path / "ids.csv", id=ids, label=ids % 2)}}

    def bag(shape, classes):
        return Net(lambda net, x: net.table(x.long().clamp(0, 19)).mean(1), table=nn.Embedding(20, classes))

    assert run(job, tmp_path, "split.devices=2", "training.learning_rate=3", model=bag)[0].accuracy == 1
