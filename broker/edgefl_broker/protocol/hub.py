"""The coordinator's side of the protocol, free of I/O: who is there, and what they are told."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.abilities import Ability
from edgefl_broker.protocol.messages import Ack, Hello, Message, Offer, Presence, Status, Welcome, decode
from edgefl_broker.protocol.open_tasks import OpenTasks
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.topics import is_name
from edgefl_broker.protocol.transfer import Pace

log = logging.getLogger("edgefl")

_MISSED_HEARTBEATS = 4
_HELLOS_PER_SECOND = 100  # the heartbeat slows down to hold a large fleet to this
_REASON_BYTES = 200  # so that a welcome fits a microcontroller's buffer


@dataclass
class Peer:
    hello: Hello
    pace: Pace
    last_seen: float
    lost: bool = False
    refusal: str = ""
    knows_end: bool = False
    earlier_boot: int | None = None


class Hub:
    def __init__(
        self, *, session: int, run: int, settings: str, spool: Spool, heartbeat: int, max_devices: int, max_chunk: int
    ) -> None:
        self.session = session
        self.outbox: list[tuple[str, str, bytes]] = []  # device, kind, payload
        self.peers: dict[str, Peer] = {}
        self.traffic = Traffic()
        self.tasks = OpenTasks(spool, self.traffic, self._send)
        self._welcome = Welcome(status=Status.RUNNING, session=session, run=run, heartbeat=heartbeat)
        self._settings = settings
        self._max_devices, self._max_chunk = max_devices, max_chunk
        self._connected_since = math.inf
        self._next_sweep = 0.0
        self._expected: Mapping[str, Ability] = {}
        self._unheard: set[str] = set()
        self._complained: set[str] = set()

    def present(self) -> dict[str, Hello]:
        """The devices that can be given a task now."""
        return {
            device: peer.hello
            for device, peer in self.peers.items()
            if not peer.lost
            and not peer.refusal
            and peer.hello.session == self.session
            and Presence.READY in peer.hello.presence
        }

    def expect(self, devices: Mapping[str, Ability]) -> None:
        """Name the devices of an earlier session, to be called on rather than waited for."""
        self._expected, self._unheard = devices, set(devices)

    def connected(self, now: float) -> None:
        self._connected_since = now
        for device in self._unheard:
            self._greet(device, self._welcome, Hello(abilities=self._expected[device]))

    def disconnected(self) -> None:
        """Devices are not to blame for silence while our own link is down."""
        self._connected_since = math.inf

    def refuse(self, device: str, reason: str) -> None:
        """Turn a device away until it restarts."""
        self.peers[device].refusal = reason
        self._greet(device, replace(self._welcome, status=Status.REFUSED, text=reason))

    def submit(self, orders: Iterable[Order], now: float, deadline: float) -> None:
        for order in orders:
            self.tasks.submit(order, self.peers[order.device].pace, now, deadline)

    def announce(self, status: Status, reason: str) -> None:
        """Tell the devices that have yet to confirm it, and any that come later, that the run is over."""
        self._welcome = replace(self._welcome, status=status, text=reason)
        unaware = [device for device, peer in self.peers.items() if not peer.knows_end and not peer.refusal]
        for device in [*unaware, *self._unheard]:
            self._greet(device, self._welcome)

    @property
    def all_told(self) -> bool:
        return not self._unheard and all(peer.knows_end or peer.refusal or peer.lost for peer in self.peers.values())

    def receive(self, device: str, kind: str, payload: bytes, now: float) -> None:
        if not is_name(device):
            return
        try:
            message = decode(kind, payload)
        except ProtocolError as error:
            self._complain(device, f"ignoring a message: {error}")
            return
        if isinstance(message, Hello):
            self.traffic.heartbeat += len(payload)
            self._unheard.discard(device)
            self._on_hello(device, message, now)
        elif message == Ack(0):
            self._unheard.discard(device)
        if (peer := self.peers.get(device)) is None:
            return
        peer.last_seen, peer.lost = now, False
        if message == Ack(0):
            peer.knows_end = True
        elif isinstance(message, Offer) and not self.tasks.expects(device, message.task):
            self.traffic.resent += len(payload) + self._send(device, Ack(message.task))
        else:
            self.tasks.receive(device, message, len(payload), now)

    def tick(self, now: float) -> None:
        self.tasks.tick(now)
        while self.tasks.overdue:
            device, given = self.tasks.overdue.pop()
            self.peers[device].lost |= self.peers[device].last_seen <= given
        if now >= self._next_sweep:
            self._next_sweep = now + 0.5
            longest = _MISSED_HEARTBEATS * self._heartbeat
            for peer in self.peers.values():
                peer.lost |= now - max(peer.last_seen, self._connected_since) > longest

    @property
    def _heartbeat(self) -> int:
        return max(self._welcome.heartbeat, len(self.peers) // _HELLOS_PER_SECOND)

    def _on_hello(self, device: str, hello: Hello, now: float) -> None:
        peer = self.peers.get(device)
        if peer is None and len(self.peers) >= self._max_devices:
            reason = f"the fleet already has {self._max_devices} devices; raise fleet.max_devices"
            self._greet(device, replace(self._welcome, status=Status.REFUSED, text=reason))
            return
        if peer is None or peer.hello.boot != hello.boot:
            if peer and peer.earlier_boot == hello.boot:
                self._complain(device, "two devices seem to be using this id; give each its own")
            pace = Pace(min(hello.max_chunk, self._max_chunk))
            peer = self.peers[device] = Peer(hello, pace, now, earlier_boot=peer.hello.boot if peer else None)
        peer.hello = hello
        if peer.refusal:
            self.refuse(device, peer.refusal)
        else:
            self._greet(device, self._welcome, hello)

    def _greet(self, device: str, welcome: Welcome, hello: Hello | None = None) -> None:
        if welcome.status is not Status.RUNNING:
            roomy = device in self.peers and Ability.READER_SETTINGS in self.peers[device].hello.abilities
            text = welcome.text.encode()[: 10 * _REASON_BYTES if roomy else _REASON_BYTES].decode(errors="ignore")
        elif hello and hello.session != welcome.session and Ability.READER_SETTINGS in hello.abilities:
            text = self._settings
        else:
            text = ""
        self.traffic.heartbeat += self._send(device, replace(welcome, heartbeat=self._heartbeat, text=text))

    def _send(self, device: str, message: Message) -> int:
        payload = message.encode()
        self.outbox.append((device, message.KIND, payload))
        return len(payload)

    def _complain(self, device: str, problem: str) -> None:
        if device not in self._complained and len(self._complained) < self._max_devices:
            self._complained.add(device)
            log.warning("%s: %s", device, problem)
