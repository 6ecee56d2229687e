"""Tasks and replies between the hub and devices, on a made-up network."""

import pytest

from edgefl_broker.protocol.limits import FLEET_WINDOW
from edgefl_broker.protocol.messages import Chunk, Hello, Offer, Status, Welcome
from edgefl_broker.protocol.session import Session
from tests.support.network import SESSION, Network, noise


@pytest.mark.parametrize("seed", range(5))
def test_lost_repeated_and_reordered_messages_count_each_reply_once(seed):
    network = Network(3, loss=0.3, jitter=0.4, copies=2, seed=seed)
    for round_ in (1, 2):
        model = noise(60_000, round_)
        assert sorted(network.exchange(model, round_=round_)) == [
            (device, model[::-1]) for device in ("d0", "d1", "d2")
        ]
    assert set(network.worked.values()) == {2}


def test_a_good_link_counts_every_payload_byte_and_resends_none():
    network = Network(2, rules=False)
    network.exchange(noise(300_000))
    network.wait(1)
    traffic = network.hub.traffic
    assert (traffic.up, traffic.down, traffic.resent) == (network.sent["up"], network.sent["down"], 0)


@pytest.mark.parametrize("way", ["up", "down"])
def test_only_a_missing_chunk_travels_again(way):
    network, dropped = Network(), []

    def drop_one(direction, device, message):
        if direction == way and isinstance(message, Chunk) and message.offset > 100_000 and not dropped:
            dropped.append(len(message.data))
            return None
        return message

    network.tamper = drop_one
    model = noise(400_000)
    assert network.exchange(model) == [("d0", model[::-1])]
    assert len(model) + dropped[0] < network.sent[way] < len(model) + dropped[0] + 3000
    assert dropped[0] <= network.hub.traffic.resent < dropped[0] + 200


@pytest.mark.parametrize("way", ["up", "down"])
def test_a_damaged_chunk_is_caught_by_the_checksum(way):
    network, damaged = Network(), []

    def damage_one(direction, device, message):
        if direction == way and isinstance(message, Chunk) and not damaged:
            damaged.append(message)
            return Chunk(message.digest, message.offset, bytes(len(message.data)))
        return message

    network.tamper = damage_one
    model = noise(20_000)
    assert network.exchange(model) == [("d0", model[::-1])]
    assert damaged


def test_a_blob_that_a_device_holds_does_not_travel_again():
    network, model = Network(), noise(50_000)
    network.exchange(model)
    before = network.sent["down"]
    network.exchange(model, round_=2)
    assert network.sent["down"] - before < 500


def test_a_large_fleet_stays_within_the_window_each_way():
    network = Network(120, rules=False)
    assert len(network.exchange(noise(30_000))) == 120
    assert FLEET_WINDOW // 2 < network.most_chunks["up"] <= FLEET_WINDOW
    assert FLEET_WINDOW // 2 < network.most_chunks["down"] <= FLEET_WINDOW


def test_chunks_keep_to_the_size_that_a_device_states():
    network, model = Network(max_chunk=256), noise(9_000)
    assert network.exchange(model) == [("d0", model[::-1])]
    assert network.largest_chunk == 256


def test_an_oversized_reply_is_refused_before_it_travels():
    network = Network()
    [(_, reason)] = network.exchange(noise(50_000), reply_limit=1000)
    assert "limit for this task is 1,000" in reason
    assert network.sent["up"] < 1000


def test_a_reply_to_an_earlier_round_is_never_counted():
    network = Network()
    network.tamper = lambda direction, device, message: None if isinstance(message, Offer) else message
    late = network.give(noise(1000, 1))
    network.run(lambda: network.worked["d0"])
    network.tamper = lambda direction, device, message: message if direction == "up" else None
    network.hub.tasks.cancel(late.devices)
    model = noise(1000, 2)
    exchange = network.give(model, round_=2)
    network.wait(5)  # the device still offers its old reply, and hears nothing
    assert not exchange.arrivals
    network.tamper = lambda direction, device, message: message
    network.run(lambda: exchange.settled)
    assert not late.arrivals
    assert [region.read(0, region.length) for _, region in exchange.arrivals] == [model[::-1]]


