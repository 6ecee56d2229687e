"""What happens to real fleets, on a real Mosquitto."""

import functools
import json
import logging
import subprocess
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest

import edgefl
from edgefl import EdgeflError
from edgefl_broker.admin.mosquitto import add_devices, init_broker
from edgefl_broker.mqtt.link import Link
from edgefl_device.agent.worker import Worker
from tests.support.brokers import Mosquitto, MosquittoProcess, free_ports
from tests.support.fleets import (
    command,
    deployed,
    in_thread,
    join_all,
    metrics,
    serve_with_threads,
    small_job,
    until,
    weights,
    write_job,
)
from tests.support.proxy import Proxy


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def spawn():
    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen(command(*arguments)))
            stack.callback(process.kill)
            return process

        yield start


def fleet(tmp_path, *overrides, devices=2):
    job = small_job(f"split.devices={devices}", f"fleet.min_devices={devices}", *overrides)
    return job, *deployed(job, tmp_path / "data")


def rounds_done(run):
    return (run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0


def status(run):
    return json.loads((run / "status.json").read_text()) if (run / "status.json").exists() else {}


class Gate:
    """Data for a device, whose nth reading waits to be let through. The first is for round 1, and so on."""

    def __init__(self, path, at):
        self.path, self.at, self.calls = path, at, 0
        self.reached, self.open = threading.Event(), threading.Event()

    def __call__(self):
        self.calls += 1
        if self.calls == self.at:
            self.reached.set()
            assert self.open.wait(200)
        return self.path


def assert_equals_simulation(job, tmp_path):
    edgefl.simulate(job, out=tmp_path / "calm", workers=1, report=False)
    assert [line["round"] for line in metrics(tmp_path / "run")] == list(range(1, job.rounds + 1))
    np.testing.assert_allclose(weights(tmp_path / "run"), weights(tmp_path / "calm"), atol=1e-6)


def test_work_that_lasts_five_keepalives_still_arrives(tmp_path, broker, monkeypatch):
    monkeypatch.setattr("edgefl.commands.join.Link", functools.partial(Link, keepalive=1))
    _, job, files = fleet(tmp_path, "rounds=2", "fleet.heartbeat=1")
    gate = Gate(files["device-0"], at=2)
    in_thread(lambda: (gate.reached.wait(), time.sleep(5), gate.open.set()))
    serve_with_threads(job, broker.url, files | {"device-0": gate}, tmp_path)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [2, 2]
    assert broker.log.read_text().count("as device-0@test") == 1


def test_the_coordinator_says_whom_it_waits_for_and_a_late_device_takes_part(tmp_path, broker, caplog):
    caplog.set_level(logging.INFO, "edgefl")
    _, job, files = fleet(tmp_path, "fleet.min_devices=2", "rounds=4", devices=3)
    serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
    gate = Gate(files["device-0"], at=2)
    join_all(job, broker.url, {"device-0": gate}, tmp_path)
    until(lambda: "Waiting for 2 devices: 1 here (device-0)" in status(tmp_path / "run").get("message", ""))
    until(lambda: "Waiting for 2 devices: 1 here (device-0)" in caplog.text)
    join_all(job, broker.url, {"device-1": files["device-1"]}, tmp_path)
    until(lambda: status(tmp_path / "run")["awaiting"] == ["device-0"] and gate.reached.is_set())
    [late] = join_all(job, broker.url, {"device-2": files["device-2"]}, tmp_path).values()
    until(lambda: "device-2" in status(tmp_path / "run")["devices"] and caplog.text.count("Read ") == 3)
    time.sleep(0.5)
    gate.open.set()
    serving.result(100)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [2, 2, 3, 3]
    assert late.result(30).read_bytes() == (tmp_path / "run/model.onnx").read_bytes()


def test_a_round_ends_without_a_slow_device_which_takes_part_again_later(tmp_path, broker):
    _, job, files = fleet(tmp_path, "rounds=4", "fleet.round_timeout=4", "fleet.heartbeat=1", "strategy.name=scaffold")
    slow = Gate(files["device-0"], at=2)
    in_thread(lambda: (until(lambda: rounds_done(tmp_path / "run") == 2), slow.open.set()))
    serve_with_threads(job, broker.url, files | {"device-0": slow}, tmp_path)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [2, 1, 2, 2]


def test_a_model_of_five_megabytes_trains_through_a_broker_capped_at_128_kb(tmp_path):
    _, job, files = fleet(
        tmp_path, "rounds=1", "model.args.hidden=[1100, 1100]", "fleet.codec=float32", "training.batch_size=128"
    )
    with Mosquitto(tmp_path, "max_packet_size 131072") as broker:
        result = serve_with_threads(job, broker.url, files, tmp_path)
    assert metrics(result.folder)[0]["devices"] == 2
    assert result.bytes_up > 2 * 5_000_000


def test_a_slow_link_cut_mid_transfer_resends_little(tmp_path, broker):
    _, job, files = fleet(tmp_path, "rounds=1", "model.args.hidden=[128]", "fleet.codec=float32", devices=1)
    with Proxy(broker.port, rate=20_000) as proxy:
        join_all(job, proxy.url, files, tmp_path)
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
        for counter in ("bytes_down", "bytes_up"):
            until(lambda counter=counter: getattr(proxy, counter) > 25_000)
            proxy.cut()
        result = serving.result(200)
        assert proxy.connections >= 3
        assert proxy.bytes_up + proxy.bytes_down < 1.25 * (result.bytes_up + result.bytes_down)
    assert metrics(result.folder)[0]["bytes_resent"] > 0


def test_a_broker_that_restarts_without_persistence_costs_only_time(tmp_path, broker):
    simulated, job, files = fleet(tmp_path)
    gate = Gate(files["device-0"], at=2)
    in_thread(lambda: (gate.reached.wait(), broker.kill(), gate.open.set(), time.sleep(0.5), broker.start()))
    serve_with_threads(job, broker.url, files | {"device-0": gate}, tmp_path)
    assert_equals_simulation(simulated, tmp_path)


def test_a_killed_coordinator_resumes_and_no_round_counts_twice(tmp_path, broker, spawn):
    simulated, job, files = fleet(tmp_path, "strategy.name=scaffold", "fleet.codec=int4", "fleet.min_updates=2")
    gate = Gate(files["device-0"], at=2)
    devices = join_all(job, broker.url, files | {"device-0": gate}, tmp_path, patience=300)
    path = write_job(job, tmp_path / "job.toml")
    coordinator = spawn("serve", path, "--out", tmp_path / "run", "--broker", broker.url)
    until(lambda: gate.reached.is_set() and status(tmp_path / "run")["awaiting"] == ["device-0"])  # one has answered
    coordinator.kill()
    coordinator.wait()
    gate.open.set()
    edgefl.serve(path, out=tmp_path / "run", broker=broker.url)
    assert all(device.result(30) for device in devices.values())
    assert_equals_simulation(simulated, tmp_path)


def test_a_killed_device_keeps_its_state_and_a_required_one_is_waited_for(tmp_path, broker, spawn):
    overrides = (
        "strategy.name=scaffold",
        "fleet.codec=int4",
        "fleet.min_updates=2",
        "fleet.round_timeout=3",
        "rounds=4",
    )
    simulated, job, files = fleet(tmp_path, *overrides)
    gate = Gate(files["device-0"], at=2)
    join_all(job, broker.url, {"device-0": gate}, tmp_path)
    arguments = ("join", "--broker", broker.url, "--job", "test", "--id", "device-1", "--data", files["device-1"])
    victim = spawn(*arguments, "--state", tmp_path / "victim")
    serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
    assert gate.reached.wait(200)
    victim.kill()
    gate.open.set()
    until(lambda: status(tmp_path / "run")["state"] == "waiting" and rounds_done(tmp_path / "run"))
    assert spawn(*arguments, "--state", tmp_path / "victim").wait(200) == 0
    serving.result(100)
    assert_equals_simulation(simulated, tmp_path)


def test_a_device_that_missed_the_end_gives_up_after_its_patience(tmp_path, broker):
    _, job, files = fleet(tmp_path)
    with pytest.raises(EdgeflError, match=r"may be over.*access rules.*--patience"):
        edgefl.join(broker=broker.url, job=job.name, id="late", data=files["device-0"], patience=1)


def test_serving_a_finished_run_gives_a_returning_device_the_final_model(tmp_path, broker):
    _, job, files = fleet(tmp_path, "rounds=1", "strategy.head=closed-form", "fleet.heartbeat=30", devices=1)
    first = serve_with_threads(job, broker.url, files, tmp_path)
    (model := tmp_path / "state/device-0/model.onnx").unlink()
    assert serve_with_threads(job, broker.url, files, tmp_path) == first
    assert model.read_bytes() == (first.folder / "model.onnx").read_bytes()


def test_a_device_run_as_a_service_waits_for_the_next_job(tmp_path, broker, spawn):
    _, job, files = fleet(tmp_path, "rounds=1", devices=1)
    device = spawn(
        "join",
        "--broker",
        broker.url,
        "--job",
        "test",
        "--id",
        "a",
        "--data",
        files["device-0"],
        "--state",
        tmp_path / "a",
        "--stay",
    )
    for run in ("first", "second"):
        edgefl.serve(job, out=tmp_path / run, broker=broker.url, overrides=[f"seed={len(run)}"])
        assert (tmp_path / "a/model.onnx").read_bytes() == (tmp_path / run / "model.onnx").read_bytes()
    assert device.poll() is None


def test_a_job_that_fails_while_a_device_is_unreachable_says_so(tmp_path, broker):
    (tmp_path / "fail.py").write_text(
        "import edgefl, edgefl.strategies\n"
        "class Failing(edgefl.strategies.Strategy):\n"
        "    def step(self, state, fleet):\n"
        "        open(__file__ + '.reached', 'w').close()\n"
        "        while not __import__('os').path.exists(__file__ + '.go'): __import__('time').sleep(0.01)\n"
        "        raise edgefl.EdgeflError('out of ideas')\n"
    )
    _, job, files = fleet(tmp_path, f"strategy.name={tmp_path}/fail.py:Failing")
    with Proxy(broker.port) as proxy:
        join_all(job, proxy.url, {"device-0": files["device-0"]}, tmp_path, patience=20)
        [near] = join_all(job, broker.url, {"device-1": files["device-1"]}, tmp_path).values()
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
        until((tmp_path / "fail.py.reached").exists)
    (tmp_path / "fail.py.go").touch()
    with pytest.raises(EdgeflError, match="out of ideas"):
        serving.result(60)
    with pytest.raises(EdgeflError, match="The coordinator's log says why"):
        near.result(60)
    assert (status(tmp_path / "run")["state"], status(tmp_path / "run")["message"]) == ("failed", "out of ideas")


def test_a_device_with_other_samples_is_refused_and_a_new_class_is_reported(tmp_path, broker, caplog):
    _, job, files = fleet(tmp_path, "rounds=2")
    x, y = (np.load(files["device-0"])[key] for key in "xy")
    readings = iter([y, np.where(np.arange(len(y)) < 7, 42, y)])
    serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
    devices = join_all(job, broker.url, {"narrow": (x[:, :9], y), "fresh": lambda: (x, next(readings))}, tmp_path)
    with pytest.raises(EdgeflError, match=r"refused this device: its samples have the shape \(9,\)"):
        devices["narrow"].result(100)
    join_all(job, broker.url, {"device-1": files["device-1"]}, tmp_path)
    serving.result(100)
    assert "fresh: it left out 7 samples of classes that the model lacks" in caplog.text
    counts = [line["samples"] for line in metrics(tmp_path / "run", "devices.jsonl") if line["device"] == "fresh"]
    assert counts == [len(y), len(y) - 7]
    assert "shape" in status(tmp_path / "run")["devices"]["narrow"]["rejected"]


def test_label_counts_leave_a_device_only_when_the_job_allows_it(tmp_path, broker):
    _, job, files = fleet(tmp_path, "rounds=1", devices=1)
    for shared in (False, True):
        allowed = job.model_copy(update={"fleet": job.fleet.model_copy(update={"share_histograms": shared})})
        result = serve_with_threads(allowed, broker.url, files, tmp_path / str(shared))
        said = json.loads((result.folder / "fleet.json").read_text())["devices"]["device-0"]
        assert said["label_counts"] == (np.bincount(np.load(files["device-0"])["y"]).tolist() if shared else None)
        assert (said["histograms"] is not None) == shared


def test_a_device_without_a_home_folder_still_trains(tmp_path, broker, monkeypatch, caplog):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", "/proc/no-home")
    _, job, files = fleet(tmp_path, "rounds=1", devices=1)
    device = in_thread(edgefl.join, broker=broker.url, job="test", id="a", data=files["device-0"])
    assert edgefl.serve(job, out=tmp_path / "run", broker=broker.url).rounds == 1
    assert device.result(30) is None
    assert "no writable home folder" in caplog.text


def test_a_fleet_trains_over_tls_with_its_own_logins_and_no_secret_is_stored(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "edgefl")
    _, job, files = fleet(tmp_path, "rounds=1")
    ports = free_ports(2)
    setup = init_broker(tmp_path / "broker", ["127.0.0.1"], port=ports[0], websocket_port=ports[1], bind="127.0.0.1")
    add_devices(tmp_path / "broker", list(files))
    with MosquittoProcess(setup.config, ports, tmp_path / "broker.log"):
        for (device, data), url in zip(files.items(), (None, setup.websocket_url), strict=True):
            login = {"credentials": setup.credentials(device), "broker": url}
            in_thread(edgefl.join, job="test", data=data, state=tmp_path / "run" / device, **login)
        edgefl.serve(job, out=tmp_path / "run", credentials=setup.credentials("coordinator"))
    assert metrics(tmp_path / "run")[0]["devices"] == 2
    secrets = [path.read_bytes().strip() for path in (tmp_path / "broker/credentials").glob("*/password")]
    stored = caplog.text.encode() + b"".join(p.read_bytes() for p in (tmp_path / "run").rglob("*") if p.is_file())
    assert len(secrets) == 3
    assert not any(secret in stored for secret in secrets)


def test_a_device_that_never_answers_cannot_keep_the_fleet_from_starting(tmp_path, broker, monkeypatch):
    perform, release = Worker.perform, threading.Event()

    def mute_one(worker, *arguments):
        if worker._states._folder.parent.name == "mute":
            release.wait(200)
        return perform(worker, *arguments)

    monkeypatch.setattr(Worker, "perform", mute_one)
    _, job, files = fleet(tmp_path, "rounds=1", "fleet.round_timeout=2", devices=1)
    join_all(job, broker.url, {"mute": files["device-0"]}, tmp_path)
    serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
    until(lambda: status(tmp_path / "run").get("awaiting") == ["mute"])
    join_all(job, broker.url, files, tmp_path)
    assert metrics(serving.result(100).folder)[0]["devices"] == 1
    release.set()
