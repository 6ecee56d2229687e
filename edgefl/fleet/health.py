"""Which devices keep failing. They back off, for longer each time, so that they cost the fleet ever less."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from edgefl.fleet.round import Receipt
from edgefl.support.tags import stored
from edgefl_broker.protocol.messages import Hello

_LONGEST_BACKOFF = 64  # rounds


@stored("Trouble", count="failures")
@dataclass(frozen=True)
class FailureRecord:
    count: int  # rounds in a row
    latest: int  # the round of the last
    reason: str
    boot: int  # a device that restarts may have been mended

    @property
    def backs_off_until(self) -> int:
        """The last round that it sits out. One failure costs it only the rest of that round."""
        return self.latest + (min(2 ** (self.count - 1), _LONGEST_BACKOFF) if self.count > 1 else 0)


@dataclass
class Health:
    failures: dict[str, FailureRecord] = field(default_factory=dict)
    woken: set[str] = field(default_factory=set)  # the round cannot do without them

    def backing_off(self, round_: int, present: Mapping[str, Hello]) -> dict[str, FailureRecord]:
        return {
            device: failure
            for device, failure in list(self.failures.items())
            if round_ <= failure.backs_off_until
            and device not in self.woken
            and device in present
            and present[device].boot == failure.boot
        }

    def note_failures(self, round_: int, receipts: Iterable[Receipt], present: Mapping[str, Hello]) -> None:
        """A device that has gone is absent rather than at fault."""
        for one in receipts:
            if not one.usable and one.device in present:
                boot, earlier = present[one.device].boot, self.failures.get(one.device)
                failures = earlier.count + (earlier.latest < round_) if earlier and earlier.boot == boot else 1
                self.failures[one.device] = FailureRecord(
                    failures, round_, one.rejected or "it sent no reply in time", boot
                )
                self.woken.discard(one.device)

    def note_recoveries(self, round_: int, receipts: Iterable[Receipt]) -> None:
        """Once the round is over: a device that trained, and failed at nothing else, starts with a clean slate."""
        for one in receipts:
            failure = self.failures.get(one.device)
            if one.contributes and one.usable and failure and failure.latest < round_:
                del self.failures[one.device]
        self.woken.clear()
