"""RabbitMQ hangs up where Mosquitto drops a message, and reads a dot as a topic level."""

import json

import numpy as np
import psutil
import pytest

import edgefl
from tests.support.fleets import deployed, in_thread, metrics, small_job
from tests.support.rabbitmq import PASSWORD, rabbitmq

DATA = (np.zeros((4, 2)), [0, 1, 0, 1])
RULES = {
    "device-2": (r"^edgefl\.test\.down\.device-2\.", r"^edgefl\.test\.up\.device-2\."),  # no broadcasts
    "mute": (".*", "^$"),
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq"), RULES) as broker:
        yield broker


def login(folder, broker, user):
    folder.mkdir()
    (folder / "credentials.json").write_text(json.dumps({"format": 1, "url": broker.url, "username": user}))
    (folder / "password").write_text(PASSWORD)
    return folder


def test_it_listens_on_loopback_only(broker):
    parents = [psutil.Process(process.pid) for process in broker.processes]
    family = [one for parent in parents for one in (parent, *parent.children(recursive=True))]
    hosts = [each.laddr.ip for one in family for each in one.net_connections() if each.status == psutil.CONN_LISTEN]
    assert len(hosts) >= 4
    assert set(hosts) <= {"127.0.0.1", "::1"}


def test_a_job_finishes_with_broadcasts_with_websockets_and_under_rules_that_forbid_broadcasts(broker, tmp_path):
    job = small_job("model.args.hidden=[256]", "fleet.min_updates=4", "rounds=2")
    job, files = deployed(job, tmp_path / "data")
    ways = {
        "device-0": {"broker": broker.url},
        "device-1": {"broker": broker.url},
        "device-2": {"credentials": login(tmp_path / "login", broker, "device-2")},
        "device-3": {"broker": f"{broker.ws_url}/ws"},
    }
    devices = [
        in_thread(edgefl.join, job="test", id=name, data=files[name], state=tmp_path / name, patience=200, **way)
        for name, way in ways.items()
    ]
    run = edgefl.serve(job, out=tmp_path / "run", broker=broker.url).folder
    assert {device.result(60).read_bytes() for device in devices} == {(run / "model.onnx").read_bytes()}
    assert [line["devices"] for line in metrics(run)] == [4, 4]
    assert metrics(run)[1]["bytes_sent"] < 0.8 * metrics(run)[1]["bytes_down"]
    assert "access to topic 'edgefl.test.down._all.beacon'" in broker.log.read_text()


def test_a_dot_in_an_id_and_a_missing_path_are_named(broker, tmp_path):
    with pytest.raises(edgefl.EdgeflError, match=r'RabbitMQ and NATS cannot carry the dot in "pi\.lab"'):
        edgefl.join(broker=broker.url, job="dots", id="pi.lab", data=DATA, state=tmp_path, patience=0.5)
    with pytest.raises(edgefl.EdgeflError, match="RabbitMQ's is /ws"):
        edgefl.join(broker=broker.ws_url, job="paths", id="pi", data=DATA, state=tmp_path, patience=3)


def test_a_forbidden_publish_is_not_answered_with_a_storm_of_connections(broker, tmp_path):
    with pytest.raises(edgefl.EdgeflError, match="access rules"):
        edgefl.join(credentials=login(tmp_path / "login", broker, "mute"), job="x", data=DATA, patience=4)
    assert 2 <= broker.log.read_text().count("client id: mute@x") <= 14
