"""Which sums were masked, and whose were not."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from edgefl.support.plaintext import counted, listed

_MOST_NAMED = 1000


@dataclass
class Exposure:
    """Since the last summary, which holds all before."""

    why_not: str  # the job masks none
    masked: int = 0
    smallest: int = 0  # in devices
    open: int = 0
    seen: set[str] = field(default_factory=set)  # in sums of too few devices
    unable: set[str] = field(default_factory=set)

    def note_masked(self, devices: int) -> None:
        self.masked, self.smallest = self.masked + 1, min(self.smallest or devices, devices)

    def note_open(self, devices: Collection[str]) -> None:
        self.open += bool(devices)
        self.seen.update(devices)

    def note_unable(self, devices: Collection[str]) -> None:
        self.unable.update(devices)

    def facts(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """For the summary's `privacy`, given the one before."""
        facts: dict[str, Any] = {
            "masked_sums": earlier.get("masked_sums", 0) + self.masked,
            "unmasked_sums": earlier.get("unmasked_sums", 0) + self.open,
            "smallest_sum": min(filter(None, (earlier.get("smallest_sum"), self.smallest)), default=None),
            "unmasked_devices": sorted(self.seen.union(earlier.get("unmasked_devices", ())))[:_MOST_NAMED],
            "cannot_mask": sorted(self.unable.union(earlier.get("cannot_mask", ())))[:_MOST_NAMED],
        }
        self.masked, self.open, self.seen, self.unable = 0, 0, set(), set()
        whole = not self.why_not and facts["masked_sums"] > 0 and not facts["unmasked_sums"]
        return {"secure_aggregation": whole, "masks": " ".join(self._in_words(facts))} | facts

    def _in_words(self, facts: Mapping[str, Any]) -> Iterator[str]:
        each = "The coordinator saw what each device sent"
        if self.why_not:
            yield f"Not masked, because of {self.why_not}. {each}."
        elif not facts["masked_sums"] and (facts["unmasked_sums"] or facts["cannot_mask"]):
            yield f"Not masked, since masks need three devices that can mask. {each}."
        elif facts["masked_sums"]:
            yield f"Masked: the coordinator saw sums over {facts['smallest_sum']:,} or more devices."
            if facts["unmasked_sums"]:
                few = counted(facts["unmasked_sums"], "sum")
                yield f"{few} had under three, and showed what {listed(facts['unmasked_devices'])} sent."
        if facts["cannot_mask"] and not self.why_not:
            yield f"{listed(facts['cannot_mask'])} cannot mask, so all that they sent was seen."
