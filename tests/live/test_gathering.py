"""When a live job starts, and when one without an end rests."""

import numpy as np

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, join_all, small_job, until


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
