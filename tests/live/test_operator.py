"""A job that goes on for long: data that goes wrong, an operator's actions, and changes to the job."""

import json
import subprocess

import numpy as np
import pytest
from onnxruntime import InferenceSession

import edgefl
from edgefl.runs.alarms import read_alarms
from edgefl.runs.records import published_rounds
from edgefl_broker.protocol.alarms import AlarmRecord
from edgefl_device.storage.alarms import AlarmBook
from tests.support.brokers import Mosquitto
from tests.support.fleets import command, metrics, run_command, until
from tests.support.frozen import scores
from tests.support.sites import CENTRES, Plant
from tests.support.toy import summary

ENDLESS = {"rounds": "forever", "model": {"args": {"features": 40}}, "fleet": {"min_devices": 4, "keep_models": 2}}
TRAINED = ENDLESS | {
    "model": {"source": "mlp", "args": {"hidden": [8]}},
    "strategy": {"name": "fedavg"},
    "training": {"learning_rate": 0.3},
}


@pytest.mark.parametrize("job", [ENDLESS, TRAINED], ids=["ridge", "fedavg"])
def test_two_of_four_devices_go_wrong_and_are_named_while_the_others_keep_a_good_model(plant, job):
    plant.start(job)
    plant.until(lambda: plant.accuracy("a") > 0.93)
    for _ in range(3):
        for device in "abcd":
            plant.write(device, 200 if device in "ab" else 600, told=(0, 1, 2) if device in "ab" else (1, 2, 0))
        plant.rests()
        assert min(map(plant.accuracy, "ab")) > 0.92
    status = plant.status()
    assert status["contradicting"] == ["c", "d"] and metrics(plant.run)[-1]["accuracy"] < 0.7
    assert status["published"]["held_back"] and status["published"]["good"] in published_rounds(plant.run)
    if job is ENDLESS:
        said = run_command("status", plant.run).stdout
        assert "Contradicting the fleet: c, d" in said and "is held back" in said
        for device in "cd":
            edgefl.retire(plant.run, device)
        plant.serve(job)
        plant.until(lambda: metrics(plant.run)[-1]["accuracy"] > 0.9)
        plant.world.wait(4)
        status = plant.status()
        assert not status["contradicting"] and status["published"]["round"] == metrics(plant.run)[-1]["round"]


def test_devices_that_only_differ_are_not_named_and_get_each_model(plant):
    classes = {"a": (0,), "b": (0, 0, 0, 0, 1), "c": (1, 2, 2, 2), "d": (0, 1, 2), "e": (1,)}
    plant.start(ENDLESS, classes=classes)
    plant.write("e", 900, classes["e"])
    plant.join("e")
    for _ in range(3):
        for device, own in classes.items():
            plant.write(device, 300, own)
        plant.rests()
        assert not summary(plant.run)["contradicting"]
    published = plant.status()["published"]
    assert published["round"] == metrics(plant.run)[-1]["round"] and not published["held_back"]


def test_after_retire_the_predictions_are_those_of_a_run_that_never_had_the_device(plant, tmp_path):
    job = ENDLESS | {"data": {"normalize": False}}
    plant.start(job, "abcde", shift=dict.fromkeys("abcd", 0) | {"e": 1.5})
    before = scores(plant.run / "model.onnx", x := np.random.default_rng(2).normal(size=(200, 3)))
    plant.parties["a"].kill()  # it is away, and shared a masked sum with e
    assert "without it" in edgefl.retire(plant.run, "e")
    plant.world.wait(5)
    plant.join("a")
    plant.until(lambda: summary(plant.run)["details"]["samples"] == 1200)
    plant.world.wait(4)
    assert "retired" in plant.parties["e"].said and plant.status()["devices"]["e"]["state"] == "retired"

    (other := tmp_path / "other").mkdir()
    never = Plant(other, plant.world)
    plant.parties["e"].kill()
    for device in "abcd":
        plant.parties[device].kill()
        (other / f"{device}.csv").write_text((tmp_path / f"{device}.csv").read_text())
        never.join(device)
    never.serve(job)
    never.rests(0)
    expected = scores(never.run / "model.onnx", x)
    np.testing.assert_allclose(scores(plant.run / "model.onnx", x), expected, atol=1e-3)
    assert np.abs(before - expected).max() > 0.1


