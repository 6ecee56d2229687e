"""A job without an end, on a real broker."""

import json
import logging
import queue
import re
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import edgefl
from edgefl.strategies.fedavg import FedAvg
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, join_all, metrics, run_command, small_job, until

CENTRES = {"idle": [3, 0, 0], "run": [0, 3, 0], "jam": [0, 0, 3]}


def readings(*names, shift=0.0, seed=0):
    y = np.repeat(names, 150)
    return np.array([CENTRES[name] for name in y]) + np.random.default_rng(seed).normal(shift, 0.5, (len(y), 3)), y


class StoppedError(Exception):
    pass


class Endless:
    """Its coordinator does one round each time that it is asked to."""

    def __init__(self, folder, url, *overrides, **options):
        self.folder, self.run, self.url = folder, folder / "run", url
        self.job = small_job("rounds=forever", "fleet.min_devices=2", "fleet.min_updates=2", *overrides, data=None)
        self.data = {"a": readings("idle", "run"), "b": readings("idle", "run", seed=1)}
        self._asked, self._done = queue.Queue(), queue.Queue()
        self._devices = join_all(self.job, url, {name: lambda name=name: self.data[name] for name in "ab"}, folder)
        self._serving = in_thread(edgefl.serve, self.job, out=self.run, broker=url, on_round=self._wait, **options)
        self.line = self._next()

    def _wait(self, line):
        self._done.put(line)
        if not self._asked.get():
            raise StoppedError

    def _next(self):
        until(lambda: not self._done.empty() or (self._serving.done() and self._serving.result()))
        return self._done.get()

    def advance(self, rounds=1):
        for _ in range(rounds):
            self._asked.put(True)
            self.line = self._next()

    def stop(self):
        self._asked.put(False)
        with pytest.raises(StoppedError):
            self._serving.result(100)

    def holds(self, round_, holders=("a", "b", "run")):
        published = (self.run / f"published/round-{round_}/model.onnx").read_bytes()
        return all((self.folder / name / "model.onnx").read_bytes() == published for name in holders)

    def status(self):
        until(lambda: edgefl.read_status(self.run)["round"] == self.line["round"])
        seen = edgefl.read_status(self.run)["updated"]
        until(lambda: edgefl.read_status(self.run)["updated"] > seen)
        return edgefl.read_status(self.run)


@pytest.fixture
def endless(tmp_path):
    with Mosquitto(tmp_path) as broker:
        started = []
        yield (
            lambda *overrides, **options: (
                started.append(Endless(tmp_path, broker.url, *overrides, **options)) or started[0]
            )
        )
        started[0].stop()


def test_models_are_handed_over_held_back_and_rolled_back(endless, monkeypatch):
    job = endless("fleet.publish_every=2", "fleet.keep_models=3", "fleet.keep_rounds=5")
    job.advance(8)
    assert job.holds(8)
    assert sorted(path.name for path in (job.run / "published").iterdir()) == ["round-4", "round-6", "round-8"]

    with monkeypatch.context() as patch:
        patch.setattr(FedAvg, "step", lambda self, state, fleet: state.with_weights(0 * state.weights))
        job.advance(2)
    assert job.holds(8)
    assert job.status()["published"].items() >= {"round": 8, "pinned": False, "held_back": 10}.items()
    assert [line["round"] for line in metrics(job.run)] == [6, 7, 8, 9, 10, 11]

    assert "model of round 6" in run_command("rollback", job.run).stdout
    job.advance(3)
    assert job.holds(6)
    assert json.loads((job.folder / "a/model.json").read_text())["round"] == 6
    with pytest.raises(edgefl.EdgeflError, match="keeps no model of round 2, only those of rounds 4, 6, 8"):
        edgefl.roll_back(job.run, 2)


def test_a_rollback_does_not_wait_for_a_quorum(endless):
    job = endless()
    job.advance(3)
    sound, job.data["b"] = job.data["b"], "no-such-file.csv"
    advancing = in_thread(job.advance)
    until(lambda: edgefl.read_status(job.run)["state"] == "waiting")
    edgefl.roll_back(job.run, 2)
    until(lambda: job.holds(2, ("a", "run")))
    assert len(metrics(job.run)) == 4
    job.data["b"] = sound
    advancing.result(60)
    job.advance(2)
    assert job.holds(2)


def test_a_release_lets_newer_models_through_again(endless):
    job = endless()
    job.advance(3)
    assert edgefl.roll_back(job.run, 2) == 2
    job.advance(2)
    assert job.holds(2)
    edgefl.roll_back(job.run, release=True)
    job.advance(2)
    assert job.holds(7)


def test_a_class_that_appears_later_joins_the_model(endless, tmp_path, caplog):
    job = endless("training.epochs=3")
    job.advance(2)
    job.data["a"] = readings("idle", "run", "jam")
    job.advance(8)
    x, y = readings(*CENTRES, seed=9)
    np.savez(tmp_path / "new.npz", x=x)
    assert np.mean(edgefl.predict(tmp_path / "b", tmp_path / "new.npz") == y) > 0.95
    assert json.loads((job.run / "fleet.json").read_text())["classes"] == ["idle", "run", "jam"]
    assert not [record for record in caplog.records if record.module == "dispatch"]


def test_drift_shows_in_the_status_the_report_and_the_metrics(endless, caplog):
    caplog.set_level(logging.INFO, "edgefl")
    job = endless("fleet.share_histograms=true", metrics=0)
    job.data["b"] = readings("idle", "run", shift=np.array([0, 0, 1.0]), seed=2)
    job.advance()
    devices = job.status()["devices"]
    assert devices["a"]["drift"] == 0
    assert devices["b"]["drift"] == pytest.approx(2, abs=0.3)  # the shift, in deviations of that channel
    assert "channel 2 have drifted" in edgefl.write_report(job.run).read_text()
    with urllib.request.urlopen(re.search(r"http://127\.0\.0\.1:\d+/metrics", caplog.text)[0]) as response:
        scraped = response.read().decode().splitlines()
    assert {"edgefl_rounds_total 2.0", 'edgefl_devices{state="online"} 2.0'} <= set(scraped)
    rules = (Path(__file__).parents[2] / "docs/reference/operating.md").read_text().partition("```yaml")[2]
    assert set(re.findall(r"edgefl_\w+", rules)) <= {re.match(r"\w*", line)[0] for line in scraped}
    assert f'edgefl_metric{{name="accuracy"}} {job.line["accuracy"]}' in scraped
