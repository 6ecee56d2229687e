"""First devices whose data is wrong or too little, and a fleet that is not all back."""

import numpy as np
import pytest

import edgefl
from edgefl.runs.records import read_record
from tests.support.frozen import scores, state_of
from tests.support.sites import Site
from tests.support.toy import summary

JOB = {"model": {"args": {"features": 40}}, "fleet": {"min_devices": 2}}
NETWORK = {"rounds": 14, "strategy": {"name": "fedavg"}, "model": {"source": "linear"}, "fleet": {"min_devices": 2}}


@pytest.fixture
def site(plant):
    return Site(plant.folder, plant.world)


def join_with(site, device, labels):
    """As a phone does, with samples that stay as they are."""
    x = np.random.default_rng(len(site.parties)).normal(size=(len(labels), 3)).astype(np.float32)
    options = {"job": "job", "id": device, "data": (x, np.array(labels)), "state": site.folder / device, "stay": True}
    site.parties[device] = site.world.start(lambda: edgefl.join(broker=site.world.url, **options))


@pytest.mark.parametrize(
    ("labels", "said"),
    [(["0"] * 60, "Waiting for a second class"), (np.arange(60).astype(str), "many different numbers or words")],
    ids=["one label", "numbers"],
)
def test_no_devices_labels_end_a_job(site, labels, said):
    join_with(site, "a", labels)
    site.serve(JOB | {"fleet": {"min_devices": 1}})
    site.world.wait(12)
    assert site.parties[""].ended is None and said in site.parties[""].said
    join_with(site, "b", ["0", "1"] * 40)
    site.until(lambda: site.parties[""].ended == "")
    assert state_of(site.run).schema.classes == ("0", "1")


@pytest.mark.parametrize("job", [JOB | {"rounds": "forever"}, NETWORK], ids=["ridge", "network"])
def test_unrelated_labels_go_once_their_device_is_back_with_the_right_ones(site, job):
    join_with(site, "a", ["0", "1"] * 40)
    join_with(site, "b", ["cat", "dog"] * 30)
    site.serve(job | {"fleet": {"min_devices": 2, "min_updates": 2}})
    while not (site.run / "summary.json").exists():
        site.world.wait(0.1)
    site.parties["b"].stop()
    assert read_record(site.run / "fleet.json")["classes"] == ["0", "1", "cat", "dog"]
    assert "b" in read_record(site.run / "fleet.json")["unrelated"]
    join_with(site, "b", ["0", "1"] * 50)
    site.until(lambda: read_record(site.run / "fleet.json")["classes"] == ["0", "1"])
    site.until(lambda: site.parties[""].ended == "" or summary(site.run)["details"].get("samples") == 180)
    site.world.wait(4)
    assert scores(site.folder / "a/model.onnx", np.zeros((1, 3))).shape == (1, 2)
    assert "unrelated" not in read_record(site.run / "fleet.json")


def test_a_resumed_run_knows_its_rounds_while_it_waits_for_a_device(site):
    for device in "ab":
        join_with(site, device, ["0", "1"] * 40)
    site.serve(NETWORK | {"rounds": 4})
    site.until(lambda: site.parties[""].ended == "")
    site.parties["b"].stop()
    site.serve(NETWORK)
    site.world.wait(3)
    assert "Waiting for 2 devices" in site.parties[""].said.partition("Resuming")[2]
    site.parties[""].stop()
    status = edgefl.read_status(site.run)
    assert (status["round"], status["rounds"]) == (4, 14)
