"""The transport for simulated devices. It counts the bytes that a good link would carry."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from edgefl.fleet.transport import Arrival, Glance, T, Transport, new_session
from edgefl.job.clock import ClockTable
from edgefl.simulation.clock import Clock
from edgefl.simulation.pools import WorkerPool
from edgefl.simulation.site import TaskBatch, TaskResult
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.blob_index import PUBLIC_ROLES, BlobIndex
from edgefl_broker.protocol.messages import Ack, Hello, Offer
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import BlobName, Kind, Option, Role, Task
from edgefl_broker.protocol.transfer import framing
from edgefl_broker.protocol.wire import DIGEST_SIZE
from edgefl_device.storage.state import State, StateFolder
from edgefl_device.support.files import write_atomically

_ACK_SIZE, _OFFER_SIZE = len(Ack(0).encode()), len(Offer(0, 0, bytes(DIGEST_SIZE)).encode())
_STEP_SIZE = len(Task(kind=Kind.MASKING, blobs={Role.MASKING: BlobName.of(b"")}).encode())
_ANSWER_SIZE = len(Reply(sections={Section.MASKING: b""}).encode())
_BATCH_DEVICES, _BATCH_BYTES = 32, 32 * 1024 * 1024
_OWN = ""  # the key of what the checkpoint keeps beside the devices' ids
_MOST_WAITS = 100  # in one round, for a fleet that is never online together


@dataclass(eq=False)
class _OpenTask:
    order: Order
    ends: float
    silent: bool  # it ends at the deadline, or as the device goes offline
    answer: tuple[Callable[[], list[TaskResult]], int] | None = None  # once begun: its batch's answers, and its place


class SimulatedTransport(Transport):
    """Replies come in an order that the job alone decides, so one seed gives one result whatever the workers."""

    def __init__(
        self,
        pool: WorkerPool,
        devices: Iterable[str],
        folder: Path,
        clock: Clock | None = None,
        *,
        floor: int = 1,
        skips_masks: bool = True,
    ) -> None:
        self.session, self.skips_masks, self._floor = new_session(), skips_masks, floor
        self._pool, self._folder = pool, folder
        self._present = dict.fromkeys(devices, Hello())
        self._clock = clock or Clock(ClockTable(), dict.fromkeys(self._present, 0))
        self._indexes = {device: BlobIndex() for device in self._present}
        self._traffic = Traffic()
        self._open: dict[int, _OpenTask] = {}
        self._broadcast: set[bytes] = set()  # what has left for the whole job, since tasks were last given
        self._left_out: dict[str, str] = {}
        self._waited = 0

    @property
    def memory(self) -> dict[str, Any]:
        return {device: index.to_text() for device, index in self._indexes.items()} | {
            _OWN: [self._clock.now, dict(self._left_out)]
        }

    @memory.setter
    def memory(self, saved: dict[str, Any]) -> None:
        self._clock.now, self._left_out = saved.get(_OWN, (0.0, {}))
        self._present = {device: hello for device, hello in self._present.items() if device not in self._left_out}
        self._indexes = {device: BlobIndex.from_text(text) for device, text in saved.items() if device != _OWN}

    def present(self) -> dict[str, Hello]:
        if self._clock.uniform:
            return dict(self._present)
        return {device: hello for device, hello in self._present.items() if self._clock.online_for(device)}

    def submit(self, orders: Sequence[Order], seconds: float) -> None:
        self._broadcast.clear()
        for order in orders:
            task, takes = self._clock.timed(order.device, order.task, seconds)
            allowed = math.inf if self._clock.uniform else min(seconds, self._clock.online_for(order.device))
            self._open[task.id] = _OpenTask(
                replace(order, task=task), self.now() + min(takes, allowed), takes > allowed
            )

    def take(self, tasks: Collection[int]) -> Iterator[Arrival]:
        """Workers run a little ahead of the caller. What they have begun is kept, if the caller stops early."""
        due = [self._open[task] for task in tasks]
        if not self._clock.uniform:
            due.sort(key=lambda one: one.ends)
        batches = self._batches([one for one in due if not one.silent and not one.answer])
        running: deque[_OpenTask] = deque()  # the last of each batch
        for one in due:
            while len(running) <= 2 * self._pool.workers and (batch := next(batches, None)):
                wait = cache(self._pool.submit(batch[1]))
                for position, member in enumerate(batch[0]):
                    member.answer = wait, position
                running.append(batch[0][-1])
            if running and running[0] is one:
                running.popleft()
            self._clock.now = max(self._clock.now, one.ends)
            yield self._open.pop(one.order.task.id).order.task.id, self._collect(one)

    def cancel(self, tasks: Collection[int]) -> None:
        for task in tasks:
            self._open.pop(task, None)

    def pause(self, seconds: float) -> bool:
        self._waited += 1
        if (arrival := self._clock.next_arrival()) is None or self._waited > _MOST_WAITS:
            return False
        self._clock.now = min(self.now() + seconds, arrival)
        return True

    def now(self) -> float:
        return self._clock.now

    def wait_until(self, moment: float) -> None:
        self._clock.now, self._clock.running, self._waited = max(self.now(), moment), True, 0

    def timing(self) -> dict[str, float]:
        return {"clock": round(self.now(), 3)}

    def refuse(self, device: str, reason: str) -> None:
        raise EdgeflError(f"The simulated device {device} cannot take part: {reason}.")

    def leave_out(self, device: str, reason: str) -> None:
        if len(self._present) == 1:
            self.refuse(device, reason)
        log.warning("Refused %s: %s", device, reason)
        del self._present[device]
        self._left_out[device] = reason

    def take_traffic(self) -> Traffic:
        return self._traffic.take()

    def count_exchanges(self, devices: Collection[str], sizes: Sequence[tuple[int, int]]) -> None:
        for asked, answered in sizes:
            pulls, heads = framing(asked)
            for _ in devices:
                self._traffic.up += pulls
                self._traffic.count_down(_STEP_SIZE + heads + asked)
                self._count_reply(_ANSWER_SIZE + answered)
            self._clock.now += self._clock.latency

    def unshared(self, ask: Callable[[], T]) -> T:
        counted = self._traffic, self._indexes, self._clock.now
        self._traffic, self._indexes = Traffic(), {device: BlobIndex() for device in self._present}
        answer = ask()
        self._traffic, self._indexes, self._clock.now = counted
        return answer

    def glance(self) -> Glance:
        return Glance(refused=dict(self._left_out))

    def _batches(self, due: list[_OpenTask]) -> Iterator[tuple[list[_OpenTask], TaskBatch]]:
        """Batches shrink toward the end, so that the workers finish together."""
        batched: list[_OpenTask] = []
        tasks: list[tuple[str, bytes, State]] = []
        blobs: dict[bytes, bytes] = {}
        secrets: dict[str, bytes] = {}
        size, count = 0, len(due)
        for one in due:
            order = one.order
            task, message = order.task, order.task.encode()
            stateful = task.kind.contributes or Option.PERSONAL in task.options
            state = (self._states(order).load(task) if stateful else None) or State()
            for digest in order.blobs.keys() - blobs.keys():
                blobs[digest] = order.blobs[digest]()
                size += len(blobs[digest])
            if task.kind is Kind.MASKING and self._secrets(order).exists():
                secrets[order.device] = self._secrets(order).read_bytes()
            batched.append(one)
            tasks.append((order.device, message, state))
            size += 3 * order.reply_limit
            if len(batched) >= min(count // (4 * self._pool.workers), _BATCH_DEVICES) or size > _BATCH_BYTES:
                yield batched, TaskBatch(tasks, blobs, secrets, self._floor, self.skips_masks)
                count, batched, tasks, blobs, secrets, size = count - len(batched), [], [], {}, {}, 0
        if batched:
            yield batched, TaskBatch(tasks, blobs, secrets, self._floor, self.skips_masks)

    def _collect(self, one: _OpenTask) -> bytes | None:
        if not one.answer:
            return None
        (wait, position), order, one.answer = one.answer, one.order, None
        answer = wait()[position]
        self._count_down(order, len(order.task.encode()))
        if answer.state is not None:
            self._states(order).save(order.task, answer.state)
        if answer.secrets is not None:
            self._secrets(order).parent.mkdir(exist_ok=True)
            write_atomically(self._secrets(order), answer.secrets, durable=False)
        if answer.own_model is not None:
            (self._folder / "models").mkdir(exist_ok=True)
            write_atomically(self._folder / "models" / f"{order.device}.onnx", answer.own_model, durable=False)
        self._count_reply(len(answer.reply) - answer.unsent)
        return answer.reply

    def _count_reply(self, size: int) -> None:
        pulls, heads = framing(size)
        self._traffic.up += _ACK_SIZE + _OFFER_SIZE + heads + size
        self._traffic.count_down(pulls + _ACK_SIZE)

    def _count_down(self, order: Order, task_size: int) -> None:
        self._traffic.count_down(task_size)
        for role, name in self._indexes[order.device].fetch(order.task, lambda digest: order.blobs[digest]()):
            pulls, heads = framing(name.length)
            self._traffic.up += pulls
            self._traffic.down += heads + name.length
            if role not in PUBLIC_ROLES or name.digest not in self._broadcast:
                self._traffic.sent += heads + name.length
                self._broadcast.add(name.digest)

    def _secrets(self, order: Order) -> Path:
        return self._folder / "devices" / f"{order.device}@masking"

    def _states(self, order: Order) -> StateFolder:
        return StateFolder(self._folder / "devices" / order.device, durable=False)
