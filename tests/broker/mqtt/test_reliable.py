import pytest
from paho.mqtt import publish as paho

from edgefl_broker.admin.embedded import embedded_broker
from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt import link as link_module
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.connection import MAX_READINGS
from edgefl_broker.mqtt.link import Delivered, Link, LoggedIn, Received, Refused, Skipped
from tests.support.brokers import Mosquitto
from tests.support.links import PATIENCE, connected, events_until, received, until


def send(broker, *payloads):
    paho.multiple([("a", payload, 1) for payload in payloads], "127.0.0.1", broker.port)


def answers(link, count):
    def of(events):
        return [event for event in events if isinstance(event, Delivered | Refused)]

    return of(events_until(link, lambda events: len(of(events)) >= count))


def test_a_publish_is_acknowledged_or_refused_by_its_token(tmp_path):
    (rules := tmp_path / "rules").write_text("topic readwrite allowed\n")
    with Mosquitto(tmp_path, f"acl_file {rules}") as broker, Link(Access(broker.url), "a", [], reliable=True) as link:
        room = connected(link).room
        assert link.deliver("allowed", b"", "one") and link.deliver("forbidden", b"", "two")
        assert answers(link, 2) == [Delivered("one"), Refused("two", "not authorized")]
        assert link.room == room == 20  # as Mosquitto asks
        broker.kill()
        until(lambda: not link.deliver("allowed", b"", "offline"))


def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1(monkeypatch):
    monkeypatch.setattr(link_module, "_MQTT5_SECONDS", 0.2)
    with embedded_broker() as url, Link(Access(url), "a", ["a"], persistent=True) as link:
        assert connected(link).deliver("a", b"hello", 7)
        events = events_until(link, lambda events: len(events) >= 2)
        assert set(events) == {Delivered(7), Received("a", b"hello")}


def test_a_session_gives_again_just_what_was_not_acknowledged(tmp_path):
    with Mosquitto(tmp_path) as broker:
        with Link(Access(broker.url), "a", ["a"], persistent=True) as link:
            connected(link)
            send(broker, b"1")
            received(link, 1)
            link.acknowledge()
            send(broker, b"2")
            (unsafe,) = received(link, 1)
        send(broker, b"3")
        with Link(Access(broker.url), "a", ["a"], persistent=True) as link:
            events = events_until(link, lambda events: Received("a", b"3") in events)
    assert events[:3] == [LoggedIn(resumed=True), Received("a", b"2"), Received("a", b"3")]
    assert (events[1].packet, events[1].again, events[2].again) == (unsafe.packet, True, False)


def test_a_message_that_is_too_large_is_counted_and_does_not_come_again(tmp_path):
    with Mosquitto(tmp_path) as broker:
        with Link(Access(broker.url), "a", ["a"], persistent=True) as link:
            connected(link)
            send(broker, bytes(2 * MAX_READINGS), bytes(MAX_READINGS + 1), bytes(MAX_READINGS))
            *skipped, last = events_until(link, lambda events: events and isinstance(events[-1], Received))
            link.acknowledge()
        assert sum(event.count for event in skipped) == 2 and last.payload == bytes(MAX_READINGS)
        assert {event.why for event in skipped if isinstance(event, Skipped)} == {"too large"}
        send(broker, b"next")
        with Link(Access(broker.url), "a", ["a"], persistent=True) as link:
            assert received(link, 1) == [Received("a", b"next")]


def test_a_full_inbox_leaves_messages_with_the_broker(tmp_path, monkeypatch):
    monkeypatch.setattr(link_module, "MAX_BACKLOG", 10_000)
    with Mosquitto(tmp_path) as broker, Link(Access(broker.url), "a", ["a"], persistent=True) as link:
        connected(link)
        send(broker, *(payloads := [b"%d" % number for number in range(60)]))
        got = {}
        while len(got) < len(payloads):
            got |= {event.payload: None for event in events_until(link, bool) if isinstance(event, Received)}
            link.acknowledge()
    assert list(got) == payloads


@pytest.mark.parametrize("kind", ["reliable", "patient"])
def test_a_refused_login_is_tried_again(tmp_path, kind):
    broker = Mosquitto(tmp_path)
    config = broker.config.read_text()
    broker.config.write_text(config.replace("anonymous true", "anonymous false"))
    with broker, Link(Access(broker.url), "a", [], reliable=kind == "reliable", patient=kind == "patient") as link:
        until(lambda: link.refused and "refused a client with no login" in link.problem)
        if kind == "patient":
            with Link(Access(broker.url), "b", []) as plain, pytest.raises(EdgeflError, match="refused"):
                plain.poll(PATIENCE)
        broker.config.write_text(config)
        broker.kill(), broker.start()
        assert not connected(link).refused
