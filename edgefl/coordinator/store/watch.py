"""What a run remembers for its operator: its last good model, and how each device has fared."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from edgefl.objectives.ranking import ValidationScores
from edgefl.runs.records import Record
from edgefl.support.tags import stored

_SPANS_KEPT = 3


@stored("Good")
@dataclass(frozen=True)
class Good:
    """The last model handed over that was no worse than the good one before it, and that no device contradicted."""

    round: int
    scores: ValidationScores
    recall: list[float | None] | None  # by class


@stored("Guarded")
@dataclass(frozen=True)
class Guarded:
    good: Good | None = None
    contradicting: tuple[str, ...] = ()
    held_back: int = 0  # the round of the newest model, if it was
    why: str = ""
    releases: int = 0  # of the operator's, that have been heeded


@dataclass
class Attendance:
    """By device, as status.json has it. A record is replaced, never changed, so any thread may read."""

    devices: dict[str, Record] = field(default_factory=dict)

    def note(self, news: Mapping[str, Record]) -> None:
        self.devices = self.devices | {device: self.devices.get(device, {}) | own for device, own in news.items()}

    def note_round(
        self, round_: int, members: Collection[str], here: Collection[str], counted: Collection[str]
    ) -> None:
        news: dict[str, Any] = {}
        for device in members:
            own = self.devices.get(device, {})
            news[device] = {"counted": own.get("counted", 0) + (device in counted)}
            if device not in here and device not in counted:
                spans = own.get("away", [])
                first = spans[-1][0] if spans and spans[-1][1] == round_ - 1 else round_
                spans = [*(span for span in spans if span[0] != first), [first, round_]][-_SPANS_KEPT:]
                news[device] |= {"away": spans, "missed": own.get("missed", 0) + 1}
        self.note(news)