def test_training_settings_may_differ_on_resuming(plant):
    job = TRAINED | {"rounds": 2}
    plant.start(job, count=60)
    plant.until(lambda: plant.parties[""].ended == "")
    plant.serve(job | {"rounds": 3, "training": {"epochs": 3, "batch_size": 8, "learning_rate": 0.01}})
    plant.until(lambda: len(metrics(plant.run)) == 3)
    steps = {line["round"]: line["steps"] for line in metrics(plant.run, "devices.jsonl") if line["device"] == "a"}
    assert steps[3] > 3 * steps[2]


def test_a_new_sensor_is_added_and_the_devices_keep_their_model_meanwhile(plant):
    def job(*features):
        return ENDLESS | {"data": {"features": features}}

    def inputs():
        return InferenceSession(plant.folder / "a" / "model.onnx").get_inputs()[0].shape[1]

    for device in "abcd":
        plant.write(device, 300)
        header, *rows = (plant.folder / f"{device}.csv").read_text().splitlines()
        blanked = [",".join([*row.split(",")[:2], "", row[-1]]) for row in rows]
        (plant.folder / f"{device}.csv").write_text("\n".join([header, *blanked, ""]))
        plant.join(device)
    plant.serve(job("a", "b"))
    plant.rests(0)
    plant.parties[""].stop()
    plant.serve(job("a", "b", "c"))
    plant.world.wait(10)
    assert inputs() == 2 and [party.ended for party in plant.parties.values()] == [None] * 5
    for device in "abcd":
        plant.write(device, 300)
    plant.until(lambda: inputs() == 3)
    assert plant.accuracy("a") > 0.93 and json.loads((plant.run / "fleet.json").read_text())["channels"] == list("abc")


@pytest.mark.parametrize("shares", [True, False])
def test_an_alarm_and_its_label_cross_outages_of_either_side_unless_the_device_declines(plant, shares):
    (plant.folder / "a").mkdir()
    book, times = AlarmBook(plant.folder / "a/alarms.sqlite"), {"start": "1", "end": "2", "raised": 1, "updated": 2}
    book.write(AlarmRecord(id="ab" * 6, device="b", open=False, windows=1, score=2, model=1, cause={}, **times))
    plant.options["share_alarms"] = shares
    plant.start(job := ENDLESS | {"fleet": {"min_devices": 1}}, "a")
    assert [one.device for one in read_alarms(plant.run).values()] == ["a"] * shares, "it cannot speak for b"
    if shares:
        plant.parties["a"].kill()
        edgefl.label(plant.run, "abab", "fault")
        plant.parties[""].kill()
        plant.serve(job)
        plant.join("a")
        until(lambda: plant.world.wait(1) or read_alarms(plant.run)["ab" * 6].label)
        assert book.find("ab" * 6).label == "fault"


def test_a_classifier_publishes_a_result_for_each_new_row_from_the_process_that_trains(tmp_path):
    site, job = Plant(tmp_path), {"model": ENDLESS["model"], "fleet": {"min_devices": 1}}
    site.write("a", 100)
    with Mosquitto(tmp_path) as broker, broker.overheard("plant/a", json.loads) as heard:
        options = ["--job", "job", "--id", "a", "--data", tmp_path / "a.csv", "--state", tmp_path / "a", "--stay"]
        with subprocess.Popen(
            command("join", "--broker", broker.url, *options, "--publish", f"{broker.url}/plant/a")
        ) as device:
            try:
                edgefl.serve(job, out=site.run, broker=broker.url)
                until((tmp_path / "a/watch/begun").exists)
                site.write("a", 20, classes=[2], shift=CENTRES[2])
                until(lambda: len(heard) >= 20)
            finally:
                device.terminate()
    assert [(one["row"], one["prediction"]) for one in heard[:20]] == [(row, "2") for row in range(102, 122)]
