"""Following whether the model still improves, which ends a job without `rounds` and lets one without an end rest."""

from dataclasses import replace

from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.coordinator.stages.select import has_stalled
from edgefl.coordinator.store.progress import Progress
from edgefl.coordinator.store.records import training_loss
from edgefl.job.job import MOST_ROUNDS
from edgefl.objectives.ranking import NO_ERROR_RATE, ValidationScores


class Converge(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        plan, fleet, state = self._run.plan, self._run.fleet, attempt.state
        if not plan.strategy.iterative:
            return attempt
        progress = (attempt.progress or Progress(fleet.round, {})).after(fleet.round, self._scores(attempt))
        if plan.job.open_ended and (not plan.validation or progress.has_stalled(fleet.round)):
            state = plan.strategy.settle(state, fleet)
        chose_to = (plan.job.open_ended and fleet.round < MOST_ROUNDS) or has_stalled(
            plan.job, attempt.best, fleet.round
        )
        cut_off = (
            attempt.last and not chose_to and progress.still_gains(fleet.round) and plan.job.privacy.epsilon is None
        )
        return replace(attempt, state=state, progress=progress, cut_off=cut_off)

    def _scores(self, attempt: Attempt) -> ValidationScores:
        """A run that does not validate as it goes is judged by its training loss."""
        plan = self._run.plan
        if plan.validation and (plan.test is None or plan.ranks or plan.job.publish_every):
            return attempt.measure.validation_scores
        loss = training_loss(self._run.tasks.round)
        return {} if loss is None else {"": [1, 0 if plan.objective.labelled else NO_ERROR_RATE, loss]}
