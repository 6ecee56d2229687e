"""Scoring a round's models. Those of the last round are scored as the run finishes."""

from dataclasses import replace

from edgefl.coordinator.stages.base import Attempt, Stage


class Score(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        fleet, ranks = self._run.fleet, self._run.plan.ranks
        if not (ranks if attempt.last else fleet.round % fleet.job.fleet.evaluate_every == 0):
            return attempt
        return replace(attempt, measure=self._run.evaluator.measure(attempt.outcome, {}, last=False, rank=ranks))
