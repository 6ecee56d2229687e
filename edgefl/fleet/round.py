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

    @property
    def usable(self) -> bool:
        return self.reply is not None and not self.rejected

    @property
    def own_fault(self) -> bool:
        """The device says that the trouble is its own. One of version 1 can only quote its system's error."""
        said = self.reply is not None and Remark.OWN_FAULT in self.reply.remarks
        return said or (self.rejected or "").startswith("[Errno")

    @property
    def trained(self) -> bool:
        return self.kind is Kind.TRAIN


@dataclass(frozen=True)
class Round:
    number: int = 0  # from 1; 0 while the fleet gathers and the strategy starts
    receipts: list[Receipt] = field(default_factory=list)

    def require_quorum(self, least: int) -> None:
        """Updates count over the whole round, since a device may have dropped out before its task was made."""
        answers: defaultdict[Kind, dict[str, bool]] = defaultdict(dict)
        for one in self.receipts:
            if one.trained or one.required:
                answers[one.kind][one.device] = one.usable or answers[one.kind].get(one.device, False)
        for kind, usable in answers.items():
            trains = kind is Kind.TRAIN
            if (count := sum(usable.values())) < (least if trains else min(least, len(usable))):
                got = counted(count, "update" if trains else "answer")
                raise TooFewRepliesError(f"{got} counted, and fleet.min_updates is {least}")
