"""The coordinator's side of the protocol, free of I/O: who is there, and what they are told."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from edgefl_broker import log
from edgefl_broker.errors import ProtocolError, VersionError
from edgefl_broker.protocol.capabilities import Capabilities, Capability
from edgefl_broker.protocol.messages import Ack, Alarm, Beacon, Hello, IdClaim, Offer, Presence, Status, Welcome, decode
from edgefl_broker.protocol.open_tasks import OpenTasks
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.outbox import Outbox
from edgefl_broker.protocol.peers import Peer
from edgefl_broker.protocol.spool import Spool
from edgefl_broker.protocol.topics import EVERYONE, is_name
from edgefl_broker.protocol.transfer import Pace
from edgefl_broker.protocol.wire import VERSION, mismatch, printable

_MISSED_HEARTBEATS = 4
_HELLOS_PER_SECOND = 100  # the heartbeat slows down to hold a large fleet to this
_WELCOMES_SHARE = 0.2  # and to hold welcomes to this share of a rate limit
_LONGEST_HEARTBEAT = 2**16 - 1
_REASON_BYTES = 200  # so that a welcome fits a microcontroller's buffer
_STALL_SECONDS = 1.0  # between ticks, past which this process was not listening
_BEACONS = 3  # that a device is sent, before the broker's rules are taken to forbid broadcasts
_BEACON_COPIES_PER_SECOND = 1000

_LOOPING = "it sends hellos in a loop, so it is ignored until that stops"
_CONTESTED = "a second device is using this id, and is sent away; give each its own"


class Hub:
    """`rate` is the most publishes in a second that its link may make, or 0."""

    def __init__(
        self,
        *,
        session: int,
        run: int,
        settings: str,
        spool: Spool,
        heartbeat: int,
        max_devices: int,
        max_chunk: int,
        rate: float = 0.0,
    ) -> None:
        self.session = session
        self.outbox = Outbox(rate)
        self.peers: dict[str, Peer] = {}
        self.ignored: set[str] = set()  # whose messages the link may as well drop
        self.other_versions: dict[str, str] = {}  # why each was refused
        self.alarms: list[tuple[str, Alarm]] = []  # for its owner to take
        self.traffic = Traffic()
        self.tasks = OpenTasks(spool, self.traffic, self.outbox)
        self._welcome = Welcome(status=Status.RUNNING, session=session, run=run, heartbeat=heartbeat, rate=rate)
        self._settings = settings
        self._max_devices, self._max_chunk = max_devices, max_chunk
        self._listening_since = math.inf
        self._last_tick = self._next_sweep = self._next_beacon = 0.0
        self._beacon_wanted = False
        self._expected: Mapping[str, Capabilities] = {}
        self._unheard: set[str] = set()
        self._complained: set[tuple[str, str]] = set()

    def present(self) -> dict[str, Hello]:
        """The devices that can be given a task now."""
        return {device: peer.hello for device, peer in self.peers.items() if self._is_present(peer)}

    def absent(self) -> dict[str, str]:
        """The devices that were here and are not, each with the reason."""
        unheard = dict.fromkeys(self._unheard, "it has not been heard since the coordinator started")
        return unheard | {device: peer.absence for device, peer in self.peers.items() if peer.absence}

    def unready(self) -> dict[str, str]:
        """The devices that are here but cannot take a task yet, each with the reason."""
        here = {device: peer for device, peer in self.peers.items() if not peer.absence and not peer.refusal}
        return {device: why for device, peer in here.items() if (why := peer.unreadiness(self.session))}

    def contested(self, now: float) -> dict[str, str]:
        return {device: _CONTESTED for device, peer in self.peers.items() if peer.is_contested(now)}

    def remarks(self, now: float) -> dict[str, str]:
        """What the operator should know of devices that can take a task, such as why one gets no new data."""
        problems = {device: printable(hello.problem) for device, hello in self.present().items() if hello.problem}
        return problems | self.contested(now)

    def expect(self, devices: Mapping[str, Capabilities]) -> None:
        """Name the devices of an earlier session, to be called on rather than waited for."""
        self._expected, self._unheard = devices, set(devices)

    def connected(self, now: float) -> None:
        self._listening_since = now
        for device in self._unheard:
            self._greet(device, self._welcome, Hello(capabilities=self._expected[device]))

    def disconnected(self) -> None:
        """Devices are not to blame for silence while our own link is down."""
        self._listening_since = math.inf

    def refuse(self, device: str, reason: str) -> None:
        """Turn a device away until it restarts."""
        peer = self.peers[device]
        peer.refusal = reason
        self.tasks.abandon(device)
        self._greet(device, replace(self._welcome, status=Status.REFUSED, text=reason, boot=peer.hello.boot))

    def submit(self, orders: Iterable[Order], now: float, deadline: float) -> None:
        for order in orders:
            peer = self.peers[order.device]
            self.tasks.submit(order, peer.hello, peer.pace, now, deadline)
            self._excuse(order.device, peer)

    def announce(self, status: Status, last_round: int | None = None) -> None:
        """Tell the devices that have yet to confirm it, and any that come later, that the run is over."""
        self._welcome = replace(self._welcome, status=status, round=last_round)
        unaware = [device for device, peer in self.peers.items() if not peer.knows_end and not peer.refusal]
        for device in [*unaware, *self._unheard]:
            self._greet(device, self._welcome)

    @property
    def all_told(self) -> bool:
        return not self._unheard and all(peer.knows_end or peer.refusal or peer.absence for peer in self.peers.values())

    def receive(self, device: str, kind: str, payload: bytes, now: float) -> None:
        if device in self.ignored or not is_name(device):
            return
        try:
            message = decode(kind, payload)
        except VersionError as error:
            if kind == Hello.KIND:
                self._turn_away(device, error.theirs)
            return
        except ProtocolError as error:
            self._complain(device, "ignoring a message", str(error))
            return
        peer = self.peers.get(device)
        stray_offer = isinstance(message, Offer) and not self.tasks.expects(device, message.task)
        if peer and (isinstance(message, Hello | Alarm) or stray_offer) and not peer.meter.admits(now):
            self._complain(device, _LOOPING)
            self.ignored.add(device)
            self._lose(device, peer, _LOOPING)
            return
        if isinstance(message, Hello) or message == Ack(0):
            self._unheard.discard(device)
        if isinstance(message, Hello):
            self.traffic.heartbeat += len(payload)
            self.other_versions.pop(device, None)
            peer = self._on_hello(device, peer, message, now)
        if peer is None or Presence.LEAVING in peer.hello.presence:
            return
        peer.last_seen, peer.absence = now, ""
        if message == Ack(0):
            peer.knows_end = True
        elif isinstance(message, Alarm):
            self.traffic.heartbeat += len(payload)
            self.alarms += [(device, message)] * (not peer.refusal)
        elif isinstance(message, Offer) and stray_offer:
            self.traffic.resent += len(payload) + self.outbox.post(device, Ack(message.task))
        else:
            self.tasks.receive(device, message, len(payload), now)
            self._excuse(device, peer)

    def tick(self, now: float) -> None:
        if now - self._last_tick > _STALL_SECONDS:
            self._listening_since = max(self._listening_since, now)
        self._last_tick = now
        if now >= self._next_sweep:
            self._next_sweep = now + 0.25 + len(self.peers) / 10_000
            self._sweep(now)
        if self._beacon_wanted and now >= self._next_beacon:
            self._beacon_wanted = False
            self._next_beacon = now + max(len(self.peers) / _BEACON_COPIES_PER_SECOND, self.outbox.spacing(20))
            self.traffic.heartbeat += self.outbox.send(EVERYONE, Beacon())
        self.outbox.tick(now)
        self.tasks.tick(now)
        while self.tasks.overdue:
            device, given = self.tasks.overdue.pop()
            if self.peers[device].last_seen <= given:
                self.peers[device].absence = "it was silent for the whole of its task"

    @property
    def _heartbeat(self) -> int:
        hellos = min(_HELLOS_PER_SECOND, _WELCOMES_SHARE * self.outbox.rate or math.inf)
        return min(max(self._welcome.heartbeat, int(len(self.peers) / hellos)), _LONGEST_HEARTBEAT)

    def _is_present(self, peer: Peer) -> bool:
        return not (peer.absence or peer.refusal or peer.unreadiness(self.session))

    def _sweep(self, now: float) -> None:
        self.ignored = {device for device in self.ignored if now < self.peers[device].meter.ignored_until}
        longest = _MISSED_HEARTBEATS * self._heartbeat
        for device, peer in self.peers.items():
            if not peer.absence and now - max(peer.last_seen, self._listening_since) > longest:
                self._lose(device, peer, "it has missed four heartbeats")

    def _lose(self, device: str, peer: Peer, why: str) -> None:
        peer.absence = why
        self.tasks.abandon(device)

    def _excuse(self, device: str, peer: Peer) -> None:
        """Wait for a device that is loading its data after a restart, but not for one that has failed to."""
        if peer.absence or (peer.hello.problem and Presence.READY not in peer.hello.presence):
            self.tasks.abandon(device)

    def _on_hello(self, device: str, peer: Peer | None, hello: Hello, now: float) -> Peer | None:
        """Returns the peer, if the hello is from the holder of this id."""
        if Presence.LEAVING in hello.presence:
            if peer and peer.hello.boot == hello.boot and not peer.knows_end:
                peer.hello, peer.last_seen = hello, now
                self._lose(device, peer, f"it has left: {printable(hello.problem)}".rstrip(":. "))
            return None
        if peer is None and len(self.peers) >= self._max_devices:
            reason = f"the fleet already has {self._max_devices} devices; raise fleet.max_devices"
            self._greet(device, replace(self._welcome, status=Status.REFUSED, text=reason))
            return None
        if peer and peer.hello.boot != hello.boot and not peer.yields_to(hello.boot, now):
            self.traffic.heartbeat += self.outbox.post(device, IdClaim(peer.hello.boot, peer.has_defended))
            return None
        if peer is None or peer.hello.boot != hello.boot:
            peer = self._admit(device, peer, hello, now)
        if peer.defends(now):
            self._complain(device, _CONTESTED)
            self.traffic.heartbeat += self.outbox.post(device, IdClaim(hello.boot, settled=True))
        peer.hello = hello
        self._mind_broadcasts(peer)
        if peer.refusal:
            self.refuse(device, peer.refusal)
        else:
            self._greet(device, self._welcome, hello)
        return peer

    def _admit(self, device: str, earlier: Peer | None, hello: Hello, now: float) -> Peer:
        peer = self.peers[device] = Peer(hello, Pace(min(hello.max_chunk, self._max_chunk)), now)
        peer.pace.limit(hello.rate, self.outbox.rate)
        if earlier:
            peer.succeed(earlier, now)
        return peer

    def _turn_away(self, device: str, version: int) -> None:
        reason = mismatch(device=version, coordinator=VERSION)
        if len(self.other_versions) < self._max_devices:
            self.other_versions[device] = reason
        self._complain(device, "refused", reason)
        self._unheard.discard(device)
        self._greet(device, replace(self._welcome, status=Status.REFUSED, text=reason, version=version))

    def _mind_broadcasts(self, peer: Peer) -> None:
        if Presence.RECONNECTED in peer.hello.presence:
            peer.beacons = 0
        if Capability.BROADCAST in peer.hello.capabilities and Presence.LISTENS not in peer.hello.presence:
            self._beacon_wanted |= peer.beacons < _BEACONS
            peer.beacons += 1

    def _greet(self, device: str, welcome: Welcome, hello: Hello | None = None) -> None:
        if welcome.status is not Status.RUNNING:
            roomy = device in self.peers and Capability.READER_SETTINGS in self.peers[device].hello.capabilities
            text = welcome.text.encode()[: 10 * _REASON_BYTES if roomy else _REASON_BYTES].decode(errors="ignore")
        elif hello and hello.session != welcome.session and Capability.READER_SETTINGS in hello.capabilities:
            text = self._settings
        else:
            text = ""
        self.traffic.heartbeat += self.outbox.post(device, replace(welcome, heartbeat=self._heartbeat, text=text))

    def _complain(self, device: str, problem: str, detail: str = "") -> None:
        if (device, problem) not in self._complained and len(self._complained) < self._max_devices:
            self._complained.add((device, problem))
            log.warning("%s: %s", device, ": ".join(filter(None, [problem, detail])))
