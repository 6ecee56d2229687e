"""Whole sites that each version of the formats wrote, carried on by today's code: broker folder, runs and device state.

Each was made in /srv/edgefl, with `home` as XDG_STATE_HOME. Its keys and passwords guard nothing else.
"""

import getpass
import json
import logging
import re
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import edgefl
from edgefl.job import load_job
from edgefl_device.data.live.topic_watch import stored_feed
from edgefl_device.data.sources.store import MessageStore
from edgefl_device.privacy.ledger import PrivacyLedger, default_path
from tests.support.brokers import Mosquitto, MosquittoProcess, free_ports
from tests.support.fleets import in_thread, metrics
from tests.support.stored import unpacked

since_site_2 = pytest.mark.parametrize("site", ["site-2", "site-3"], indirect=True)


class Site:
    def __init__(self, folder):
        self.folder, self.ports = folder, free_ports(2)
        self.expected = json.loads((folder / "expected.json").read_text())

    @contextmanager
    def broker(self):
        """Its own configuration, as the user who runs the tests and on free ports."""
        config = (self.folder / "broker/mosquitto.conf").read_text().replace("/srv/edgefl", str(self.folder))
        config = re.sub(r"listener 888([34])", lambda found: f"listener {self.ports[int(found[1]) - 3]}", config)
        (moved := self.folder / "moved.conf").write_text(re.sub("(?m)^user .*", f"user {getpass.getuser()}", config))
        edgefl.renew_certificate(self.folder / "broker")
        with MosquittoProcess(moved, self.ports, self.folder / "broker.log"):
            yield

    def login(self, name):
        return {
            "broker": f"mqtts://127.0.0.1:{self.ports[0]}",
            "credentials": self.folder / "broker/credentials" / name,
        }

    def join(self, job, device, **options):
        options = {"data": self.folder / f"{device}.npz"} | options
        return in_thread(edgefl.join, job=job, patience=100, **self.login(device), **options)

    def serve(self, job, devices, *overrides, **options):
        options |= self.login("coordinator")
        result = edgefl.serve(self.folder / f"{job}.toml", out=self.folder / job, overrides=overrides, **options)
        for device in devices:
            device.result(100)
        return result

    def assert_losses_as_then(self, job):
        np.testing.assert_allclose([line["loss"] for line in metrics(self.folder / job)], self.expected[job], rtol=1e-4)


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    return Site(unpacked(getattr(request, "param", "site-2"), tmp_path))


@pytest.mark.parametrize("site", ["site-1", "site-2"], indirect=True)
def test_a_broker_folder_a_run_and_its_devices_state_carry_on(site):
    """SCAFFOLD with int4 goes on as it did then only if the checkpoint and each device's state are all read back."""
    run, test = site.folder / "pumps", site.folder / "test.npz"
    assert edgefl.read_status(run)["state"] == "finished"
    assert "scaffold" in edgefl.write_report(run).read_text()
    assert list(edgefl.measure_skew(run).values.devices) == ["a", "b"]
    assert edgefl.predict(site.folder / "home/edgefl/pumps/a", test) == edgefl.predict(run, test)

    edgefl.revoke_login(site.folder / "broker", "b")
    edgefl.add_devices(site.folder / "broker", ["b"])
    with site.broker():
        site.serve("pumps", [site.join("pumps", device) for device in "ab"])
    site.assert_losses_as_then("pumps")


@pytest.mark.parametrize(
    ("site", "job"),
    [*(("site-2", job) for job in ("fedavg", "fedadam", "ifca", "fedconcat", "fedproto")), ("site-3", "fedadam")],
    indirect=["site"],
)
def test_a_simulation_goes_on_as_it_did_then(site, job):
    edgefl.simulate(site.folder / f"{job}.toml", out=site.folder / job, workers=1, report=False)
    site.assert_losses_as_then(job)


@since_site_2
def test_a_compiled_job_opens(site):
    assert edgefl.profile(site.folder / "job.edgefl", samples=8, sweep=False)["weights"] == 83


def test_privacy_ledgers_are_found_and_added_to(site):
    def spent():
        return PrivacyLedger(default_path("a"), 30, 1e-5).spent()

    assert spent() == pytest.approx(site.expected["spent"])
    with site.broker():
        site.serve("private", [site.join("private", device, epsilon=30) for device in "abc"])
    summary = json.loads((site.folder / "private/summary.json").read_text())
    assert (summary["rounds"], summary["privacy"]["steps"]) == (4, 4)
    assert spent() > 1.1 * site.expected["spent"]


@since_site_2
def test_a_topic_store_gives_the_samples_that_it_gave_then(site):
    """Its CSV header has left the store, and its labels came on another topic."""
    labels, readings = map(MessageStore, sorted((site.folder / "home/edgefl/endless/a/topics").iterdir()))
    samples = stored_feed("pump/readings", readings, labels).refresh(load_job(site.folder / "endless.toml").reader())
    then = np.load(site.folder / "topic.npz")
    newest = slice(-len(then["x"]), None)  # it may hold up to a tenth more than data.keep
    np.testing.assert_array_equal(samples.batch(newest), then["x"])
    assert [samples.classes[label] for label in samples.labels[newest]] == then["y"].tolist()


@since_site_2
def test_an_endless_run_goes_on_from_its_store_and_keeps_its_rollback(site, caplog):
    run, state = site.folder / "endless", site.folder / "home/edgefl/endless/a"
    held = []

    def on_round(line):
        held.append((state / "model.onnx").read_bytes())
        if line["round"] == 5:
            edgefl.roll_back(run, release=True)
        if line["round"] == 7:
            raise edgefl.EdgeflError("enough")

    with site.broker(), Mosquitto(site.folder) as sensors, caplog.at_level(logging.WARNING):
        device = site.join("endless", "a", data=f"{sensors.url}/pump/readings", labels=f"{sensors.url}/pump/labels")
        with suppress(edgefl.EdgeflError):
            site.serve("endless", [], "fleet.keep_models=9", on_round=on_round)
        assert "The job failed" in str(device.exception(100))
    assert [line["round"] for line in metrics(run)] == [*range(1, 8)]
    assert [held[0], held[-1]] == [(run / f"published/round-{n}/model.onnx").read_bytes() for n in (2, 6)]
    assert "lost its state" not in caplog.text
