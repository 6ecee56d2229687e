"""Scoring a round's models. Those of the last round are scored as the run finishes."""

from dataclasses import replace

from edgefl.coordinator.stages.base import Attempt, Stage

_LONGEST_UNSCORED = 10  # rounds, in a run that its scores must end


class Score(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        fleet, ranks = self._run.fleet, self._run.plan.ranks
        watched = ranks and fleet.job.open_ended and fleet.round % _LONGEST_UNSCORED == 0
        if not (ranks if attempt.last else watched or fleet.round % fleet.job.fleet.evaluate_every == 0):
            return attempt
        return replace(attempt, measure=self._run.evaluator.measure(attempt.outcome, {}, last=False, rank=ranks))
