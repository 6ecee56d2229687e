"""`predict --publish` on a real broker."""

import json
import queue
from contextlib import contextmanager
from itertools import islice

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgefl.commands.predict.following import follow
from edgefl.commands.predict.publishing import published
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.sources.topics import Topic
from tests.edgefl.commands.test_predict import other_model, run_predict
from tests.support.brokers import Mosquitto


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
    with published(Topic.parse(f"{broker.url}/results"), state, live=True) as output:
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
