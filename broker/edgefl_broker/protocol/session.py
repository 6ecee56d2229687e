"""The device's side of the protocol, free of I/O: messages and the time go in, messages come out."""

import math
import random
import secrets
from dataclasses import dataclass, replace
from typing import Protocol

from edgefl_broker.protocol.blob_index import PUBLIC_ROLES
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.messages import (
    Ack,
    Beacon,
    Chunk,
    Hello,
    IdClaim,
    Message,
    Offer,
    Presence,
    Pull,
    Status,
    Welcome,
)
from edgefl_broker.protocol.tasks import BlobName, Role, Task
from edgefl_broker.protocol.transfer import Download, InMemory, Pace, answer, backoff
from edgefl_broker.protocol.wire import digest_of

_MOMENT = 0.3
_LOYALTY = 2.5  # heartbeats for which a silent coordinator keeps its devices from another run's


class BlobStore(Protocol):
    """Where a device keeps blobs."""

    def begin(self, task: Task) -> None: ...
    def missing(self, task: Task) -> list[tuple[Role, BlobName]]: ...
    def put(self, task: Task, role: Role, data: bytes) -> None: ...


@dataclass
class _InHand:
    task: Task
    received: float
    started: bool = False
    pulling: bool = False  # the download is known to be of use to this task
    offer: Offer | None = None
    reply: InMemory | None = None
    offers: int = 0
    offer_due: float = 0.0


