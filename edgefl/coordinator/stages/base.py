"""What every stage is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from edgefl.coordinator.run import Run
from edgefl.coordinator.store.checkpoint import Checkpoint
from edgefl.coordinator.store.progress import Progress
from edgefl.coordinator.store.snapshot import Best, Snapshot
from edgefl.coordinator.store.watch import Guarded
from edgefl.objectives import Measure
from edgefl.strategies import Outcome


@dataclass(frozen=True, eq=False)
class Attempt:
    """A round as far as its stages have taken it. It counts only once it is in a checkpoint."""

    saved: Checkpoint  # the round before
    state: Any  # the strategy's
    last: bool
    best: Best | None
    progress: Progress | None  # None where the data has changed
    guarded: Guarded
    began: float = 0.0
    outcome: Outcome = field(default_factory=lambda: Outcome(()))  # as it is to be judged and handed over
    measure: Measure = field(default_factory=Measure)
    published: int = 0  # the round of a model that this one is to hand over
    final: Snapshot | None = None
    cut_off: bool = False  # the run ends with it, though more rounds would help


class Stage(ABC):
    def __init__(self, run: Run) -> None:
        self._run = run

    @abstractmethod
    def run(self, attempt: Attempt) -> Attempt:
        """It must bear repeating: TooFewRepliesError from any stage starts the round again, and so does a kill."""

    def commit(self, attempt: Attempt) -> None:  # noqa: B027
        """The round has counted."""

    def attend(self) -> None:  # noqa: B027
        """Called again and again while the run waits: for its next round, or for a quorum."""
