"""One batch of tasks on its way out and its replies on their way back, free of I/O."""

from collections import deque
from collections.abc import Callable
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
_OFFERS = 8  # different or damaged replies to one task, which each take spool space


@dataclass
class _Errand:
    order: Order
    pace: Pace
    task_due: float | None = 0.0  # None once the device is known to have the task
    tasks_sent: int = 0
    served: dict[bytes, int] = field(default_factory=dict)  # how far each blob has been sent
    reply: Download | None = None
    region: Region | None = None
    offers: int = 0


class Exchange:
    """`arrivals` gets, for each device, the region that holds its reply or the reason it has none."""

    def __init__(self, spool: Spool, traffic: Traffic, send: Callable[[str, Message], int], deadline: float) -> None:
        self.arrivals: deque[tuple[str, Region | str]] = deque()
        self._spool, self._traffic, self._send, self._deadline = spool, traffic, send, deadline
        self._errands: dict[str, _Errand] = {}
        self._blobs: dict[bytes, Region] = {}
        self._pulls: dict[str, Pull] = {}  # waiting for room going down, oldest first
        self._turns: dict[str, Download] = {}  # waiting for room coming up, oldest first
        self._going_down: dict[str, tuple[int, float]] = {}  # chunks, and until when they count
        self._coming_up: dict[str, int] = {}
        self._next_tick = 0.0

    @property
    def awaited(self) -> list[str]:
        return list(self._errands)

    @property
    def settled(self) -> bool:
        return not self._errands

    def expects(self, device: str, task_id: int) -> bool:
        return device in self._errands and self._errands[device].order.task.id == task_id

    def add(self, order: Order, pace: Pace) -> None:
        self._errands[order.device] = _Errand(order, pace)

    def close(self) -> None:
        """Tell the devices that have not answered to drop their tasks."""
        for device in self.awaited:
            self._end(device)

    def receive(self, device: str, message: Message, size: int, now: float) -> None:
        errand = self._errands.get(device)
        task_id = errand.order.task.id if errand else None
        match message:
            case Hello() if errand:
                self._on_hello(errand, message)
            case Pull() if errand and message.digest in errand.order.blobs:
                again = device in self._pulls or message.offset < errand.served.get(message.digest, 0)
                self._count_up(size, again)
                self._heard(errand)
                self._pulls[device] = message
            case Ack() if errand and message.task == task_id:
                self._count_up(size, again=False)
                self._heard(errand)
                self._pulls.pop(device, None)
            case Offer() if errand and message.task == task_id:
                self._heard(errand)
                self._on_offer(errand, BlobName(message.length, message.digest), size)
            case Chunk() if errand and errand.reply and errand.reply.take(message, now):
                self._traffic.up += size
                self._on_progress(errand, errand.reply, now)

    def tick(self, now: float) -> None:
        if now >= self._next_tick:
            self._next_tick = now + _TICK
            self._run_timers(now)
        room = FLEET_WINDOW - sum(count for count, _ in self._going_down.values())
        while self._pulls and room >= WINDOW:
            device = next(iter(self._pulls))
            pull = self._pulls.pop(device)
            self._serve(self._errands[device], pull)
            self._going_down[device] = (pull.count, now + _CREDIT_SECONDS)
            room -= pull.count
        room = FLEET_WINDOW - sum(self._coming_up.values())
        while self._turns and room >= WINDOW:
            device = next(iter(self._turns))
            room -= self._ask(device, self._turns.pop(device), now)

    def _run_timers(self, now: float) -> None:
        self._going_down = {device: credit for device, credit in self._going_down.items() if credit[1] > now}
        quota = _TASKS_PER_TICK
        for device, errand in self._errands.items():
            if errand.reply and errand.reply.due(now):
                self._queue(device, errand.reply)
            elif quota and errand.task_due is not None and now >= errand.task_due:
                quota -= 1
                size = self._send(device, replace(errand.order.task, seconds=max(self._deadline - now, 1e-3)))
                self._count_down(size, again=errand.tasks_sent > 0)
                errand.task_due = now + backoff(1.0, errand.tasks_sent)
                errand.tasks_sent += 1

    def _heard(self, errand: _Errand) -> None:
        errand.task_due = None
        self._going_down.pop(errand.order.device, None)

    def _on_hello(self, errand: _Errand, hello: Hello) -> None:
        if Presence.READY not in hello.presence:  # it would drop the task; its next hello says when to send it
            errand.task_due = None
        elif hello.task != errand.order.task.id:
            if errand.task_due is None or Presence.RECONNECTED in hello.presence:
                errand.task_due = self._next_tick = 0.0
        elif errand.reply and Presence.RECONNECTED in hello.presence:
            errand.reply.hurry()

    def _serve(self, errand: _Errand, pull: Pull) -> None:
        if pull.digest not in self._blobs:
            data = errand.order.blobs[pull.digest]()
            self._blobs[pull.digest] = self._spool.reserve(len(data))
            self._blobs[pull.digest].write(0, data)
        blob = self._blobs[pull.digest]
        for chunk in answer(pull, blob, blob.length):
            served, end = errand.served.get(pull.digest, 0), chunk.offset + len(chunk.data)
            fresh = min(end - served, len(chunk.data)) + CHUNK_HEAD_SIZE if end > served else 0
            self._traffic.down += fresh
            self._traffic.resent += self._send(errand.order.device, chunk) - fresh
            errand.served[pull.digest] = max(served, end)

    def _on_offer(self, errand: _Errand, name: BlobName, size: int) -> None:
        known = errand.reply is not None and errand.reply.name == name
        self._count_up(size, again=known)
        if not 0 < name.length <= errand.order.reply_limit:
            limit = errand.order.reply_limit
            self._end(errand.order.device, f"its reply has {name.length:,} bytes; the limit for this task is {limit:,}")
        elif not known:
            self._start_reply(errand, name)

    def _start_reply(self, errand: _Errand, name: BlobName) -> None:
        errand.offers += 1
        if errand.offers > _OFFERS:
            self._end(errand.order.device, "its reply kept changing, or failing its checksum")
            return
        errand.region = self._spool.reserve(name.length)
        errand.reply = Download(name, errand.region, errand.pace)
        self._queue(errand.order.device, errand.reply)

    def _on_progress(self, errand: _Errand, reply: Download, now: float) -> None:
        if reply.due(now):
            self._queue(errand.order.device, reply)
        elif reply.complete and reply.intact():
            self._end(errand.order.device, errand.region)
        elif reply.complete:
            self._start_reply(errand, reply.name)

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
        errand = self._errands.pop(device)
        for waiting in (self._pulls, self._turns, self._going_down, self._coming_up):
            waiting.pop(device, None)
        self._traffic.down += self._send(device, Ack(errand.order.task.id))
        if outcome is not None:
            self.arrivals.append((device, outcome))

    def _count_up(self, size: int, again: bool) -> None:
        self._traffic.resent += size * again
        self._traffic.up += size * (not again)

    def _count_down(self, size: int, again: bool) -> None:
        self._traffic.resent += size * again
        self._traffic.down += size * (not again)
