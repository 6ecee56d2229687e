"""A masked sum as part of a round: taken once, whatever happens to the round."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from secrets import SystemRandom
from typing import Any

import numpy as np

from edgefl.fleet.dispatch import Dispatcher
from edgefl.fleet.requests import Request
from edgefl.fleet.round import Receipt, TooFewRepliesError
from edgefl.fleet.transport import Transport
from edgefl.job import Job
from edgefl.privacy import summing
from edgefl.privacy.groups import fewest, group_of
from edgefl.privacy.journal import Journal, Sum
from edgefl.privacy.requests import Entry, HeldBack, MaskingStep
from edgefl.privacy.sums import Summed
from edgefl.support.plaintext import listed
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.replies import Reply
from edgefl_broker.protocol.tasks import Kind
from edgefl_device.privacy import ring
from edgefl_device.privacy.steps import Start, Step

UPDATES = "updates"
_SUMS_KEPT = 3


class Masker:
    """`spend` is called before any device sends an update."""

    def __init__(
        self,
        job: Job,
        tasks: Dispatcher,
        transport: Transport,
        journal: Journal,
        terms: bytes,
        spend: Callable[[], None],
    ) -> None:
        self._job, self._tasks, self._transport = job, tasks, transport
        self._journal, self._terms, self._spend = journal, terms, spend

    def sum(self, name: str, summed: Summed, requests: Mapping[str, Request[Any]], required: bool) -> list[Any]:
        """The answers that the sum of that name stands for. Only the first call for a name asks the devices to work."""
        book, tasks, kind = self._journal.book, self._tasks, next(iter(requests.values())).KIND
        if name == UPDATES and book.round != tasks.round.number:
            self._begin_round()
        if name in book.sums:
            self._recount(book.sums[name], kind, required)
        else:
            self._keep(name, self._collect(summed, requests, required))
        found = book.sums[name] if book.sums[name].masked is None else self._open(name)
        totals = [np.zeros(part.size, np.uint64) for part in found.parts]
        summing.add_up(totals, found.parts, found.opened)
        each = zip(totals, found.parts, found.steps, strict=True)
        vectors = [ring.signed(total, part.width) * step for total, part, step in each]
        return summed.answers(vectors, sorted(found.entries.values(), key=lambda one: one.device), tasks.round.number)

    def _begin_round(self) -> None:
        book, number = self._journal.book, self._tasks.round.number
        if book.round > number and not self._terms:
            raise EdgeflError(
                f"The checkpoint is before round {number}, but sums were opened up to round {book.round}. Opening "
                "them again could reveal single updates. Restore the latest checkpoint, or choose another --out."
            )
        book.round = number
        book.sums.pop(UPDATES, None)

    def _collect(self, summed: Summed, requests: Mapping[str, Request[Any]], required: bool) -> Sum:
        job, tasks, before = self._job, self._tasks, dict(self._tasks.state.counted)
        start, first = Start(group_of(len(requests), job).sharers), len(tasks.round.receipts)
        held = {device: HeldBack(request, start, summed.count) for device, request in requests.items()}
        entries = list(tasks.run(held, required=required))
        if len(entries) < fewest(job):
            raise TooFewRepliesError(f"{len(entries)} devices have an update, and a masked sum needs {fewest(job)}")
        SystemRandom().shuffle(entries)  # who is whose neighbour
        group, keys, last = group_of(len(entries), job), [one.keys for one in entries], len(tasks.round.receipts)
        exchange, scale = self._exchange(dict(enumerate(entries))), summed.scale(entries, group.sharers)
        try:
            inboxes = summing.pass_shares(exchange, group, keys)
            self._spend()
            masked = summing.collect(exchange, group, keys, inboxes, scale.parts, scale.factors, self._terms)
        finally:
            self._strike_dropouts(first, last, before)
        return Sum({k: entries[k] for k in sorted(masked.survivors)}, scale.parts, scale.steps, masked)

    def _open(self, name: str) -> Sum:
        found, receipts = self._journal.book.sums[name], self._tasks.round.receipts
        assert found.masked is not None
        first = len(receipts)
        try:
            totals = summing.unmask(self._exchange(found.entries), found.masked)
        except TooFewRepliesError as error:
            refused = sum(bool(one.rejected) for one in receipts[first:])
            lost = isinstance(error, summing.SpoiltError) or len(found.entries) - refused < found.masked.group.threshold
            del receipts[first:]
            if self._terms:  # a new batch under new noise is another release, and is paid for as one
                del self._journal.book.sums[name]
                self._journal.save()
            elif lost:
                raise EdgeflError(
                    f"Round {self._tasks.round.number} cannot be finished: {error}. Repeating it could reveal single "
                    "updates. Bring back those devices with their state folders, or start a run with another --out."
                ) from error
            else:
                self._await(found)
            raise
        del receipts[first:]  # an update counts, whether or not its device stayed to the end
        opened = b"".join(ring.packed(total, part.width) for total, part in zip(totals, found.parts, strict=True))
        self._keep(name, found := replace(found, masked=None, opened=opened))
        return found

    def _await(self, found: Sum) -> None:
        """The round can go on with no others, so give these devices time to come back."""
        transport, devices = self._transport, {one.device for one in found.entries.values()}
        end, away = transport.now() + self._job.fleet.round_timeout, devices - transport.present().keys()
        if away:
            log.warning("Round %d: its masked sum waits for %s", self._tasks.round.number, listed(sorted(away)))
        while away and away.isdisjoint(transport.present()) and (left := end - transport.now()) > 0:
            self._tasks.meanwhile()
            if not transport.pause(left):
                return

    def _keep(self, name: str, found: Sum) -> None:
        book = self._journal.book
        book.sums[name], book.smallest_sum = found, min(book.smallest_sum or len(found.entries), len(found.entries))
        for old in [one for one in book.sums if one != UPDATES][:-_SUMS_KEPT]:
            del book.sums[old]
        self._journal.save()

    def _exchange(self, entries: Mapping[int, Entry]) -> summing.Exchange:
        positions = {one.device: position for position, one in entries.items()}

        def exchange(steps: Mapping[int, tuple[Step, int]]) -> Iterator[tuple[int, bytes | memoryview]]:
            requests = {entries[position].device: MaskingStep(*step) for position, step in steps.items()}
            return ((positions[device], data) for device, data in self._tasks.run(dict(sorted(requests.items()))))

        return exchange

    def _strike_dropouts(self, first: int, last: int, counted: Mapping[str, int]) -> None:
        """A device whose update is not in the sum is recorded, and goes on, as if it had not done the task."""
        receipts = self._tasks.round.receipts
        failed = {one.device: one for one in receipts[last:] if one.reply is None or one.rejected}
        receipts[first:] = [
            replace(failed[one.device], kind=one.kind, required=one.required) if one.device in failed else one
            for one in receipts[first:last]
        ]
        for device in failed:
            self._tasks.state.counted[device] = counted.get(device, 0)

    def _recount(self, found: Sum, kind: Kind, required: bool) -> None:
        """Record the tasks of an earlier attempt as this one's."""
        tasks = self._tasks
        if len(found.entries) < self._job.fleet.min_updates:
            raise EdgeflError(
                f"Round {tasks.round.number} has a sum of {len(found.entries)} devices, which may not be taken anew. "
                "Lower fleet.min_updates to that until the round is done."
            )
        log.info("Round %d: using the masked sum that was taken before", tasks.round.number)
        for one in found.entries.values():
            reply = Reply(task=one.task, samples=one.samples, steps=one.steps, loss=one.loss)
            tasks.round.receipts.append(Receipt(one.device, kind, required, reply, None))
            if kind.contributes:
                tasks.state.counted[one.device] = one.task