def test_a_device_that_restarts_gets_its_task_again():
    network, model = Network(), noise(200_000)
    exchange = network.give(model)
    network.run(lambda: network.sent["down"] > 50_000)
    network.sessions["d0"] = Session(Hello(boot=2), network.stores["d0"], network.now)
    network.run(lambda: exchange.settled)
    assert len(exchange.arrivals) == 1


def test_a_silent_device_is_left_out_until_it_speaks():
    network = Network(2)
    session = network.sessions.pop("d1")
    network.wait(25)
    assert list(network.hub.present()) == ["d0"]
    network.sessions["d1"] = session
    network.wait(1)
    assert sorted(network.hub.present()) == ["d0", "d1"]


def test_an_outage_of_the_coordinators_own_link_loses_no_device():
    network = Network(2)
    network.hub.disconnected()
    network.loss = 1.0
    network.wait(60)
    network.hub.connected(network.now)
    network.wait(1)
    assert len(network.hub.present()) == 2


def test_devices_past_the_cap_are_refused_with_the_reason():
    network = Network(3, max_devices=2)
    refused = [
        session.welcome.text for session in network.sessions.values() if session.welcome.status is Status.REFUSED
    ]
    assert len(refused) == 1
    assert "fleet.max_devices" in refused[0]
    assert len(network.hub.peers) == 2


def test_a_device_stays_with_its_run_while_that_is_alive():
    network = Network()
    session, rival = network.sessions["d0"], Welcome(status=Status.RUNNING, session=99, run=2, heartbeat=5, text="{}")
    session.receive(rival, network.now + 1)
    assert session.welcome.session == SESSION
    session.receive(rival, network.now + 60)
    assert session.welcome.session == 99


def test_every_device_learns_the_end_over_a_lossy_link():
    network = Network(5, loss=0.4)
    while not network.hub.all_told:
        network.hub.announce(Status.FAILED)
        network.wait(0.5)
    assert {(one.welcome.status, one.welcome.text) for one in network.sessions.values()} == {(Status.FAILED, "")}


def test_garbage_from_a_device_is_ignored_and_reported_once(caplog):
    network = Network()
    for kind in ("hello", "offer", "chunk", "nonsense"):
        network.hub.receive("d0", kind, b"\x02\x02", network.now)
    assert caplog.text.count("d0: ignoring a message") == 1
    assert len(network.exchange(noise(100))) == 1


def test_a_device_back_from_an_outage_gets_its_task_as_soon_as_it_is_ready():
    network = Network()
    del network.sessions["d0"]
    exchange = network.give(noise(100))
    network.wait(16)  # by now the task is repeated only every ten seconds
    network.sessions["d0"], back = Session(Hello(boot=2), network.stores["d0"], network.now), network.now
    network.sessions["d0"].connected(back)
    network.run(lambda: exchange.settled)
    assert network.now - back < 2  # a second of which the earlier boot has, to show that it lives


def test_a_task_stays_open_while_other_devices_do_several():
    network, slow_model = Network(2), noise(30_000)
    session = network.sessions.pop("d1")
    slow = network.give(slow_model, to=["d1"])
    for round_ in (1, 2, 3):
        model = noise(30_000, round_)
        assert network.exchange(model, round_=round_, to=["d0"]) == [("d0", model[::-1])]
    network.sessions["d1"] = session
    network.run(lambda: slow.settled)
    assert [region.take() for _, region in slow.arrivals] == [slow_model[::-1]]


def test_each_task_ends_in_silence_at_its_own_deadline():
    network = Network(2)
    network.sessions.clear()
    soon, later = network.give(b"a", to=["d0"], seconds=2), network.give(b"b", to=["d1"], seconds=9)
    network.wait(3)
    assert (soon.arrivals, later.arrivals) == ([("d0", None)], [])
    assert list(network.hub.present()) == ["d1"]


def test_the_spool_does_not_grow_with_the_rounds():
    network, sizes = Network(3), []
    for round_ in range(1, 8):
        given = network.give(noise(20_000, round_), round_=round_)
        network.run(lambda given=given: given.settled)
        network.hub.tasks.cancel(given.devices)
        sizes.append(len(network.spooled.getvalue()))
    assert sizes[-1] == sizes[0]
