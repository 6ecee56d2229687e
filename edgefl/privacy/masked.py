"""A masked sum as part of a round: taken once, whatever happens to the round."""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
from edgefl.privacy.noisy import Noisy
from edgefl.privacy.rehearsal import Rehearsal
from edgefl.privacy.requests import Entry, HeldBack, MaskingStep
from edgefl.privacy.sums import UPDATES, Opened, Summed
from edgefl.support.plaintext import listed
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.tasks import Kind
from edgefl_device.privacy import ring
from edgefl_device.privacy.steps import Start, Step


class Masker:
    """`spend` is called before any device sends its part of a sum."""

    def __init__(
        self, job: Job, tasks: Dispatcher, transport: Transport, journal: Journal, spend: Callable[[Summed], None]
    ) -> None:
        self._job, self._tasks, self._transport, self._journal, self._spend = job, tasks, transport, journal, spend

    def kept(self, summed: Summed, kind: Kind, required: bool) -> Opened | None:
        """The sum that an earlier attempt at this round has taken, if any."""
        book, name = self._journal.book, summed.name
        if name and book.round != self._tasks.round.number:
            self._begin_round()
        for other in [other for other, found in book.sums.items() if found.masked]:
            self._open_kept(other)  # first, since a device holds the secrets of one sum only
        if (found := book.sums.get(name)) is None or found.of not in ("", summed.of):
            return None
        if isinstance(summed, Noisy) and found.parts[0].size != summed.size:  # format 1 has no size of the batch
            return None
        self._recount(found, kind, required)
        return self._opened(summed, found)

    def sum(self, summed: Summed, requests: Mapping[str, Request[Any]], required: bool) -> tuple[Opened, list[Entry]]:
        """A new sum, and the devices that had nothing to add. If too few had, it has no totals, and they are undone."""
        job, tasks, before = self._job, self._tasks, dict(self._tasks.state.counted)
        start, first = Start(group_of(len(requests), job).sharers), len(tasks.round.receipts)
        rehearsal = Rehearsal(summed) if self._transport.skips_masks else None
        entries, idle = list[Entry](), list[Entry]()
        held = {device: HeldBack(one, start, summed.exponents, bool(rehearsal)) for device, one in requests.items()}
        for one in tasks.run(held, required=required):
            (idle if summed.is_idle(one.entry) else entries).append(one.entry)
            if rehearsal and not summed.is_idle(one.entry):
                rehearsal.add(one)
        entries.sort(key=lambda one: one.device)
        if len(entries) < fewest(job, len(entries)):
            self._undo([one.device for one in entries], before)
            return Opened((), entries, tasks.round.number), idle
        if rehearsal:
            self._transport.count_exchanges([one.device for one in entries], rehearsal.exchanges(entries, job))
            return Opened(rehearsal.totals(), entries, tasks.round.number), idle
        found = self._collect(summed, entries, first, before)
        if not summed.name:
            return self._opened(summed, self._open(found)), idle
        self._keep(summed.name, found)
        return self._opened(summed, self._open_kept(summed.name)), idle

    def _begin_round(self) -> None:
        book, number = self._journal.book, self._tasks.round.number
        once = self._job.privacy.insists if self._job.privacy.epsilon is None else self._job.solves
        if book.round > number and once:
            raise EdgeflError(
                f"The checkpoint is before round {number}, but sums were opened up to round {book.round}. Opening "
                "them again could reveal single updates. Restore the latest checkpoint, or choose another --out."
            )
        book.round, book.sums = number, {}

    def _collect(self, summed: Summed, entries: list[Entry], first: int, before: Mapping[str, int]) -> Sum:
        SystemRandom().shuffle(entries)  # who is whose neighbour
        group, keys = group_of(len(entries), self._job), [one.keys for one in entries]
        exchange, scale = self._exchange(dict(enumerate(entries))), summed.scale(entries, group.sharers)
        last, terms = len(self._tasks.round.receipts), summed.terms.encode() if isinstance(summed, Noisy) else b""
        try:
            inboxes = summing.pass_shares(exchange, group, keys)
            self._spend(summed)
            how = scale.parts, scale.factors, terms, summed.form, scale.units
            masked = summing.collect(exchange, group, keys, inboxes, *how)
        finally:
            self._strike_dropouts(first, last, before)
        survivors = {position: entries[position] for position in sorted(masked.survivors)}
        return Sum(survivors, scale.parts, scale.steps, masked, b"", summed.of, scale.units, group.sharers)

    def _open(self, found: Sum) -> Sum:
        assert found.masked is not None
        receipts = self._tasks.round.receipts
        first = len(receipts)
        try:
            totals = summing.unmask(self._exchange(found.entries), found.masked)
        except TooFewRepliesError as error:
            if len(found.entries) - sum(bool(one.rejected) for one in receipts[first:]) < found.masked.group.threshold:
                raise summing.SpoiltError(str(error)) from error
            raise
        finally:
            del receipts[first:]  # an update counts, whether or not its device stayed to the end
        opened = b"".join(ring.packed(total, part.width) for total, part in zip(totals, found.parts, strict=True))
        return replace(found, masked=None, opened=opened)

    def _open_kept(self, name: str) -> Sum:
        """Under noise, a new step is another release and is paid for as one, which `ridge` has no budget for."""
        table, found = self._job.privacy, self._journal.book.sums[name]
        try:
            self._keep(name, found := self._open(found))
        except TooFewRepliesError as error:
            if not (table.insists if table.epsilon is None else name != UPDATES):
                del self._journal.book.sums[name]
                self._journal.save()
            elif isinstance(error, summing.SpoiltError):
                raise EdgeflError(
                    f"Round {self._tasks.round.number} cannot be finished: {error}. Repeating it could reveal single "
                    "updates. Bring back those devices with their state folders, or start a run with another --out."
                ) from error
            else:
                self._await(found)
            raise
        return found

    def _opened(self, summed: Summed, found: Sum) -> Opened:
        words = [np.zeros(part.size, np.uint64) for part in found.parts]
        summing.add_up(words, found.parts, found.opened)
        integers = [ring.signed(total, part.width) for total, part in zip(words, found.parts, strict=True)]
        entries = sorted(found.entries.values(), key=lambda one: one.device)
        return Opened(
            summed.totals(integers, found.steps, found.units), entries, self._tasks.round.number, found.sharers
        )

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
        self._journal.book.sums[name] = found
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
        self._undo(failed, counted)

    def _undo(self, devices: Iterable[str], counted: Mapping[str, int]) -> None:
        for device in devices:
            self._tasks.state.counted[device] = counted.get(device, 0)

    def _recount(self, found: Sum, kind: Kind, required: bool) -> None:
        """Record the tasks of an earlier attempt as this one's."""
        tasks = self._tasks
        if self._job.privacy.wanted and len(found.entries) < self._job.fleet.min_updates:
            raise EdgeflError(
                f"Round {tasks.round.number} has a sum of {len(found.entries)} devices, which may not be taken anew. "
                "Lower fleet.min_updates to that until the round is done."
            )
        log.info("Round %d: using the masked sum that was taken before", tasks.round.number)
        for one in found.entries.values():
            tasks.round.receipts.append(Receipt(one.device, kind, required, replace(one.reply, sections={}), None))
            if kind.contributes:
                tasks.state.counted[one.device] = one.task
