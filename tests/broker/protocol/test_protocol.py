"""The hub and the sessions together, on a made-up network with its own clock."""

import heapq
import io
import itertools
import random
from collections import Counter

import pytest

from edgefl_broker.protocol.blob_index import BlobIndex
from edgefl_broker.protocol.hub import Hub
from edgefl_broker.protocol.limits import FLEET_WINDOW
from edgefl_broker.protocol.messages import Chunk, Hello, Offer, Status, Welcome, decode
from edgefl_broker.protocol.orders import Order
from edgefl_broker.protocol.session import Session
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.tasks import BlobName, Kind, Role, Task
from edgefl_broker.protocol.wire import digest_of

SESSION = 7


class BlobStore(BlobIndex):
    def __init__(self):
        super().__init__()
        self.blobs = {}

    def put(self, task, role, data):
        self.blobs[role] = data
        self.add(role, digest_of(data))


class Given:
    """Some tasks that were submitted together."""

    def __init__(self, tasks, orders):
        self.tasks, self.devices = tasks, {order.task.id: order.device for order in orders}

    @property
    def settled(self):
        return self.devices.keys() <= self.tasks.arrivals.keys()

    @property
    def arrivals(self):
        return [(self.devices[task], got) for task, got in self.tasks.arrivals.items() if task in self.devices]


class Network:
    """Each device answers a task with its model reversed. `tamper` may change or drop any message."""

    def __init__(self, devices=1, *, loss=0.0, jitter=0.0, copies=1, seed=0, max_devices=1000, **hello):
        random.seed(seed)
        self.loss, self.jitter, self.copies = loss, jitter, copies
        self.tamper = lambda direction, device, message: message
        self.now, self.flight, self.order = 0.0, [], itertools.count(1)
        self.sent, self.most_chunks, self.largest_chunk, self.worked = Counter(), Counter(), 0, Counter()
        self.spooled = io.BytesIO()
        self.hub = Hub(
            session=SESSION,
            run=1,
            settings="{}",
            spool=Spool(self.spooled),
            heartbeat=5,
            max_devices=max_devices,
            max_chunk=65536,
        )
        self.hub.connected(0.0)
        self.stores = {f"d{number}": BlobStore() for number in range(devices)}
        self.sessions = {name: Session(Hello(**hello), store, 0.0) for name, store in self.stores.items()}
        self.run(lambda: len(self.hub.present()) == min(devices, max_devices))

    def give(self, model, *, reply_limit=1 << 24, round_=1, seconds=1000, to=None):
        name = BlobName.of(model)
        orders = [
            Order(
                device,
                Task(kind=Kind.TRAIN, round=round_, id=SESSION << 32 | next(self.order), blobs={Role.MODEL: name}),
                {name.digest: lambda: model},
                reply_limit,
            )
            for device in to or self.hub.present()
        ]
        self.hub.submit(orders, self.now, self.now + seconds)
        return Given(self.hub.tasks, orders)

    def exchange(self, model, **options):
        exchange = self.give(model, **options)
        self.run(lambda: exchange.settled)
        return [(device, got if isinstance(got, str) else got.read(0, got.length)) for device, got in exchange.arrivals]

    def wait(self, seconds):
        end = self.now + seconds
        self.run(lambda: self.now >= end)

    def run(self, done):
        limit = self.now + 2000
        while not done():
            assert self.now < limit, "the protocol is stuck"
            self.now += 0.025
            while self.flight and self.flight[0][0] <= self.now:
                _, _, direction, device, message = heapq.heappop(self.flight)
                if direction == "up":
                    self.hub.receive(device, message.KIND, message.encode(), self.now)
                elif device in self.sessions:
                    self.sessions[device].receive(message, self.now)
            self.hub.tick(self.now)
            for device, kind, payload in self.hub.outbox:
                self.send("down", device, decode(kind, payload))
            self.hub.outbox.clear()
            for device, session in self.sessions.items():
                self.turn(device, session)
            self.most_chunks |= Counter(entry[2] for entry in self.flight if isinstance(entry[4], Chunk))

    def turn(self, device, session):
        for event in session.events:
            if isinstance(event, Task):
                self.worked[device] += 1
                session.finish(event.id, self.stores[device].blobs[Role.MODEL][::-1])
            elif event.status is Status.RUNNING:
                session.ready(event.session, self.now)
        session.events.clear()
        session.tick(self.now)
        for message in session.outbox:
            self.send("up", device, message)
        session.outbox.clear()

    def send(self, direction, device, message):
        if not isinstance(message, Hello | Welcome):
            self.sent[direction] += len(message.encode())
        if isinstance(message, Chunk):
            self.largest_chunk = max(self.largest_chunk, len(message.data))
        message = self.tamper(direction, device, message)
        for _ in range(self.copies if message else 0):
            if random.random() >= self.loss:
                due = self.now + 0.01 + random.random() * self.jitter
                heapq.heappush(self.flight, (due, next(self.order), direction, device, message))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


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
    network = Network(2)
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
    network = Network(120)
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
    session, rival = network.sessions["d0"], Welcome(status=Status.RUNNING, session=99, run=2, heartbeat=5)
    session.receive(rival, network.now + 1)
    assert session.welcome.session == SESSION
    session.receive(rival, network.now + 60)
    assert session.welcome.session == 99


def test_every_device_learns_the_end_over_a_lossy_link():
    network = Network(5, loss=0.4)
    while not network.hub.all_told:
        network.hub.announce(Status.FAILED, "why")
        network.wait(0.5)
    assert {(one.welcome.status, one.welcome.text) for one in network.sessions.values()} == {(Status.FAILED, "why")}


def test_garbage_from_a_device_is_ignored_and_reported_once(caplog):
    network = Network()
    for kind in ("hello", "offer", "chunk", "nonsense"):
        network.hub.receive("d0", kind, b"\x01\x02", network.now)
    assert caplog.text.count("d0: ignoring a message") == 1
    assert len(network.exchange(noise(100))) == 1


def test_a_device_back_from_a_long_outage_gets_its_task_as_soon_as_it_is_ready():
    network = Network()
    del network.sessions["d0"]
    exchange = network.give(noise(100))
    network.wait(30)  # by now the task is repeated only every ten seconds
    network.sessions["d0"], back = Session(Hello(boot=2), network.stores["d0"], network.now), network.now
    network.sessions["d0"].connected(back)
    network.run(lambda: exchange.settled)
    assert network.now - back < 1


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
