"""Answering devices' pulls, free of I/O: one by one, or once for all who listen and ask for the same range."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from edgefl_broker.protocol.blob_index import PUBLIC_ROLES
from edgefl_broker.protocol.limits import FLEET_WINDOW, WINDOW
from edgefl_broker.protocol.messages import Hello, Presence, Pull, SharedPull
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.outbox import Outbox
from edgefl_broker.protocol.spool import Region, Spool
from edgefl_broker.protocol.topics import EVERYONE
from edgefl_broker.protocol.transfer import CHUNK_HEAD_SIZE, answer

_CREDIT_SECONDS = 2.0  # how long chunks sent to a silent device count as outstanding
_GATHER_SECONDS = 3.0  # of silence until a broadcast goes on without some listeners
_FLIGHT_SECONDS = 1.0  # in which a repeated pull is taken to have crossed its answer
_MOST_DRAG = 5.0  # seconds for which one device may keep the others waiting, over all of a task
_LONGEST_GATHER = 10.0


@dataclass
class _Client:
    order: Order
    hello: Hello
    served: dict[bytes, int] = field(default_factory=dict)  # how far each blob has been sent
    shared: Pull | None = None  # its last shared pull that was answered
    landed: float = 0.0  # by when that should have reached it
    drag: float = 0.0

    def is_repair(self, pull: Pull) -> bool:
        last = self.shared
        return last is not None and pull.digest == last.digest and pull.offset < last.offset + last.length


class BlobServer:
    """Listeners move in step: their pulls are answered when none of them is still expected to ask."""

    def __init__(self, spool: Spool, traffic: Traffic, outbox: Outbox) -> None:
        self._spool, self._traffic, self._outbox = spool, traffic, outbox
        self._clients: dict[str, _Client] = {}
        self._blobs: dict[bytes, Region] = {}
        self._wanted: Counter[bytes] = Counter()  # by how many open tasks
        self._pulls: dict[str, Pull] = {}  # waiting for room, oldest first
        self._going_down: dict[str, tuple[int, float]] = {}  # chunks, and until when they count
        self._gathered: dict[str, SharedPull] = {}  # waiting for the other listeners
        self._expected: set[str] = set()
        self._gathering_since = self._stirred = 0.0
        self._most_gathered_since = math.inf

    def open(self, order: Order, hello: Hello) -> None:
        self._clients[order.device] = _Client(order, hello)
        self._wanted.update(order.blobs.keys())

    def expect(self, device: str, now: float) -> None:
        """The device is about to ask for more, or to say that it has all."""
        client = self._clients[device]
        listens = client.shared or Presence.LISTENS in client.hello.presence
        if client.order.blobs and listens and client.drag < _MOST_DRAG:
            self._expected.add(device)
            self._stirred = max(self._stirred, now + self._outbox.backlog)

    def satisfied(self, device: str) -> None:
        self._expected.discard(device)
        for waiting in (self._pulls, self._going_down, self._gathered):
            waiting.pop(device, None)

    def close(self, device: str) -> None:
        self.satisfied(device)
        for digest in self._clients.pop(device).order.blobs:
            self._wanted[digest] -= 1
            if not self._wanted[digest]:
                del self._wanted[digest]
                if digest in self._blobs:
                    self._spool.release(self._blobs.pop(digest))

    def is_repeat(self, device: str, pull: Pull) -> bool:
        return device in self._pulls or device in self._gathered or self._was_served(device, pull)

    def pull(self, device: str, pull: Pull, now: float) -> None:
        client = self._clients[device]
        if pull == self._pulls.get(device) or (pull == client.shared and now < client.landed):
            return
        if device in self._expected:
            self._stirred = max(self._stirred, now)
            client.drag += max(now - self._most_gathered_since, 0.0)
        if not client.is_repair(pull) or client.drag >= _MOST_DRAG:
            self._expected.discard(device)
        self._going_down.pop(device, None)
        private = (name.digest for role, name in client.order.task.blobs.items() if role not in PUBLIC_ROLES)
        if isinstance(pull, SharedPull) and pull != client.shared and pull.digest not in private:
            if not self._gathered:
                self._gathering_since, self._most_gathered_since = now, math.inf
            self._pulls.pop(device, None)
            self._gathered[device] = pull
        else:
            self._gathered.pop(device, None)
            self._pulls[device] = pull

    def tick(self, now: float, *, more_to_come: bool) -> None:
        """`more_to_come` says that some tasks have yet to be sent."""
        if self._gathered and self._outbox.has_room:
            if len(self._gathered) >= len(self._expected) and not more_to_come:
                self._most_gathered_since = min(self._most_gathered_since, now)
            complete = not more_to_come and (not self._expected or now > self._stirred + _GATHER_SECONDS)
            if complete or now > self._gathering_since + _LONGEST_GATHER + self._outbox.spacing(2 * len(self._clients)):
                self._broadcast(now)
        if not self._pulls or (more_to_come and self._outbox.rate):
            return
        self._going_down = {device: credit for device, credit in self._going_down.items() if credit[1] > now}
        room = FLEET_WINDOW - sum(count for count, _ in self._going_down.values())
        while self._pulls and room >= WINDOW and self._outbox.has_room:
            device = min(self._pulls, key=self._rank) if self._outbox.rate else next(iter(self._pulls))
            pull, client = self._pulls.pop(device), self._clients[device]
            self._serve(pull, [client], device)
            self._going_down[device] = (pull.count, now + _CREDIT_SECONDS)
            room -= pull.count
            if isinstance(pull, SharedPull):
                self._answered(device, pull, now)

    def _rank(self, device: str) -> tuple[bool, int]:
        """Under a rate limit a few devices are served to the end, since one that waits asks for less each time."""
        return self._was_served(device, self._pulls[device]), self._clients[device].order.task.id

    def _was_served(self, device: str, pull: Pull) -> bool:
        return pull.offset < self._clients[device].served.get(pull.digest, 0)

    def _broadcast(self, now: float) -> None:
        groups: defaultdict[SharedPull, list[str]] = defaultdict(list)
        for device, pull in self._gathered.items():
            groups[pull].append(device)
        for device in self._expected:
            self._clients[device].drag += _GATHER_SECONDS
        self._gathered, self._expected, self._most_gathered_since = {}, set(), math.inf
        for pull, devices in groups.items():
            if len(devices) == 1:
                self._pulls[devices[0]] = pull
                continue
            self._serve(pull, [self._clients[device] for device in devices], EVERYONE, pull.channel)
            for device in devices:
                self._answered(device, pull, now)

    def _answered(self, device: str, pull: SharedPull, now: float) -> None:
        client = self._clients[device]
        client.shared, client.landed = pull, now + self._outbox.backlog + _FLIGHT_SECONDS
        self.expect(device, now)

    def _serve(self, pull: Pull, clients: list[_Client], to: str, level: str = "") -> None:
        if pull.digest not in self._blobs:
            data = clients[0].order.blobs[pull.digest]()
            self._blobs[pull.digest] = self._spool.reserve(len(data))
            self._blobs[pull.digest].write(0, data)
        blob = self._blobs[pull.digest]
        for chunk in answer(pull, blob, blob.length):
            size, end = self._outbox.send(to, chunk, level), chunk.offset + len(chunk.data)
            for client in clients:
                served = client.served.get(pull.digest, 0)
                fresh = min(end - served, len(chunk.data)) + CHUNK_HEAD_SIZE if end > served else 0
                client.served[pull.digest] = max(served, end)
                self._traffic.down += fresh
                self._traffic.resent += size - fresh
            self._traffic.sent += size
