"""A model leaves the coordinator once, and transfers keep to a rate limit."""

import pytest

from edgefl_broker.protocol.capabilities import EVERYTHING, Capability
from edgefl_broker.protocol.messages import Chunk, Welcome
from edgefl_broker.protocol.tasks import Role
from edgefl_broker.protocol.topics import EVERYONE
from tests.support.network import Network, noise

MODEL = noise(2**20)
DEAF = EVERYTHING - {Capability.BROADCAST}
HUB = ("down", "")


def delivered(network, model=MODEL, **options):
    """The seconds until every device has the model and has answered, and the models' worth that the hub published."""
    network.answer = lambda blobs: b"whole" if model in blobs.values() else b"wrong"
    start, before = network.now, network.sent["down"]
    assert {reply for _, reply in network.exchange(model, **options)} == {b"whole"}
    return network.now - start, (network.sent["down"] - before) / len(model)


def test_a_hundred_devices_get_a_model_that_is_published_once_and_counted_for_each():
    network = Network(100)
    assert delivered(network)[1] < 1.02
    traffic = network.hub.traffic
    assert (traffic.sent, traffic.resent) == (network.sent["down"], 0)
    assert traffic.down == pytest.approx(100 * len(MODEL), rel=0.002)


def test_devices_that_are_not_asked_or_hold_the_model_receive_none_of_it():
    network = Network(6)
    delivered(network, to=["d0", "d1"])
    assert delivered(network, to=["d0", "d1", "d2", "d3"])[1] < 1.01
    assert +network.received == {f"d{number}": len(MODEL) for number in range(4)}


def test_devices_that_cannot_listen_get_theirs_one_by_one_in_the_same_round():
    network = Network(5)
    for name in ("old", "older"):
        network.start(name, capabilities=DEAF)
    for name in ("phone", "tablet"):
        network.start(name, max_chunk=3900)
    network.wait(1)
    assert delivered(network)[1] == pytest.approx(4, abs=0.05)
    assert set(network.received.values()) == {len(MODEL)}


def test_rules_that_forbid_broadcasts_cost_no_time_and_few_beacons():
    plain, forbidden = Network(3, capabilities=DEAF), Network(3, rules=False)
    assert delivered(forbidden) == pytest.approx(delivered(plain), rel=0.01)
    forbidden.wait(30)
    forbidden.tamper = lambda direction, device, message: pytest.fail("a beacon") if device == EVERYONE else message
    forbidden.wait(30)


def test_a_device_whose_broadcasts_stop_arriving_is_still_served():
    network = Network(3)
    network.rules = False
    assert delivered(network, noise(100_000))[0] < 20


def test_what_is_private_is_never_broadcast():
    assert delivered(Network(3), role=Role.SHARED_SAMPLES)[1] >= 3


def test_devices_pull_only_what_they_missed():
    network, dropped = Network(10), []
    arrive = network.arrive

    def drop_one(direction, device, message, level):
        if (direction, device) == ("last mile", "d3") and getattr(message, "offset", 0) > 500_000 and not dropped:
            dropped.append(message)
        else:
            arrive(direction, device, message, level)

    network.arrive = drop_one
    assert delivered(network)[1] < 1.05
    assert dropped


@pytest.mark.parametrize("seed", range(3))
def test_a_lossy_broadcast_still_reaches_everyone(seed):
    assert delivered(Network(8, loss=0.1, jitter=0.1, seed=seed), noise(300_000))[1] < 12


@pytest.mark.parametrize("speed", [20_000, 55_000, 100_000, 200_000])
def test_a_slow_link_is_not_swamped_and_holds_the_others_up_only_briefly(speed):
    network, model = Network(5), MODEL * 4
    network.speeds["d0"], start = speed, network.now
    network.answer = lambda blobs: b"whole"
    given = network.give(model)
    network.run(lambda: given.arrivals)
    assert network.now - start < 10
    network.run(lambda: given.settled)
    assert network.longest_queue["d0"] < 6
    assert network.received["d0"] < 1.02 * len(model)
    assert network.sent["down"] < 2.02 * len(model)
    assert network.now - start < 1.3 * len(model) / speed + 5


def test_devices_that_stall_now_and_then_stay_in_step():
    network, turn, arrive, piles = Network(20), Network.turn, Network.arrive, {}

    def stalled(device):
        return (network.now + int(device[1:]) * 0.37) % 2 < 0.9

    def arrive_later(direction, device, message, level):
        if direction == "last mile" and device in network.sessions and stalled(device):
            piles.setdefault(device, []).append(message)
        else:
            arrive(network, direction, device, message, level)

    def turn_unless_stalled(device, session):
        if not stalled(device):
            for message in piles.pop(device, ()):
                session.receive(message, network.now)
            turn(network, device, session)

    network.arrive, network.turn = arrive_later, turn_unless_stalled
    assert delivered(network)[1] < 1.1


def test_a_dead_device_holds_a_broadcast_up_once():
    network = Network(4)
    del network.sessions["d0"]
    network.give(MODEL, to=["d0"])
    assert delivered(network, to=["d1", "d2", "d3"])[0] < 4


def test_at_15_publishes_a_second_a_hundred_devices_get_a_mebibyte_within_a_minute():
    network = Network(100, limit=15)
    seconds, models = delivered(network)
    assert network.now < 60  # joining included
    assert (seconds < 30, models < 1.1, network.longest_queue[HUB] < 1.5) == (True, True, True)


def test_under_a_limit_devices_that_are_served_one_by_one_get_whole_chunks():
    network = Network(12, limit=15, rules=False)
    least = 12 * 32 / 15
    assert delivered(network)[0] < least * 1.5
    assert network.longest_queue[HUB] < 1.5


@pytest.mark.parametrize("rate", [1, 15])
def test_a_limited_device_uploads_in_whole_chunks(rate):
    network = Network(rate=rate)
    assert network.exchange(MODEL) == [("d0", MODEL[::-1])]
    assert network.now < (32 + 16) / rate * 1.5 + 3  # its chunks and its pulls
    assert network.hub.traffic.resent < 1000


def test_welcomes_take_a_fifth_of_a_limit_and_no_device_is_lost():
    network, welcomes = Network(60, limit=15), []
    network.wait(30)
    network.tamper = lambda _, __, message: welcomes.append(message) or message
    network.wait(100)
    assert sum(isinstance(message, Welcome) for message in welcomes) < 0.22 * 15 * 100
    assert not any(isinstance(message, Chunk) for message in welcomes)
    assert len(network.hub.present()) == 60
