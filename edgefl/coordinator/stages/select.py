"""Choosing among a run's models, on validation parts alone."""

from dataclasses import replace

from edgefl.coordinator.evaluator import Evaluator
from edgefl.coordinator.store.snapshot import Best, Snapshot
from edgefl.job import Job
from edgefl.objectives import Measure, clearly_worse, improves
from edgefl.strategies import Fleet, Outcome


def best_after(best: Best | None, outcome: Outcome, measure: Measure, fleet: Fleet) -> Best | None:
    """A model of another program, such as one with fewer classes, is no longer a candidate."""
    if best and best.snapshot.models[0].program.digest != outcome.models[0].program.digest:
        best = None
    if (
        outcome.single
        and measure.validation_scores
        and (best is None or improves(measure.validation_scores, best.validation_scores))
    ):
        return Best(Snapshot.of(fleet.round, outcome, measure.threshold), measure.validation_scores)
    return best


def has_stalled(job: Job, best: Best | None, round_: int) -> bool:
    patience = job.fleet.early_stopping
    return bool(patience and best and round_ - best.snapshot.round >= patience)


def is_worse(measure: Measure, outcome: Outcome, held: Snapshot, fleet: Fleet, evaluator: Evaluator) -> bool:
    """Whether the outcome is clearly worse than the model that devices hold, on the data that they have now."""
    comparable = outcome.single and held.models[0].program.digest == outcome.single.program.digest
    if not comparable or not measure.validation_scores:
        return False
    with fleet.tasks.exact_models():
        earlier = evaluator.measure(replace(outcome, models=held.models), {}, last=False, rank=True)
    return bool(earlier.validation_scores) and clearly_worse(measure.validation_scores, earlier.validation_scores)
