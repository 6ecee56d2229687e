"""The strategy's step."""

from dataclasses import replace

from edgefl.coordinator.evaluator import unmeasured
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl_broker import log


class TakeStep(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        run, saved, state = self._run, attempt.saved, attempt.state
        fleet, strategy, rule = run.fleet, run.plan.strategy, run.plan.strategy.aggregate.state
        rule.kept, rule.random = dict(saved.aggregator), fleet.random("aggregate", fleet.round)
        began = run.transport.now()
        if allowed := run.privacy.rounds_left(saved.round):
            state = strategy.step(state, fleet)
        else:
            log.warning("The privacy budget is spent, so the run ends with the model of round %d", saved.round)
        run.note_failures()
        run.tasks.round.require_quorum(fleet.job.fleet.min_updates)
        ends = attempt.last if strategy.iterative else strategy.rounds_left(state, fleet) <= 0
        outcome, last = strategy.outcome(state, fleet), ends or allowed <= 1
        return replace(attempt, state=state, outcome=outcome, measure=unmeasured(outcome), last=last, began=began)
