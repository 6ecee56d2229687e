"""Giving out tasks and judging the replies, one by one."""

import itertools
import logging
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from edgefl.fleet.carrier import Carrier
from edgefl.fleet.packing import Packer, Published
from edgefl.fleet.requests import Answer, Request
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.job.job import BITS
from edgefl.support.plaintext import listed
from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.orders import Order
from edgefl_broker.protocol.replies import Remark, Reply, Section
from edgefl_broker.protocol.tasks import Kind, Role
from edgefl_broker.protocol.wire import printable
from edgefl_device.shuffle import mix

log = logging.getLogger("edgefl")

_REPLY_SLACK = 4096  # for the header, and an error or a note


@dataclass
class Ledger:
    """What the coordinator must remember of its exchanges. A round that is repeated goes back to an earlier copy."""

    counted: dict[str, int] = field(default_factory=dict)  # each device's last training task that was used
    published: dict[str, Published] = field(default_factory=dict)

    def copy(self) -> "Ledger":
        return Ledger(dict(self.counted), dict(self.published))


@dataclass(frozen=True)
class Receipt:
    """How one device's task went. Its reply has no sections."""

    device: str
    trained: bool
    reply: Reply | None
    rejected: str | None


class Dispatcher:
    def __init__(self, job: Job, carrier: Carrier, ledger: Ledger) -> None:
        self.round = 0
        self.schema: Schema | None = None
        self.ledger, self._saved = ledger, ledger.copy()
        self.receipts: list[Receipt] = []
        self._job, self._carrier = job, carrier
        self._numbers = itertools.count(1)
        self._notes: set[tuple[str, str]] = set()

    def commit(self) -> None:
        """The ledger is in a checkpoint now."""
        self._saved = self.ledger.copy()

    def roll_back(self) -> None:
        self.ledger = self._saved.copy()

    def send_exact_models(self) -> None:
        """Send each model whole next time: a final figure must be of the model itself, not of a quantized copy."""
        self.ledger.published.clear()

    def run(self, requests: Mapping[str, Request[Answer]]) -> Iterator[Answer]:
        """The results as they arrive. A bad reply is rejected alone, and a late one is left out."""
        given: dict[str, tuple[int, bool]] = {}
        orders = self._orders(requests, given)
        for device, arrival in self._carrier.exchange(orders, len(requests), self._job.fleet.round_timeout):
            task_id, trained = given.pop(device)
            reply = None
            try:
                if isinstance(arrival, str):
                    raise ProtocolError(arrival)
                reply = Reply.decode(arrival)
                self._check(reply, task_id, requests[device])
                result = requests[device].read(device, reply)
            except ProtocolError as error:
                self._reject(device, trained, reply, str(error))
                continue
            if trained:
                self.ledger.counted[device] = task_id
            self._note(device, reply)
            self.receipts.append(Receipt(device, trained, replace(reply, sections={}), None))
            yield result
        if given:
            log.warning("Round %d: no reply in time from %s", self.round, listed(list(given)))
        for device, (_, trained) in given.items():
            self.receipts.append(Receipt(device, trained, None, None))

    def _orders(self, requests: Mapping[str, Request[Any]], given: dict[str, tuple[int, bool]]) -> Iterator[Order]:
        job, present = self._job, self._carrier.present()
        packer = Packer(self.ledger.published, BITS[job.fleet.codec_down])
        recipe = job.recipe(self.round)
        for device, request in requests.items():
            seed = mix(mix(mix(job.seed) + self.round) ^ zlib.crc32(device.encode()))
            task, blobs = request.pack(packer, replace(recipe, seed=seed))
            if Role.PROGRAM in blobs and self.schema:
                blobs = packer.schema(self.schema) | blobs
            task = replace(
                task,
                round=self.round,
                id=self._carrier.session << 32 | next(self._numbers),
                after=self.ledger.counted.get(device, 0),
                saved=self._saved.counted.get(device, 0),
                bits=BITS[job.fleet.codec],
                blobs={role: blob.name for role, blob in blobs.items()},
            )
            trained = task.kind is Kind.TRAIN
            if device not in present:
                self.receipts.append(Receipt(device, trained, None, None))
            elif lacking := task.needs & ~present[device].abilities:
                self._reject(device, trained, None, f"it cannot do: {lacking.in_words()}")
            else:
                given[device] = task.id, trained
                loaders = {blob.name.digest: blob.load for role, blob in blobs.items() if role is not Role.MODEL_BASE}
                yield Order(device, task, loaders, min(request.reply_bytes + _REPLY_SLACK, MAX_BLOB))

    def _check(self, reply: Reply, task_id: int, request: Request[Any]) -> None:
        most = self._job.fleet.max_samples
        if reply.task != task_id:
            raise ProtocolError("its reply is to another task")
        if Section.ERROR in reply.sections:
            raise ProtocolError(_text(reply, Section.ERROR))
        if reply.samples < request.NEEDS_SAMPLES:
            raise ProtocolError(f"it claims {reply.samples} samples")
        if reply.samples > most:
            raise ProtocolError(f"it claims {reply.samples:,} samples, over fleet.max_samples = {most}")
        if not math.isfinite(reply.loss):
            raise ProtocolError("its loss is NaN or infinite")

    def _reject(self, device: str, trained: bool, reply: Reply | None, reason: str) -> None:
        if self.round and self._carrier.live:
            log.warning("Round %d: rejected %s: %s", self.round, device, reason)
        self.receipts.append(Receipt(device, trained, reply and replace(reply, sections={}), reason))

    def _note(self, device: str, reply: Reply) -> None:
        if Section.NOTE in reply.sections and (device, note := _text(reply, Section.NOTE)) not in self._notes:
            self._notes = {known for known in self._notes if known[0] != device} | {(device, note)}
            log.warning("%s: %s", device, note)
        if Remark.STATE_LOST in reply.remarks:
            log.warning("Round %d: %s had lost its state, and began afresh", self.round, device)
        if Remark.CUT_SHORT in reply.remarks:
            log.warning("Round %d: %s took only %d steps, to meet the deadline", self.round, device, reply.steps)


def _text(reply: Reply, tag: Section) -> str:
    return printable(str(reply.sections[tag][:2000], errors="replace")).rstrip(".")
