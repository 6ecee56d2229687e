import json
import re

import numpy as np
import pytest

import edgefl
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Link, Received
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, metrics, small_job, until


def readings(count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    return [(*np.round(random.normal(3 * label, 1, 2), 5).tolist(), "xy"[label]) for label in labels]


def lone_job(*overrides):
    return small_job("fleet.min_devices=1", "fleet.heartbeat=1", *overrides, data={"validation": 0}, split=None)


def samples_by_round(run):
    return [line["samples"] for line in metrics(run, "devices.jsonl")]


def test_a_log_that_starts_empty_and_grows_is_trained_on_in_the_next_round(tmp_path, caplog):
    def add(count, seed, header=""):
        with log.open("a") as file:
            file.write(header + "".join("{},{},{}\n".format(*row) for row in readings(count, seed)))

    (log := tmp_path / "log.csv").touch()
    with Mosquitto(tmp_path) as broker:
        device = in_thread(edgefl.join, broker=broker.url, job="test", id="a", data=log, state=tmp_path / "state")
        served = in_thread(
            edgefl.serve,
            lone_job(),
            out=tmp_path / "run",
            broker=broker.url,
            on_round=lambda line: line["round"] == 1 and add(2700, 1),
        )
        until(lambda: "There is no sample in" in caplog.text)
        add(300, 0, "a,b,label\n")
        served.result(200)
        assert device.result(60) == tmp_path / "state/model.onnx"
    assert [line["steps"] for line in metrics(tmp_path / "run", "devices.jsonl")] == [10, 94, 94]  # of 32 samples
    assert samples_by_round(tmp_path / "run")[::2] == [300, 3000]


def test_a_class_that_appears_in_mid_run_reaches_the_devices_model(tmp_path):
    def after_round(line):
        if line["round"] == 2:
            assert (tmp_path / "state/model.onnx").exists()
            with log.open("a") as file:
                file.writelines(f"{a + 4},{b - 8},z\n" for a, b, _ in readings(100, 1))

    (log := tmp_path / "log.csv").write_text("a,b,label\n" + "".join("{},{},{}\n".format(*r) for r in readings(200, 0)))
    job = lone_job("rounds=8", "fleet.publish_every=1", "training.epochs=5")
    with Mosquitto(tmp_path) as broker:
        device = in_thread(edgefl.join, broker=broker.url, job="test", id="a", data=log, state=tmp_path / "state")
        edgefl.serve(job, out=tmp_path / "run", broker=broker.url, on_round=after_round)
        device.result(60)
    (tmp_path / "new.csv").write_text("a,b\n0,0\n3,3\n5,-7\n")
    assert edgefl.predict(tmp_path / "state", tmp_path / "new.csv") == ["x", "y", "z"]


def test_a_device_trains_on_a_topic_labelled_later_and_publishes_nothing_there(tmp_path, caplog):
    caplog.set_level("INFO", "edgefl")
    with Mosquitto(tmp_path) as fleets, Mosquitto(tmp_path) as own, Link(Access(own.url), "sensor", ["#"]) as sensor:
        sources = {"data": f"{own.url}/pump", "labels": f"{own.url}/labels"}
        device = in_thread(edgefl.join, broker=fleets.url, job="test", id="a", state=tmp_path / "state", **sources)
        until(lambda: caplog.text.count("Listening to") == 2 and sensor.problem is None)
        sensor.publish("pump", b"{oops")
        for n, (a, b, _) in enumerate(readings(100, 0)):
            sensor.publish("pump", json.dumps({"time": n, "a": a, "b": b}).encode())
        sensor.publish("labels", b"0,39,x\n40,79,y")
        stored = lambda: sum(path.read_bytes().count(b"\n") for path in tmp_path.glob("state/topics/*/*.log"))  # noqa: E731
        until(lambda: stored() == 102 + 2)
        edgefl.serve(lone_job("rounds=1"), out=tmp_path / "run", broker=fleets.url)
        device.result(60)
        assert sum(isinstance(event, Received) for event in sensor.poll(0)) == 102
    assert samples_by_round(tmp_path / "run") == [80]
    assert re.search("Left out 1 of .* rows. The first: pump, row", caplog.text)


def test_a_device_that_missed_the_end_does_not_pass_an_old_model_off_as_the_new(tmp_path):
    x, y = np.arange(40.0).reshape(20, 2), np.arange(20) % 2
    options = {"job": "test", "data": (x, y), "state": tmp_path / "state"}
    with Mosquitto(tmp_path) as broker:
        device = in_thread(edgefl.join, broker=broker.url, id="a", **options)
        edgefl.serve(lone_job("rounds=1"), out=tmp_path / "first", broker=broker.url)
        old = device.result(60).read_bytes()

        def lost_after_the_first_round():
            if (tmp_path / "second/metrics.jsonl").exists() and metrics(tmp_path / "second"):
                (tmp_path / "state/model.onnx.partial").mkdir(exist_ok=True)  # so the new model cannot be written
            return x, y

        device = in_thread(edgefl.join, broker=broker.url, id="a", **options | {"data": lost_after_the_first_round})
        edgefl.serve(lone_job("rounds=2"), out=tmp_path / "second", broker=broker.url)
        with pytest.raises(edgefl.EdgeflError, match=r"did not reach this device: .* from an earlier run"):
            device.result(60)
    assert (tmp_path / "state/model.onnx").read_bytes() == old
