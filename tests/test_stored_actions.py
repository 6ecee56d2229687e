"""A masked fleet of pumps with two labelled alarms and a retired device, and a run of `ridge` with an epsilon."""

import json

import numpy as np
import safetensors.numpy

import edgefl
from edgefl.runs.actions import ActionLog
from edgefl.runs.alarms import read_alarms
from edgefl_device.data import from_arrays
from edgefl_device.storage.alarms import AlarmBook
from edgefl_device.storage.batches import HELD, Batches
from edgefl_device.tasks.sensors import check_sensors
from tests.support.fleets import metrics
from tests.support.pumps import Pump
from tests.support.stored import unpacked
from tests.support.toy import summary
from tests.support.world import made_up_world


def resumed(site, job, run, name, device, data, done):
    with made_up_world() as world:
        own = {"job": name, "id": device, "data": site / data, "state": site / device}
        parties = [world.start(lambda: edgefl.join(broker=world.url, **own))]
        parties.append(world.start(lambda: edgefl.serve(site / job, out=site / run, broker=world.url)))
        for _ in range(40):
            world.wait(1)
            if done(parties):
                return
    raise AssertionError([(party.ended, party.said) for party in parties])


def test_alarms_actions_batches_and_first_moments_are_all_there(tmp_path):
    site = unpacked("operated-1", tmp_path)
    alarms, book = read_alarms(site / "run"), AlarmBook(site / "a/alarms.sqlite")
    assert [(next(iter(one.cause)), one.label) for one in alarms.values()] == [
        ("pressure", "normal"),
        ("flow", "fault"),
    ]
    assert [book.find(name).label for name in alarms] == ["normal", "fault"] and len(
        book.labelled("normal")[0].examples
    )
    assert ActionLog(site / "run").directives().retired == {"d"}
    assert "Retired d" in edgefl.write_report(site / "run").read_text()

    run, keys = (
        json.loads((site / "run/job.json").read_text())["run"],
        safetensors.numpy.load_file(site / "a/batches.safetensors")["keys"],
    )
    zeros = np.zeros(len(keys) + 1, np.int8)
    sides = Batches(10, site / "a/batches.safetensors", run).sides(
        np.append(keys, np.uint64(1)), zeros, zeros, joint=True
    )
    assert np.flatnonzero(sides == HELD).tolist() == [len(keys)], "a lone new sample waits"
    moved = from_arrays(np.float32(np.random.default_rng(0).normal((40, 20, 13), 1, (50, 3))), np.zeros(50, int))
    assert check_sensors(moved, None, site / "a/sensors.safetensors", run).drift == 4


def test_the_pump_goes_on_and_still_knows_what_it_was_taught(tmp_path):
    site = unpacked("operated-1", tmp_path)
    (site / "a/model.onnx").unlink()
    resumed(
        site,
        "pumps.toml",
        "run",
        "pumps",
        "a",
        "a.csv",
        lambda _: len(metrics(site / "run")) > 3 and (site / "a/model.onnx").exists(),
    )
    for way, verdict in (("clogged", "normal"), ("usual", "normal"), ("rinsing", "anomaly")):
        (pump := Pump(site / "probe.csv", 9)).runs(way, 10)
        assert set(edgefl.predict(site / "a", pump.path)) == {verdict}


def test_the_private_run_resumes_and_spends_no_more(tmp_path):
    site = unpacked("operated-1", tmp_path)
    before = summary(site / "private")
    resumed(site, "private.toml", "private", "job", "p", "p.npz", lambda parties: parties[1].ended == "")
    after = summary(site / "private")
    assert after["epsilon"] == before["epsilon"] and abs(after["details"]["samples"] - 1500) < 200
    assert np.mean(np.array(edgefl.predict(site / "p", site / "p.npz"), int) == np.arange(1500) % 2) > 0.9
