"""When a live job starts, and when one without an end rests."""

import time
from dataclasses import replace

import numpy as np
import pytest

import edgefl
from edgefl.coordinator.store.defaults import as_begun
from edgefl.fleet.mqtt import MqttTransport
from edgefl.job import load_job
from edgefl.strategies.ridge import Ridge
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, join_all, serve_with_threads, small_job, until
from tests.support.toy import summary


class StoppedError(Exception):
    pass


def rows(centres, count, seed=0, spread=0.5):
    random = np.random.default_rng(seed)
    return "".join(f"{random.normal(centre, spread):.4f},{name}\n" for name, centre in list(centres.items()) * count)


def test_without_min_devices_it_gathers_until_none_has_come_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefl.coordinator.joining.enrolment._QUIET_SECONDS", 3.0)
    job, run = small_job("rounds=1", data=None, fleet=None), tmp_path / "run"
    for device, centres in {"a": {"idle": 0, "run": 3}, "b": {"jam": 6}}.items():
        (tmp_path / f"{device}.csv").write_text("level,label\n" + rows(centres, 30))
    with Mosquitto(tmp_path) as broker:
        serving = in_thread(edgefl.serve, job, out=run, broker=broker.url)
        devices = join_all(job, broker.url, {"a": tmp_path / "a.csv"}, tmp_path)
        until(lambda: (run / "status.json").exists() and "1 device here (a)" in edgefl.read_status(run)["message"])
        devices |= join_all(job, broker.url, {"b": tmp_path / "b.csv"}, tmp_path)
        serving.result(100)
        for device in devices.values():
            device.result(60)
    assert '"devices": 2' in (run / "metrics.jsonl").read_text()


def test_a_device_that_cannot_compute_frozen_features_makes_a_bare_job_train_a_network(tmp_path, monkeypatch):
    present, lacks = MqttTransport.present, Ridge().capabilities()
    monkeypatch.setattr(
        MqttTransport,
        "present",
        lambda self: {name: replace(one, capabilities=one.capabilities - lacks) for name, one in present(self).items()},
    )
    job = load_job({"name": "test", "rounds": 2, "fleet": {"min_devices": 1, "heartbeat": 1}})
    assert job.strategy.name == "ridge"
    (tmp_path / "a.csv").write_text("level,label\n" + rows({"idle": 0, "run": 3}, 30))
    with Mosquitto(tmp_path) as broker:
        serve_with_threads(job, broker.url, {"a": tmp_path / "a.csv"}, tmp_path)
    assert summary(tmp_path / "run")["strategy"] == "soap"
    assert as_begun(load_job({"name": "test"}), tmp_path / "run").open_ended


def test_an_endless_job_rests_until_there_is_new_data_and_scales_it_anew(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "edgefl")
    monkeypatch.setattr("edgefl.coordinator.store.progress._PATIENCE", 5)
    keys = "rounds=forever", "fleet.min_devices=1", "fleet.heartbeat=1", "training.learning_rate=0.5"
    job, log, lines, stop = small_job(*keys, data=None), tmp_path / "log.csv", [], []
    log.write_text("level,label\n" + rows({"idle": 0}, 50, spread=0.001))

    def note(line):
        lines.append(line)
        if stop:
            raise StoppedError

    def rests():
        status = edgefl.read_status(tmp_path / "run")
        return status.get("awaits_data") and status["round"] == len(lines)

    def grow(text):
        done = len(lines)
        with log.open("a") as file:
            file.write(text)
        until(lambda: len(lines) > done)

    with Mosquitto(tmp_path) as broker:
        join_all(job, broker.url, {"a": log}, tmp_path)
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url, on_round=note)
        until(lambda: "Waiting for a second class" in caplog.text)
        grow(rows({"warm": 0.01}, 50, spread=0.001))
        until(rests)
        done = len(lines)
        time.sleep(1.5)
        assert len(lines) == done

        grow(rows({"run": 1000, "race": 2000}, 500, spread=100))
        until(rests)
        assert lines[-1]["accuracy"] > 0.9 and "scaled anew" in caplog.text
        stop.append(True)
        grow(rows({"run": 1000}, 50, seed=1, spread=100))
        with pytest.raises(StoppedError):
            serving.result(100)
