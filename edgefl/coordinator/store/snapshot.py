"""Models as they stood after some round, in a form that a checkpoint or a file can hold."""

from dataclasses import dataclass, replace
from typing import Any

from edgefl.strategies import Model, Outcome
from edgefl.support.tags import stored
from edgefl_device.support.payloads import Floats


@stored("Snapshot")
@dataclass(frozen=True, eq=False)
class Snapshot:
    round: int
    models: tuple[Model, ...]
    assigned: dict[str, int] | None
    own_weights: bool
    prototypes: Floats | None
    threshold: float | None  # of a model that raises alarms, for devices that have not set their own

    @classmethod
    def of(cls, round_: int, outcome: Outcome, threshold: float | None = None) -> "Snapshot":
        assigned = None if outcome.assigned is None else dict(outcome.assigned)
        return cls(round_, outcome.models, assigned, outcome.own_weights, outcome.prototypes, threshold)

    def within(self, outcome: Outcome) -> Outcome:
        """That outcome, with these models in place of its own."""
        kept: dict[str, Any] = {key: getattr(self, key) for key in ("models", "assigned", "own_weights", "prototypes")}
        return replace(outcome, **kept)


@stored("Best", validation_scores="standing")
@dataclass(frozen=True, eq=False)
class Best:
    """The model that has done best on the validation parts."""

    snapshot: Snapshot
    validation_scores: dict[str, Any]
