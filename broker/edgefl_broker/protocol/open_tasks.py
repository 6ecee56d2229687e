"""Tasks on their way out and replies on their way back, free of I/O."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from edgefl_broker.protocol.limits import FLEET_WINDOW, WINDOW
from edgefl_broker.protocol.messages import Ack, Chunk, Hello, Message, Offer, Presence, Pull
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.spool import Region, Spool
from edgefl_broker.protocol.tasks import BlobName
from edgefl_broker.protocol.transfer import CHUNK_HEAD_SIZE, PULL_SIZE, Download, Pace, answer, backoff

_TICK = 0.02
_TASKS_PER_TICK = 64  # so that a large fleet's first answers do not overflow the broker's queue
_CREDIT_SECONDS = 2.0  # how long chunks sent to a silent device count as outstanding
_OFFERS = 8  # different or damaged replies to one task


@dataclass
class _OpenTask:
    order: Order
    pace: Pace
    given: float
    deadline: float
    task_due: float | None = 0.0  # None once the device is known to have the task
    tasks_sent: int = 0
    served: dict[bytes, int] = field(default_factory=dict)  # how far each blob has been sent
    reply: Download | None = None
    region: Region | None = None
    offers: int = 0


class OpenTasks:
    """At most one for each device.

    `arrivals` gets, by task id, the region that holds its reply, the reason it has none, or None for silence.
    """

    def __init__(self, spool: Spool, traffic: Traffic, send: Callable[[str, Message], int]) -> None:
        self.arrivals: dict[int, Region | str | None] = {}
        self.overdue: list[tuple[str, float]] = []  # devices that missed a deadline, and when each task was given
        self._spool, self._traffic, self._send = spool, traffic, send
        self._open: dict[str, _OpenTask] = {}
        self._blobs: dict[bytes, Region] = {}
        self._wanted: Counter[bytes] = Counter()  # by how many open tasks
        self._pulls: dict[str, Pull] = {}  # waiting for room going down, oldest first
        self._turns: dict[str, Download] = {}  # waiting for room coming up, oldest first
        self._going_down: dict[str, tuple[int, float]] = {}  # chunks, and until when they count
        self._coming_up: dict[str, int] = {}
        self._next_tick = 0.0

    @property
    def awaited(self) -> list[str]:
        return list(self._open)

    def expects(self, device: str, task_id: int) -> bool:
        return device in self._open and self._open[device].order.task.id == task_id

    def submit(self, order: Order, pace: Pace, now: float, deadline: float) -> None:
        """A task that the device still has open ends in silence."""
        if order.device in self._open:
            self._end(order.device)
        self._open[order.device] = _OpenTask(order, pace, now, deadline)
        self._wanted.update(order.blobs.keys())
        self._next_tick = 0.0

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
                self._on_hello(held, message)
            case Pull() if held and message.digest in held.order.blobs:
                again = device in self._pulls or message.offset < held.served.get(message.digest, 0)
                self._count_up(size, again)
                self._heard(held)
                self._pulls[device] = message
            case Ack() if held and message.task == task_id:
                self._count_up(size, again=False)
                self._heard(held)
                self._pulls.pop(device, None)
            case Offer() if held and message.task == task_id:
                self._heard(held)
                self._on_offer(held, BlobName(message.length, message.digest), size)
            case Chunk() if held and held.reply and held.reply.take(message, now):
                self._traffic.up += size
                self._on_progress(held, held.reply, now)

    def tick(self, now: float) -> None:
        if now >= self._next_tick:
            self._next_tick = now + _TICK
            self._run_timers(now)
        room = FLEET_WINDOW - sum(count for count, _ in self._going_down.values())
        while self._pulls and room >= WINDOW:
            device = next(iter(self._pulls))
            pull = self._pulls.pop(device)
            self._serve(self._open[device], pull)
            self._going_down[device] = (pull.count, now + _CREDIT_SECONDS)
            room -= pull.count
        room = FLEET_WINDOW - sum(self._coming_up.values())
        while self._turns and room >= WINDOW:
            device = next(iter(self._turns))
            room -= self._ask(device, self._turns.pop(device), now)

    def _run_timers(self, now: float) -> None:
        self._going_down = {device: credit for device, credit in self._going_down.items() if credit[1] > now}
        for device in [device for device, held in self._open.items() if now >= held.deadline]:
            self.overdue.append((device, self._open[device].given))
            self._end(device)
        quota = _TASKS_PER_TICK
        for device, held in self._open.items():
            if held.reply and held.reply.due(now):
                self._queue(device, held.reply)
            elif quota and held.task_due is not None and now >= held.task_due:
                quota -= 1
                size = self._send(device, replace(held.order.task, seconds=max(held.deadline - now, 1e-3)))
                self._count_down(size, again=held.tasks_sent > 0)
                held.task_due = now + backoff(1.0, held.tasks_sent)
                held.tasks_sent += 1

    def _heard(self, held: _OpenTask) -> None:
        held.task_due = None
        self._going_down.pop(held.order.device, None)

    def _on_hello(self, held: _OpenTask, hello: Hello) -> None:
        if Presence.READY not in hello.presence:  # it would drop the task; its next hello says when to send it
            held.task_due = None
        elif hello.task != held.order.task.id:
            if held.task_due is None or Presence.RECONNECTED in hello.presence:
                held.task_due = self._next_tick = 0.0
        elif held.reply and Presence.RECONNECTED in hello.presence:
            held.reply.hurry()

    def _serve(self, held: _OpenTask, pull: Pull) -> None:
        if pull.digest not in self._blobs:
            data = held.order.blobs[pull.digest]()
            self._blobs[pull.digest] = self._spool.reserve(len(data))
            self._blobs[pull.digest].write(0, data)
        blob = self._blobs[pull.digest]
        for chunk in answer(pull, blob, blob.length):
            served, end = held.served.get(pull.digest, 0), chunk.offset + len(chunk.data)
            fresh = min(end - served, len(chunk.data)) + CHUNK_HEAD_SIZE if end > served else 0
            self._traffic.down += fresh
            self._traffic.resent += self._send(held.order.device, chunk) - fresh
            held.served[pull.digest] = max(served, end)

    def _on_offer(self, held: _OpenTask, name: BlobName, size: int) -> None:
        known = held.reply is not None and held.reply.name == name
        self._count_up(size, again=known)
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
        self._send(device, pull)
        self._count_down(PULL_SIZE, again=reply.asked_again > before)
        self._traffic.resent += reply.asked_again - before
        self._coming_up[device] = pull.count
        return pull.count

    def _end(self, device: str, outcome: Region | str | None = None) -> None:
        held = self._open.pop(device)
        for waiting in (self._pulls, self._turns, self._going_down, self._coming_up):
            waiting.pop(device, None)
        self._traffic.down += self._send(device, Ack(held.order.task.id))
        self.arrivals[held.order.task.id] = outcome
        if held.region and held.region is not outcome:
            self._spool.release(held.region)
        for digest in held.order.blobs:
            self._wanted[digest] -= 1
            if not self._wanted[digest]:
                del self._wanted[digest]
                if digest in self._blobs:
                    self._spool.release(self._blobs.pop(digest))

    def _count_up(self, size: int, again: bool) -> None:
        self._traffic.resent += size * again
        self._traffic.up += size * (not again)

    def _count_down(self, size: int, again: bool) -> None:
        self._traffic.resent += size * again
        self._traffic.down += size * (not again)
