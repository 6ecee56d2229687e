"""Tasks on their way out and replies on their way back, free of I/O."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from edgefl_broker.protocol.blob_server import BlobServer
from edgefl_broker.protocol.limits import FLEET_WINDOW, WINDOW
from edgefl_broker.protocol.messages import Ack, Chunk, Hello, Message, Offer, Presence, Pull
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.outbox import Outbox
from edgefl_broker.protocol.spool import Region, Spool
from edgefl_broker.protocol.tasks import BlobName
from edgefl_broker.protocol.transfer import PULL_SIZE, Download, Pace, backoff

_TICK = 0.02
_TASKS_PER_TICK = 64  # so that a large fleet's first answers do not overflow the broker's queue
_STREAMING_SECONDS = 3600.0
_COMPILING_SECONDS = 300.0  # the most that a task's deadline is put off
_OFFERS = 8  # different or damaged replies to one task


@dataclass
class _OpenTask:
    order: Order
    pace: Pace
    given: float
    deadline: float
    task_due: float | None = 0.0  # None once the device is known to have the task
    tasks_sent: int = 0
    reply: Download | None = None
    region: Region | None = None
    offers: int = 0
    compiling_since: float | None = None
    grace: float = _COMPILING_SECONDS
    allowed: float = 0.0

    def due(self, now: float) -> bool:
        compiling = 0.0 if self.compiling_since is None else now - self.compiling_since
        return now >= self.deadline + min(compiling, self.grace)

    def note_streaming(self, now: float) -> None:
        """A small chip may take minutes over all its sums. It has the task's time for each tile."""
        self.allowed = self.allowed or self.deadline - self.given
        self.deadline = max(self.deadline, min(now, self.given + _STREAMING_SECONDS) + self.allowed)

    def note_compiling(self, compiling: bool, now: float) -> None:
        spent = 0.0 if self.compiling_since is None else min(now - self.compiling_since, self.grace)
        self.deadline, self.grace = self.deadline + spent, self.grace - spent
        self.compiling_since = now if compiling else None


