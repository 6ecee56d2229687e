"""The hub and devices' sessions together, on a made-up network with its own clock."""

import heapq
import io
import itertools
import random
from collections import Counter, defaultdict

from edgefl_broker.protocol.blob_index import BlobIndex
from edgefl_broker.protocol.hub import Hub
from edgefl_broker.protocol.messages import Beacon, Chunk, Hello, IdClaim, Status, Welcome, decode
from edgefl_broker.protocol.orders import Order
from edgefl_broker.protocol.session import Session
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.tasks import BlobName, Kind, Role, Task
from edgefl_broker.protocol.topics import EVERYONE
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
    """Each device answers a task with its model reversed. `tamper` may change or drop any message.

    A session under "d0+" is a second device that calls itself "d0". `rules` says whether the broker passes broadcasts
    on. `limit` spaces the hub's publishes as a link does, and `speeds` gives some devices' bytes a second downward.
    """

    def __init__(
        self, devices=1, *, loss=0.0, jitter=0.0, copies=1, seed=0, max_devices=1000, rules=True, limit=0.0, **hello
    ):
        random.seed(seed)
        self.loss, self.jitter, self.copies, self.rules, self.speeds = loss, jitter, copies, rules, {}
        self.tamper = lambda direction, device, message: message
        self.answer = lambda blobs: blobs[Role.MODEL][::-1]
        self.now, self.flight, self.order, self.free_at = 0.0, [], itertools.count(1), defaultdict(float)
        self.sent, self.most_chunks, self.largest_chunk, self.worked = Counter(), Counter(), 0, Counter()
        self.received, self.told, self.longest_queue = Counter(), defaultdict(list), Counter()
        self.spooled = io.BytesIO()
        self.hub = Hub(
            session=SESSION,
            run=1,
            settings="{}",
            spool=Spool(self.spooled),
            heartbeat=5,
            max_devices=max_devices,
            max_chunk=65536,
            rate=limit,
        )
        self.hub.connected(0.0)
        self.stores, self.sessions = {}, {}
        for number in range(devices):
            self.start(f"d{number}", **hello)
        self.run(lambda: len(self.hub.present()) == min(devices, max_devices))
        self.wait(0.2 + self.hub.outbox.spacing(devices + 20))  # for the next beacon

    def start(self, device, **hello):
        self.sessions[device] = Session(Hello(**hello), self.stores.setdefault(device, BlobStore()), self.now)
        return self.sessions[device]

    def give(self, model, *, reply_limit=1 << 24, round_=1, seconds=1000, to=None, role=Role.MODEL):
        name = BlobName.of(model)
        orders = [
            Order(
                device,
                Task(kind=Kind.TRAIN, round=round_, id=SESSION << 32 | next(self.order), blobs={role: name}),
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
                self.arrive(*heapq.heappop(self.flight)[2:])
            self.hub.tick(self.now)
            for device, level, payload in self.hub.outbox.ready:
                self.send("down", device, decode(level.partition("-")[0], payload), level)
            self.hub.outbox.ready.clear()
            for device, session in self.sessions.items():
                self.turn(device, session)
            self.most_chunks |= Counter(entry[2] for entry in self.flight if isinstance(entry[4], Chunk))

    def arrive(self, direction, device, message, level):
        if direction == "up":
            self.hub.receive(device.rstrip("+"), message.KIND, message.encode(), self.now)
        elif direction == "down":  # at the broker
            if device == EVERYONE:
                receivers = [name for name, one in self.sessions.items() if self.rules and level in one.channels]
            else:
                receivers = [device, f"{device}+"]
            for name in receivers:
                if device == EVERYONE and random.random() < self.loss:
                    continue
                if name in self.speeds:
                    due = self.queue(name, len(message.encode()) / self.speeds[name])
                    heapq.heappush(self.flight, (due, next(self.order), "last mile", name, message, level))
                else:
                    self.arrive("last mile", name, message, level)
        elif device in self.sessions:
            self.received[device] += len(message.data) if isinstance(message, Chunk) else 0
            self.sessions[device].receive(message, self.now)

    def queue(self, link, seconds):
        """When a message that occupies that link for so long has passed it."""
        self.free_at[link] = max(self.free_at[link], self.now) + seconds
        self.longest_queue[link] = max(self.longest_queue[link], self.free_at[link] - self.now)
        return self.free_at[link]

    def turn(self, device, session):
        for event in session.events:
            if isinstance(event, Task):
                self.worked[device] += 1
                if reply := self.answer(self.stores[device].blobs):
                    session.finish(event.id, reply)
            else:
                self.told[device].append(event)
                if isinstance(event, Welcome) and event.status is Status.RUNNING:
                    session.ready(event.session, self.now)
        session.events.clear()
        session.tick(self.now)
        for message in session.outbox:
            self.send("up", device, message)
        session.outbox.clear()

    def send(self, direction, device, message, level=""):
        if not isinstance(message, Hello | Welcome | Beacon | IdClaim):
            self.sent[direction] += len(message.encode())
        if isinstance(message, Chunk):
            self.largest_chunk = max(self.largest_chunk, len(message.data))
        rate = (
            self.hub.outbox.rate if direction == "down" else getattr(self.sessions.get(device), "_hello", Hello()).rate
        )
        leaves = self.queue((direction, device * (direction == "up")), 1 / rate) - 1 / rate if rate else self.now
        message = self.tamper(direction, device, message)
        for _ in range(self.copies if message else 0):
            if device == EVERYONE or random.random() >= self.loss:
                due = leaves + 0.01 + random.random() * self.jitter
                heapq.heappush(self.flight, (due, next(self.order), direction, device, message, level))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)
