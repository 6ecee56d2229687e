"""The carrier for simulated devices. It counts the bytes that a good link would carry."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from edgefl.fleet.carrier import Arrival, Carrier, Glance, T, new_session
from edgefl.simulation.pools import Pool
from edgefl.simulation.site import Answer, Batch
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.blob_index import BlobIndex
from edgefl_broker.protocol.messages import Ack, Hello, Offer
from edgefl_broker.protocol.orders import Order, Traffic
from edgefl_broker.protocol.tasks import Kind, Option, Role
from edgefl_broker.protocol.transfer import framing
from edgefl_broker.protocol.wire import DIGEST_SIZE
from edgefl_device.files import write_atomically
from edgefl_device.state import State, StateFolder

_ACK_SIZE, _OFFER_SIZE = len(Ack(0).encode()), len(Offer(0, 0, bytes(DIGEST_SIZE)).encode())
_BATCH_DEVICES, _BATCH_BYTES = 32, 32 * 1024 * 1024


class SimulatedCarrier(Carrier):
    """Replies come in the order of the orders, so one seed gives one result whatever the workers."""

    def __init__(self, pool: Pool, devices: Iterable[str], folder: Path) -> None:
        self.session = new_session()
        self._pool, self._folder = pool, folder
        self._present = dict.fromkeys(devices, Hello())
        self._indexes = {device: BlobIndex() for device in self._present}
        self._traffic = Traffic()
        self._open: dict[int, Order] = {}
        self._latest: dict[str, int] = {}

    @property
    def memory(self) -> dict[str, Any]:
        return {device: index.to_text() for device, index in self._indexes.items()}

    @memory.setter
    def memory(self, saved: dict[str, Any]) -> None:
        self._indexes = {device: BlobIndex.from_text(text) for device, text in saved.items()}

    def present(self) -> dict[str, Hello]:
        return dict(self._present)

    def submit(self, orders: Sequence[Order], seconds: float) -> None:
        for order in orders:
            self._open[order.task.id] = order
            self._latest[order.device] = order.task.id

    def take(self, tasks: Collection[int]) -> Iterator[Arrival]:
        orders = [self._open[task] for task in tasks]
        for order in [order for order in orders if self._latest[order.device] != order.task.id]:
            yield self._open.pop(order.task.id).task.id, None
        running: deque[tuple[list[Order], Callable[[], list[Answer]]]] = deque()
        for batched, batch in self._batches([order for order in orders if order.task.id in self._open]):
            running.append((batched, self._pool.submit(batch)))
            if len(running) > 2 * self._pool.workers:
                yield from self._collect(*running.popleft())
        while running:
            yield from self._collect(*running.popleft())

    def cancel(self, tasks: Collection[int]) -> None:
        for task in tasks:
            self._open.pop(task, None)

    def pause(self, seconds: float) -> bool:
        return False

    def refuse(self, device: str, reason: str) -> None:
        raise EdgeflError(f"The simulated device {device} cannot take part: {reason}.")

    def take_traffic(self) -> Traffic:
        return self._traffic.take()

    def unshared(self, ask: Callable[[], T]) -> T:
        counted = self._traffic, self._indexes
        self._traffic, self._indexes = Traffic(), {device: BlobIndex() for device in self._present}
        answer = ask()
        self._traffic, self._indexes = counted
        return answer

    def glance(self) -> Glance:
        return Glance()

    def _batches(self, orders: list[Order]) -> Iterator[tuple[list[Order], Batch]]:
        """Batches shrink toward the end, so that the workers finish together."""
        batched: list[Order] = []
        tasks: list[tuple[str, bytes, State]] = []
        blobs: dict[bytes, bytes] = {}
        size, count = 0, len(orders)
        for order in orders:
            task, message = order.task, order.task.encode()
            stateful = task.kind is Kind.TRAIN or Option.PERSONAL in task.options
            state = (self._states(order).load(task) if stateful else None) or State()
            for digest in order.blobs.keys() - blobs.keys():
                blobs[digest] = order.blobs[digest]()
                size += len(blobs[digest])
            batched.append(order)
            tasks.append((order.device, message, state))
            size += 3 * order.reply_limit
            if len(batched) >= min(count // (4 * self._pool.workers), _BATCH_DEVICES) or size > _BATCH_BYTES:
                yield batched, Batch(tasks, blobs)
                count, batched, tasks, blobs, size = count - len(batched), [], [], {}, 0
        if batched:
            yield batched, Batch(tasks, blobs)

    def _collect(self, orders: list[Order], wait: Callable[[], list[Answer]]) -> Iterator[Arrival]:
        for order, answer in zip(orders, wait(), strict=True):
            self._count_down(order, len(order.task.encode()))
            if answer.state is not None:
                self._states(order).save(order.task, answer.state)
            if answer.own_model is not None:
                (self._folder / "models").mkdir(exist_ok=True)
                write_atomically(self._folder / "models" / f"{order.device}.onnx", answer.own_model, durable=False)
            pulls, heads = framing(len(answer.reply))
            self._traffic.up += _ACK_SIZE + _OFFER_SIZE + heads + len(answer.reply)
            self._traffic.down += pulls + _ACK_SIZE
            yield self._open.pop(order.task.id).task.id, answer.reply

    def _count_down(self, order: Order, task_size: int) -> None:
        index, task = self._indexes[order.device], order.task
        index.begin(task)
        self._traffic.down += task_size
        for role, name in index.missing(task):
            pulls, heads = framing(name.length)
            self._traffic.up += pulls
            self._traffic.down += heads + name.length
            index.add(role, name.digest)
            if role is Role.MODEL_DIFFERENCE:
                index.add(Role.MODEL, task.blobs[Role.MODEL].digest)

    def _states(self, order: Order) -> StateFolder:
        return StateFolder(self._folder / "devices" / order.device, durable=False)
