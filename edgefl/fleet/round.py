"""One attempt at a round: its number, how each of its tasks went, and whether it may count."""

from collections import defaultdict
from dataclasses import dataclass, field

from edgefl.support.plaintext import counted
from edgefl_broker.protocol.replies import Remark, Reply
from edgefl_broker.protocol.tasks import Kind


class TooFewRepliesError(Exception):
    """The round cannot count, and is to be repeated."""


@dataclass(frozen=True)
class Receipt:
    """How one device's task went. Its reply has no sections."""

    device: str
    kind: Kind
    required: bool  # the round cannot do without answers of this kind
    reply: Reply | None
    rejected: str | None
    diverged: bool = False  # it was rejected for numbers that are not finite

    @property
    def usable(self) -> bool:
        return self.reply is not None and not self.rejected

    @property
    def own_fault(self) -> bool:
        """The device says that the fault is its own, and not the job's."""
        return self.reply is not None and Remark.OWN_FAULT in self.reply.remarks

    @property
    def contributes(self) -> bool:
        return self.kind.contributes


@dataclass(frozen=True)
class Round:
    number: int = 0  # from 1; 0 while the fleet gathers and the strategy starts
    receipts: list[Receipt] = field(default_factory=list)

    def require_quorum(self, least: int) -> None:
        """Updates count over the whole round, since a device may have dropped out before its task was made."""
        answers: defaultdict[Kind, dict[str, bool]] = defaultdict(dict)
        for one in self.receipts:
            if one.contributes or one.required:
                answers[one.kind][one.device] = one.usable or answers[one.kind].get(one.device, False)
        for kind, usable in answers.items():
            if (count := sum(usable.values())) < (least if kind.contributes else min(least, len(usable))):
                got = counted(count, "update" if kind.contributes else "answer")
                raise TooFewRepliesError(f"{got} counted, and fleet.min_updates is {least}")