class Session:
    """`events` gets each welcome that changes something, each task once its blobs are in the store, and a claim that
    gives this id to another device."""

    def __init__(self, hello: Hello, store: BlobStore, now: float) -> None:
        self.outbox: list[Message] = []
        self.events: list[Welcome | Task | IdClaim] = []
        self.welcome: Welcome | None = None
        self.last_heard = now
        self._hello = hello
        self._store = store
        self._pace = Pace(hello.max_chunk)
        self._ready = self._listens = self._compiling = False
        self._compiling_since = math.inf
        self._hello_due = now
        self._unanswered = 0
        self._in_hand: _InHand | None = None
        self._newest_task = 0
        self._download: Download | None = None

    @property
    def task_id(self) -> int:
        """The task in hand, or 0. Work on any other is wasted."""
        in_hand = self._in_hand
        return in_hand.task.id if in_hand else 0

    @property
    def channels(self) -> set[str]:
        """Which of the job's shared topics to listen to, from before `outbox` is sent."""
        in_hand, download = self._in_hand, self._download
        if in_hand and in_hand.pulling and download and download.channel:
            return {Beacon.KIND, download.channel}
        return {Beacon.KIND} if Capability.BROADCAST in self._hello.capabilities else set()

    def connected(self, now: float) -> None:
        self._unanswered, self._listens = 0, False
        self._say_hello(now, Presence.RECONNECTED)
        if self._download:
            self._download.hurry()
        if self._in_hand:
            self._in_hand.offer_due = now

    def ready(self, session: int, now: float) -> None:
        """The data is loaded, with the settings of that session."""
        if self.welcome and self.welcome.session == session:
            self._ready, self._hello = True, replace(self._hello, problem="")
            self._say_hello(now)

    def unready(self, problem: str, now: float) -> None:
        """The data cannot be loaded yet, for that reason."""
        if problem != self._hello.problem:
            self._hello = replace(self._hello, problem=problem)
            self._say_hello(now)

    def arrived(self, count: int | None) -> None:
        """How many samples the device has ever taken in. The next hello says so, which costs no further message."""
        self._hello = replace(self._hello, arrived=count)

    def compiling(self, compiling: bool, now: float) -> None:
        """Call on every turn. A moment's compiling is not worth two hellos."""
        self._compiling_since = min(self._compiling_since, now) if compiling else math.inf
        if (lasting := now - self._compiling_since > _MOMENT) != self._compiling:
            self._compiling = lasting
            self._say_hello(now)

    def leave(self, reason: str) -> None:
        """Say goodbye, so that no round waits for this device."""
        session = self.welcome.session if self.welcome else 0
        self.outbox.append(replace(self._hello, presence=Presence.LEAVING, session=session, problem=reason))

    def start_over(self, now: float) -> None:
        """Come as a new boot, which lifts a refusal."""
        self._hello = replace(self._hello, boot=secrets.randbits(32), problem="")
        self.welcome, self._in_hand, self._ready = None, None, False
        self.last_heard = self._hello_due = now

    def fetch_again(self) -> None:
        """The store has lost a blob of the task in hand."""
        if self._in_hand:
            self._in_hand.started = False

    def finish(self, task_id: int, reply: bytes) -> None:
        if self._in_hand and self.task_id == task_id:
            self._in_hand.started, self._in_hand.pulling = True, False
            self._in_hand.offer, self._in_hand.reply = Offer(task_id, len(reply), digest_of(reply)), InMemory(reply)

    def receive(self, message: Message, now: float) -> None:
        in_hand = self._in_hand
        match message:
            case Welcome() if message.boot in (None, self._hello.boot):
                self._on_welcome(message, now)
            case IdClaim(holder, settled=False) if holder == self._hello.boot:
                self._say_hello(now)
            case IdClaim(holder, settled=True) if holder != self._hello.boot:
                self.events.append(message)
            case Beacon() if not self._listens:
                self._listens = True
                if self._ready:
                    self._say_hello(now)
            case Task() if self._ready and self.welcome and message.id >> 32 == self.welcome.session:
                self.last_heard = now
                self._on_task(message, now)
            case Chunk() if self._download and self._download.take(message, now):
                self.last_heard = now
            case Pull() if in_hand and in_hand.offer and in_hand.reply and message.digest == in_hand.offer.digest:
                self.last_heard = now
                self.outbox.extend(answer(message, in_hand.reply, in_hand.offer.length))
                in_hand.offer_due = now + backoff(5.0, 0)
            case Ack() if message.task == self.task_id:
                self._in_hand = None

    def tick(self, now: float) -> None:
        if now >= self._hello_due:
            self._say_hello(now)
        in_hand = self._in_hand
        if in_hand and not in_hand.started:
            self._fetch(in_hand, now)
        elif in_hand and in_hand.offer and now >= in_hand.offer_due:
            self.outbox.append(in_hand.offer)
            in_hand.offer_due = now + backoff(1.0, in_hand.offers)
            in_hand.offers += 1

    def _say_hello(self, now: float, presence: Presence = Presence(0)) -> None:  # noqa: B008
        presence |= Presence.READY * self._ready | Presence.LISTENS * self._listens
        presence |= Presence.COMPILING * self._compiling
        session = self.welcome.session if self.welcome else 0
        self.outbox.append(replace(self._hello, presence=presence, session=session, task=self.task_id))
        heartbeat = self.welcome.heartbeat if self.welcome else 2
        self._hello_due = now + min(backoff(1.0, self._unanswered // 2), heartbeat * random.uniform(0.9, 1.1))
        self._unanswered += 1

    def _on_welcome(self, welcome: Welcome, now: float) -> None:
        known = self.welcome
        running = known is not None and known.status is Status.RUNNING
        if known and running and welcome.run != known.run and now - self.last_heard < _LOYALTY * known.heartbeat:
            return  # a second coordinator under the same job name
        news = known is None or (welcome.session, welcome.status) != (known.session, known.status)
        wants_settings = welcome.status is Status.RUNNING and Capability.READER_SETTINGS in self._hello.capabilities
        if news and wants_settings and not welcome.text:  # it answers another boot's hello, or one that is overtaken
            if known and known.session == welcome.session:
                self.welcome, self._in_hand, self._ready = None, None, False
            return
        self.last_heard, self._unanswered = now, 0
        self._pace.limit(welcome.rate, self._hello.rate)
        self._hello_due = now + welcome.heartbeat * random.uniform(0.9, 1.1)
        if welcome.status not in (Status.RUNNING, Status.REFUSED):
            self.outbox.append(Ack(0))
        if known and not news:
            self.welcome = replace(known, heartbeat=welcome.heartbeat)
        else:
            self.welcome, self._in_hand, self._newest_task, self._ready = welcome, None, 0, False
            self.events.append(welcome)

    def _on_task(self, task: Task, now: float) -> None:
        if task.id > self._newest_task:
            self._in_hand, self._newest_task = _InHand(task, now), task.id
            self._store.begin(task)
            if self._download:
                self._download.hurry()
        elif self._in_hand and self._in_hand.started and task.id == self.task_id:
            self.outbox.append(Ack(task.id))

    def _fetch(self, in_hand: _InHand, now: float) -> None:
        task = in_hand.task
        if self._download and not self._download.complete and in_hand.pulling:
            if self._download.due(now):
                self.outbox.append(self._download.pull(now))
            return
        in_hand.pulling = False
        while missing := self._store.missing(task):
            role, name = missing[0]
            if self._download is None or self._download.name != name:
                shared = self._listens and role in PUBLIC_ROLES
                self._download = Download(name, InMemory(name.length), self._pace, shared=shared)
            if not self._download.complete:
                in_hand.pulling = True
                self.outbox.append(self._download.pull(now))
                return
            download, self._download = self._download, None
            if not download.intact():
                return
            self._store.put(task, role, download.storage.read(0, name.length))
        in_hand.started = True
        self.outbox.append(Ack(task.id))
        left = max(task.seconds - (now - in_hand.received), 1e-3) if task.seconds else 0.0
        self.events.append(replace(task, seconds=left))
