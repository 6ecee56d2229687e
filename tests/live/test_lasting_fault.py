"""The default detector in an endless job, on a made-up network and clock."""

import numpy as np
import pytest
from onnxruntime import InferenceSession

import edgefl
from tests.support.fleets import metrics
from tests.support.sites import Site
from tests.support.world import made_up_world

JOB = {"rounds": "forever", "objective": {"kind": "anomaly"}, "data": {"window": 4}, "fleet": {"min_devices": 1}}


class Pump(Site):
    def rows_of(self, windows, offset, label=""):
        return "".join(f"{a + offset:.4f},{b:.4f},{label}\n" for a, b in self.random.normal(size=(4 * windows, 2)))

    def learns(self, text):
        """Returns once a model has come from that log."""
        rounds = len(metrics(self.run)) if (self.run / "metrics.jsonl").exists() else 0
        (self.folder / "p.csv").write_text("a,b,label\n" + text)
        if not rounds:
            self.join("p")
            self.serve(JOB)
        self.until(lambda: len(metrics(self.run)) > rounds)
        self.world.wait(3)

    def alarms(self, offset):
        (self.folder / "new.csv").write_text("a,b,label\n" + self.rows_of(100, offset))
        return np.mean(np.array(edgefl.predict(self.folder / "p", self.folder / "new.csv")) == "anomaly")


@pytest.fixture
def pump(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefl.strategies.ridge.strategy._SHORTEST_WAIT", 0)
    with made_up_world() as world:
        yield Pump(tmp_path, world)


def test_a_fault_ten_times_the_history_still_raises_the_alarm_also_after_a_kill(pump):
    pump.learns(log := pump.rows_of(200, 0))
    pump.learns(log := log + pump.rows_of(1000, 8))
    pump.parties["p"].kill()
    pump.join("p")
    pump.learns(log + pump.rows_of(1000, 8))
    assert pump.alarms(8) == 1 and pump.alarms(0) < 0.05
    assert "samples among its alarms" in pump.parties["p"].said


def test_what_was_learnt_and_is_then_labelled_a_fault_is_unlearnt(pump):
    fault, normal = pump.rows_of(100, 8), pump.rows_of(200, 0)
    pump.learns(fault + normal)
    assert pump.alarms(8) < 0.1
    pump.learns(fault.replace(",\n", ",fault\n") + normal + pump.rows_of(20, 0))
    assert pump.alarms(8) == 1


def test_short_windows_of_a_smooth_signal_seldom_alarm_by_chance_but_do_when_it_sticks(tmp_path):
    random = np.random.default_rng(0)
    rows = np.float32(np.sin(np.arange(84_000) / 9)[:, None] + random.normal(0, 0.04, (84_000, 3)))
    np.savetxt(tmp_path / "log.csv", rows[:4000], delimiter=",", header="a,b,c", comments="")
    job = {"objective": JOB["objective"], "data": {"source": str(tmp_path / "log.csv"), "window": 8}}
    run = edgefl.simulate(job | {"split": {"devices": 1}}, out=tmp_path / "run", workers=1, report=False).folder
    model, x = InferenceSession(next((run / "models").glob("*.onnx"))), rows[4000:].reshape(-1, 8, 3).swapaxes(1, 2)
    assert np.mean(model.run(["scores"], {"x": x})[0] > 1) < 0.001
    x[:, 1] = x[:, 1, :1]
    assert (model.run(["scores"], {"x": x})[0] > 1).all()