class OpenTasks:
    """At most one for each device.

    `arrivals` gets, by task id, the region that holds its reply, the reason it has none, or None for silence.
    """

    def __init__(self, spool: Spool, traffic: Traffic, outbox: Outbox) -> None:
        self.arrivals: dict[int, Region | str | None] = {}
        self.overdue: list[tuple[str, float]] = []  # devices that missed a deadline, and when each task was given
        self._spool, self._traffic, self._outbox = spool, traffic, outbox
        self._blobs = BlobServer(spool, traffic, outbox)
        self._open: dict[str, _OpenTask] = {}
        self._turns: dict[str, Download] = {}  # waiting for room coming up, oldest first
        self._coming_up: dict[str, int] = {}
        self._next_tick = 0.0
        self._tasks_unsent = False

    @property
    def awaited(self) -> list[str]:
        return list(self._open)

    def expects(self, device: str, task_id: int) -> bool:
        return device in self._open and self._open[device].order.task.id == task_id

    def submit(self, order: Order, hello: Hello, pace: Pace, now: float, deadline: float) -> None:
        """A task that the device still has open ends in silence."""
        self.abandon(order.device)
        self._open[order.device] = _OpenTask(order, pace, now, deadline)
        self._blobs.open(order, hello)
        self._next_tick = 0.0

    def abandon(self, device: str) -> None:
        """Any task of this device's ends in silence."""
        if device in self._open:
            self._end(device)

    def cancel(self, tasks: Collection[int]) -> None:
        """Tell their devices to drop these tasks, and forget any replies to them."""
        for device in [device for device, held in self._open.items() if held.order.task.id in tasks]:
            self._end(device)
        for task in tasks:
            if isinstance(arrival := self.arrivals.pop(task, None), Region):
                self._spool.release(arrival)

    def receive(self, device: str, message: Message, size: int, now: float) -> None:
        held = self._open.get(device)
        task_id = held.order.task.id if held else None
        match message:
            case Hello() if held:
                held.note_compiling(Presence.COMPILING in message.presence and message.task == task_id, now)
                self._on_hello(held, message)
            case Pull() if held and message.digest in held.order.blobs:
                held.task_due = None
                self._traffic.count_up(size, again=self._blobs.is_repeat(device, message))
                self._blobs.pull(device, message, now)
            case Ack() if held and message.task == task_id:
                self._traffic.count_up(size)
                self._has_all(held)
            case Offer() if held and message.task == task_id:
                self._has_all(held)
                self._on_offer(held, BlobName(message.length, message.digest), size)
            case Chunk() if held and held.reply and held.reply.take(message, now):
                self._traffic.up += size
                self._on_progress(held, held.reply, now)

    def tick(self, now: float) -> None:
        if now >= self._next_tick:
            self._next_tick = now + _TICK
            self._run_timers(now)
        room = FLEET_WINDOW - sum(self._coming_up.values())
        while self._turns and room >= WINDOW and self._outbox.has_room:
            device = next(iter(self._turns))
            room -= self._ask(device, self._turns.pop(device), now)
        self._blobs.tick(now, more_to_come=self._tasks_unsent)

    def _run_timers(self, now: float) -> None:
        for device in [device for device, held in self._open.items() if held.due(now)]:
            self.overdue.append((device, self._open[device].given))
            self._end(device)
        quota, self._tasks_unsent = _TASKS_PER_TICK, False
        for device, held in self._open.items():
            if held.reply and held.reply.due(now):
                self._queue(device, held.reply)
            elif held.task_due is not None and now >= held.task_due:
                if quota and self._outbox.has_room:
                    quota -= 1
                    self._send_task(held, now)
                else:
                    self._tasks_unsent |= not held.tasks_sent

    def _send_task(self, held: _OpenTask, now: float) -> None:
        size = self._outbox.send(held.order.device, replace(held.order.task, seconds=max(held.deadline - now, 1e-3)))
        self._traffic.count_down(size, again=held.tasks_sent > 0)
        if not held.tasks_sent:
            self._blobs.expect(held.order.device, now)
        held.task_due = now + backoff(1.0 + held.pace.spacing(len(self._open)), held.tasks_sent)
        held.tasks_sent += 1

    def _has_all(self, held: _OpenTask) -> None:
        held.task_due = None
        self._blobs.satisfied(held.order.device)

    def _on_hello(self, held: _OpenTask, hello: Hello) -> None:
        if Presence.READY not in hello.presence:  # it would drop the task; its next hello says when to send it
            held.task_due = None
        elif hello.task != held.order.task.id:
            if held.task_due is None or Presence.RECONNECTED in hello.presence:
                held.task_due = self._next_tick = 0.0
        elif held.reply and Presence.RECONNECTED in hello.presence:
            held.reply.hurry()

    def _on_offer(self, held: _OpenTask, name: BlobName, size: int) -> None:
        known = held.reply is not None and held.reply.name == name
        self._traffic.count_up(size, again=known)
        if not 0 < name.length <= held.order.reply_limit:
            limit = held.order.reply_limit
            self._end(held.order.device, f"its reply has {name.length:,} bytes; the limit for this task is {limit:,}")
        elif not known:
            self._start_reply(held, name)

    def _start_reply(self, held: _OpenTask, name: BlobName) -> None:
        held.offers += 1
        if held.offers > _OFFERS:
            self._end(held.order.device, "its reply kept changing, or failing its checksum")
            return
        if held.region:
            self._spool.release(held.region)
        held.region = self._spool.reserve(name.length)
        held.reply = Download(name, held.region, held.pace)
        self._queue(held.order.device, held.reply)

    def _on_progress(self, held: _OpenTask, reply: Download, now: float) -> None:
        if reply.streamed:
            held.note_streaming(now)
        if reply.due(now):
            self._queue(held.order.device, reply)
        elif reply.complete and reply.intact():
            self._end(held.order.device, held.region)
        elif reply.complete:
            self._start_reply(held, reply.name)

    def _queue(self, device: str, reply: Download) -> None:
        self._coming_up.pop(device, None)
        self._turns[device] = reply

    def _ask(self, device: str, reply: Download, now: float) -> int:
        before = reply.asked_again
        pull = reply.pull(now)
        self._outbox.send(device, pull)
        self._traffic.count_down(PULL_SIZE, again=reply.asked_again > before)
        self._traffic.resent += reply.asked_again - before
        self._coming_up[device] = pull.count
        return pull.count

    def _end(self, device: str, outcome: Region | str | None = None) -> None:
        held = self._open.pop(device)
        for waiting in (self._turns, self._coming_up):
            waiting.pop(device, None)
        self._blobs.close(device)
        self._traffic.count_down(self._outbox.post(device, Ack(held.order.task.id)))
        self.arrivals[held.order.task.id] = outcome
        if held.region and held.region is not outcome:
            self._spool.release(held.region)
