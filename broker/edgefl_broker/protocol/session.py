"""The device's side of the protocol, free of I/O: messages and the time go in, messages come out."""

import random
from dataclasses import dataclass, replace
from typing import Protocol

from edgefl_broker.protocol.messages import Ack, Chunk, Hello, Message, Offer, Presence, Pull, Status, Welcome
from edgefl_broker.protocol.tasks import BlobName, Role, Task
from edgefl_broker.protocol.transfer import Download, InMemory, Pace, answer, backoff
from edgefl_broker.protocol.wire import digest_of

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
    offer: Offer | None = None
    reply: InMemory | None = None
    offers: int = 0
    offer_due: float = 0.0


class Session:
    """`events` gets each welcome that changes something, and each task once its blobs are in the store."""

    def __init__(self, hello: Hello, store: BlobStore, now: float) -> None:
        self.outbox: list[Message] = []
        self.events: list[Welcome | Task] = []
        self.welcome: Welcome | None = None
        self.last_heard = now
        self._hello = hello
        self._store = store
        self._pace = Pace(hello.max_chunk)
        self._ready = False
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

    def connected(self, now: float) -> None:
        self._unanswered = 0
        self._say_hello(now, Presence.RECONNECTED)
        if self._download:
            self._download.hurry()
        if self._in_hand:
            self._in_hand.offer_due = now

    def ready(self, session: int, now: float) -> None:
        """The data is loaded, with the settings of that session."""
        if self.welcome and self.welcome.session == session:
            self._ready = True
            self._say_hello(now)

    def finish(self, task_id: int, reply: bytes) -> None:
        if self._in_hand and self.task_id == task_id:
            self._in_hand.offer, self._in_hand.reply = Offer(task_id, len(reply), digest_of(reply)), InMemory(reply)

    def receive(self, message: Message, now: float) -> None:
        in_hand = self._in_hand
        match message:
            case Welcome():
                self._on_welcome(message, now)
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
        presence |= Presence.READY if self._ready else 0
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
        self.last_heard, self._unanswered = now, 0
        self._hello_due = now + welcome.heartbeat * random.uniform(0.9, 1.1)
        if welcome.status not in (Status.RUNNING, Status.REFUSED):
            self.outbox.append(Ack(0))
        if known is None or (welcome.session, welcome.status) != (known.session, known.status):
            self.welcome, self._in_hand, self._newest_task, self._ready = welcome, None, 0, False
            self.events.append(welcome)

    def _on_task(self, task: Task, now: float) -> None:
        if task.id > self._newest_task:
            self._store.begin(task)
            self._in_hand, self._newest_task = _InHand(task, now), task.id
            if self._download:
                self._download.hurry()
        elif self._in_hand and self._in_hand.started and task.id == self.task_id:
            self.outbox.append(Ack(task.id))

    def _fetch(self, in_hand: _InHand, now: float) -> None:
        task = in_hand.task
        if self._download and not self._download.complete and self._download.name in task.blobs.values():
            if self._download.due(now):
                self.outbox.append(self._download.pull(now))
            return
        while missing := self._store.missing(task):
            role, name = missing[0]
            if self._download is None or self._download.name != name:
                self._download = Download(name, InMemory(name.length), self._pace)
            if not self._download.complete:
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
