"""The closed-form head, for each model that is to be handed over."""

from dataclasses import replace

from edgefl.coordinator.evaluator import unmeasured
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.strategies.closed_form import with_closed_form_head


class SolveHead(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        fleet, table, model = self._run.fleet, self._run.plan.job.strategy, attempt.outcome.single
        if table.head != "closed-form" or not model or not (attempt.last or self._run.plan.publishes(fleet.round)):
            return attempt
        with fleet.tasks.exact_models():
            model = with_closed_form_head(model, fleet, table.head_shrinkage)
        fleet.tasks.round.require_quorum(fleet.job.fleet.min_updates)
        return replace(attempt, outcome=replace(attempt.outcome, models=(model,)), measure=unmeasured(attempt.outcome))
