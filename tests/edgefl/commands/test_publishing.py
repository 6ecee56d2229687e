"""`predict --publish` on a real broker."""

import json
import queue
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest
from paho.mqtt import publish
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgefl.commands.predict.following import follow
from edgefl.commands.predict.publishing import published
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.live.topic_watch import recorded_feed
from edgefl_device.data.sources.topics import Topic
from tests.edgefl.commands.test_predict import other_model, run_predict
from tests.support.brokers import Mosquitto
from tests.support.fleets import until


@contextmanager
def subscriber(broker):
    """Yields a function that gives the next messages."""
    client, got = Client(CallbackAPIVersion.VERSION2), queue.Queue()
    client.on_subscribe = lambda *_: got.put(None)
    client.on_message = lambda _client, _data, message: got.put((message.qos, json.loads(message.payload)))
    client.connect("127.0.0.1", broker.port)
    client.subscribe("results", 1)
    client.loop_start()
    got.get(timeout=20)

    def take(count):
        levels, messages = zip(*(got.get(timeout=20) for _ in range(count)), strict=True)
        assert set(levels) == {1}
        return messages

    try:
        yield take
    finally:
        client.disconnect()
        client.loop_stop()


@pytest.fixture(autouse=True)
def _saving_at_every_turn(monkeypatch):
    monkeypatch.setattr("edgefl_device.data.live.feed._TAKEN_SECONDS", 0)
    monkeypatch.setattr("edgefl.commands.predict.folder_marks._SAVE_SECONDS", 0)


@pytest.fixture
def model(tmp_path):
    return other_model(tmp_path / "m.onnx", "anomaly", ["anomaly"], ["a"])


def test_a_whole_file_is_published_with_the_same_ids_each_time_and_no_reading(tmp_path, model):
    (tmp_path / "new.csv").write_text("t,a\n" + "".join(f"{n},{n % 4 // 2}\n" for n in range(400)))
    with Mosquitto(tmp_path) as broker, subscriber(broker) as take:
        for _ in range(2):
            run_predict(model, tmp_path / "new.csv", "--publish", f"{broker.url}/results", "--state", tmp_path)
        first, second = take(200), take(200)
    assert first == second and len({message.pop("id") for message in first}) == 200
    assert list(first) == [
        {"time": n, "prediction": "anomaly" if n % 4 == 3 else "normal", "score": n % 4 - 1, "row": n + 2}
        for n in range(1, 400, 2)
    ]


def test_a_publish_that_the_brokers_rules_forbid_is_an_error(tmp_path, model):
    (tmp_path / "new.csv").write_text("t,a\n0,1\n1,1\n")
    (tmp_path / "rules").write_text("topic readwrite other\n")
    refused = pytest.raises(EdgeflError, match=r'refuses messages to "results" \(not authorized')
    with Mosquitto(tmp_path, f"acl_file {tmp_path / 'rules'}") as broker, refused:
        run_predict(model, tmp_path / "new.csv", "--publish", f"{broker.url}/results", "--state", tmp_path)


@contextmanager
def publishing(broker, model, data, state):
    """Yields a function that lets the process take a few turns."""
    state.mkdir(exist_ok=True)
    batches = follow(model, str(data), ["data.time="], state)
    with published(Topic.parse(f"{broker.url}/results"), state, live=True, files=Path(data).is_dir()) as output:
        yield lambda turns=6: [output.send(batch) for batch in islice(batches, turns)]
        batches.close()


def add(log, windows):
    with log.open("a") as file:
        file.write("1\n1\n" * windows)


def test_only_what_arrives_while_it_follows_is_given_the_time_and_a_rotated_log_gets_new_ids(tmp_path, model):
    (log := tmp_path / "log.csv").write_text("a\n1\n1\n")
    with Mosquitto(tmp_path) as broker, subscriber(broker) as take:
        with publishing(broker, model, log, tmp_path / "state") as go_on:
            go_on()
            add(log, 1)
            go_on()
            log.rename(tmp_path / "log.csv.1")
            log.write_text("a\n2\n2\n1\n1\n")
            go_on()
        got = take(4)
    assert [(message["row"], bool(message["time"])) for message in got] == [(3, False), (5, True), (3, True), (5, True)]
    assert len({message["id"] for message in got}) == 4


@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_restart_sends_what_waited_and_what_came_meanwhile_and_nothing_old(tmp_path, model, whole_folder):
    (tmp_path / "logs").mkdir()
    (log := tmp_path / "logs/log.csv").write_text("a\n5\n5\n")
    data, state = log.parent if whole_folder else log, tmp_path / "state"
    with Mosquitto(tmp_path) as broker:
        with subscriber(broker) as take, publishing(broker, model, data, state) as go_on:
            go_on()
            assert take(1)[0]["row"] == 3
        broker.kill()
        add(log, 1)
        with publishing(broker, model, data, state) as go_on:
            go_on()
        add(log, 1)
        log.rename(log.with_name("log.1.csv") if whole_folder else log.with_name("log.csv.1"))
        log.write_text("a\n2\n2\n")
        with subscriber(broker.start()) as take:
            with publishing(broker, model, data, state) as go_on:
                go_on()
            publish.single("results", '{"row": "end", "score": 0}', 1, hostname="127.0.0.1", port=broker.port)
            got = [(message["row"], message["score"]) for message in take(4)]
    assert got[0] == (5, 2) and sorted(got[1:3]) == [(3, 4), (7, 2)] and got[3] == ("end", 0)


def test_readings_that_came_on_a_topic_meanwhile_are_scored_under_the_header_that_the_device_saw(tmp_path, model):
    def send(*payloads):
        publish.multiple([("readings", payload, 1) for payload in payloads], "127.0.0.1", broker.port)

    def is_subscribed(count):
        return broker.log.read_text().count(" 1 readings") >= count

    with Mosquitto(tmp_path, "log_type subscribe") as broker, subscriber(broker) as take:
        readings = f"{broker.url}/readings"
        with recorded_feed(Topic.parse(readings), None, device := tmp_path / "device", 0):
            until(lambda: is_subscribed(1))
            send("b,a", "0,0")
            until(lambda: any(b"0,0" in file.read_bytes() for file in device.rglob("*.log")))
        model.rename(device / "model.onnx")
        with publishing(broker, device, readings, tmp_path / "state") as go_on:
            until(lambda: go_on(1) and is_subscribed(2))
            send("9,1", "9,1", "9,2")
            go_on(10)
        send("9,2", "9,3", "9,3")
        with publishing(broker, device, readings, tmp_path / "state") as go_on:
            go_on(12)
        assert [message["score"] for message in take(3)] == [2, 4, 6]
