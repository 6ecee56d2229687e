"""A round waits only for devices that can still answer, and one id is one device."""

import pytest

from edgefl_broker.protocol.messages import Chunk, Hello, IdClaim, Offer, Presence, Status, Welcome, decode
from edgefl_broker.protocol.wire import VERSION, digest_of
from tests.support.network import SESSION, Network, noise


def stuck(devices=2):
    """A fleet whose devices have a task in hand, and do not answer it."""
    network = Network(devices)
    network.answer = lambda blobs: None
    given = network.give(noise(100), seconds=120)
    network.wait(1)
    return network, given


def test_four_missed_heartbeats_end_the_wait_for_that_device_alone():
    network, given = stuck()
    del network.sessions["d0"]
    network.run(lambda: given.arrivals)
    assert 20 <= network.now - network.hub.peers["d0"].last_seen < 20.5
    assert given.arrivals == [("d0", None)]
    assert network.hub.absent() == {"d0": "it has missed four heartbeats"}


def test_a_goodbye_ends_the_wait_at_once_and_a_restart_is_welcomed_at_once():
    network, given = stuck()
    network.sessions["d0"].leave("its battery is\nflat")
    network.turn("d0", network.sessions.pop("d0"))
    network.wait(0.1)
    assert given.arrivals == [("d0", None)]
    assert network.hub.absent() == {"d0": "it has left: its battery is flat"}
    late = network.give(noise(100), to=["d0"])  # chosen just before it left
    assert late.arrivals == [("d0", None)]
    network.start("d0", boot=2)
    network.wait(0.3)
    assert "d0" in network.hub.present()


def test_a_device_that_restarts_onto_unreadable_data_is_not_waited_for_and_gives_its_reason():
    network, given = stuck(1)
    session = network.start("d0", boot=2)
    session.ready = lambda *_: session.unready('row 7: "temp" is "n/a".', network.now)
    network.wait(3)
    assert given.arrivals == [("d0", None)]
    assert network.hub.unready() == {"d0": 'row 7: "temp" is "n/a"'}
    del session.ready
    session.ready(SESSION, network.now)
    network.wait(0.2)
    assert (list(network.hub.present()), network.hub.unready()) == (["d0"], {})


def test_a_pause_of_the_coordinator_itself_loses_no_device():
    network, given = stuck()
    network.now += 60
    network.hub.tick(network.now)  # before it has read what waited for it
    network.wait(1)
    assert not given.arrivals


@pytest.mark.parametrize(("compiles", "deadline"), [(0.1, 10), (100, 110), (1000, 310)])
def test_a_tasks_time_does_not_run_while_its_device_compiles_for_five_minutes_at_most(compiles, deadline):
    network = Network()
    network.answer, start = lambda blobs: None, network.now
    given = network.give(noise(100), seconds=10)
    network.run(lambda: network.worked)
    while not given.arrivals:
        network.sessions["d0"].compiling(network.now < start + compiles, network.now)
        network.wait(0.1)
    assert network.now - start == pytest.approx(deadline, abs=1)


def test_a_welcome_that_answers_an_earlier_boot_is_not_taken_for_settings_or_a_refusal():
    network = Network()
    session = network.start("d0", boot=2)
    session.receive(Welcome(status=Status.RUNNING, session=SESSION, run=1, heartbeat=5), network.now)
    session.receive(Welcome(status=Status.REFUSED, session=SESSION, run=1, heartbeat=5, boot=0), network.now)
    assert not session.events
    network.run(lambda: network.hub.peers["d0"].hello.boot == 2 and network.hub.present())
    assert network.told["d0"][-1].text == "{}"


@pytest.mark.parametrize("seed", range(5))
def test_a_second_device_under_one_id_is_told_and_never_joins(seed, caplog):
    network, model = Network(jitter=0.1, seed=seed, boot=1), noise(50_000)
    network.start("d0+", boot=2)
    assert network.exchange(model) == [("d0", model[::-1])]
    network.wait(10)
    assert set(network.told["d0+"]) == {IdClaim(1, settled=True)}
    assert (len(network.told["d0"]), network.worked) == (1, {"d0": 1})
    assert list(network.hub.contested(network.now)) == ["d0"]
    assert caplog.text.count("d0: a second device is using this id") == 1
    network.sessions["d0+"].leave("")
    network.wait(0.1)
    assert list(network.hub.present()) == ["d0"]


def test_a_device_that_was_paused_gets_its_id_back():
    network = Network(boot=1)
    first = network.sessions.pop("d0")
    network.start("d0+", boot=2)
    network.wait(5)
    assert network.hub.present()["d0"].boot == 2
    network.sessions["d0"] = first
    network.wait(10)
    assert network.hub.present()["d0"].boot == 1
    assert IdClaim(1, settled=True) in network.told["d0+"]
    assert not [news for news in network.told["d0"] if isinstance(news, IdClaim)]


@pytest.mark.parametrize(
    "message", [Hello(presence=Presence.READY, session=SESSION), Offer(1, 1, bytes(16))], ids=["hello", "offer"]
)
def test_a_device_in_a_loop_is_named_and_ignored_until_it_stops(message, caplog):
    network, given = stuck()
    for _ in range(5000):
        network.hub.receive("d0", message.KIND, message.encode(), network.now)
    assert len(network.hub.outbox.ready) < 310
    assert given.arrivals == [("d0", None)]
    assert list(network.hub.present()) == ["d1"]
    assert "in a loop" in network.hub.absent()["d0"]
    assert (caplog.text.count("in a loop"), "d1" in caplog.text) == (1, False)
    network.wait(40)
    assert sorted(network.hub.present()) == ["d0", "d1"]


@pytest.mark.parametrize("version", [VERSION - 1, VERSION + 1])
def test_a_device_of_another_version_is_refused_in_its_own_and_named_once(version, caplog):
    hub = Network().hub
    for now in range(3):
        hub.receive("old", "hello", bytes([version, 1, 2, 3]), now)
    device, kind, payload = hub.outbox.ready[-1]
    welcome = decode(kind, bytes([VERSION]) + payload[1:])
    assert (device, payload[0], welcome.status) == ("old", version, Status.REFUSED)
    assert f"device speaks protocol version {version}, and the coordinator {VERSION}" in welcome.text
    assert (caplog.text.count(welcome.text), hub.other_versions) == (1, {"old": welcome.text})
    hub.receive("old", "hello", Hello().encode(), 3)
    assert not hub.other_versions


@pytest.mark.parametrize(("streamed", "arrives"), [(True, True), (False, False)])
def test_a_reply_that_is_made_while_it_is_pulled_has_the_tasks_time_for_each_piece(streamed, arrives):
    network, body = Network(), noise(3000)
    reply = body + digest_of(body)
    name = bytes(8) + b"anything" if streamed else digest_of(reply)
    network.answer, given = lambda blobs: None, network.give(noise(100), seconds=10)
    network.run(lambda: network.worked)
    tasks = network.hub.tasks
    tasks.receive("d0", Offer(network.sessions["d0"].task_id, len(reply), name), 0, network.now)
    for offset in range(0, len(reply), 1000):
        network.wait(6)
        tasks.receive("d0", Chunk(name, offset, reply[offset : offset + 1000]), 0, network.now)
    network.wait(1)
    assert (given.arrivals != [("d0", None)]) == arrives
