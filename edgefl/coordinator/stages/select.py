"""Choosing among a run's models, on validation parts alone."""

from dataclasses import replace

from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.coordinator.store.snapshot import Best, Snapshot
from edgefl.job import Job
from edgefl.objectives import Measure, clearly_worse, improves
from edgefl.strategies import Fleet, Outcome
from edgefl_broker import log


class Select(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        run, fleet, table = self._run, self._run.fleet, self._run.plan.job.fleet
        best, last = best_after(attempt.best, attempt.outcome, attempt.measure, fleet), attempt.last
        if not last and attempt.measure.validation_scores and (last := has_stalled(fleet.job, best, fleet.round)):
            log.info(
                "Stopping early: no model has done better on the validation parts for %d rounds", table.early_stopping
            )
        if last:
            best = _settled(attempt, best, fleet) if fleet.job.open_ended and not table.keep_best else best
            run.tasks.cancel(run.tasks.open)
            run.enrolment.wait_for(table.min_updates, lambda: list(fleet.present))
        outcome = best.snapshot.within(attempt.outcome) if last and best and run.plan.ranks else attempt.outcome
        return replace(attempt, outcome=outcome, best=best, last=last)


def best_after(best: Best | None, outcome: Outcome, measure: Measure, fleet: Fleet) -> Best | None:
    """A model of another program, such as one with fewer classes, is no longer a candidate."""
    if best and best.snapshot.models[0].program.digest != outcome.models[0].program.digest:
        best = None
    scores = measure.validation_scores
    if outcome.single and scores and (best is None or improves(scores, best.validation_scores)):
        return Best(Snapshot.of(fleet.round, outcome, measure.threshold), scores)
    return best


def _settled(attempt: Attempt, best: Best | None, fleet: Fleet) -> Best | None:
    """Of many classifiers, one gets a few more right by luck. The last, whose rate has fallen, wins a near tie."""
    scores = attempt.measure.validation_scores
    if best and scores and fleet.objective.labelled and not clearly_worse(scores, best.validation_scores):
        return best_after(None, attempt.outcome, attempt.measure, fleet)
    return best


def has_stalled(job: Job, best: Best | None, round_: int) -> bool:
    patience = job.fleet.early_stopping
    return bool(patience and best and round_ - best.snapshot.round >= patience)
