"""The strategy's step, once enough devices are there."""

from collections.abc import Callable
from dataclasses import replace

from edgefl.coordinator.evaluator import unmeasured
from edgefl.coordinator.run import Run
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl_broker import log


class TakeStep(Stage):
    def __init__(self, run: Run, meanwhile: Callable[[], None]) -> None:
        super().__init__(run)
        self._meanwhile = meanwhile

    def run(self, attempt: Attempt) -> Attempt:
        run, saved, state = self._run, attempt.saved, attempt.state
        fleet, strategy, rule = run.fleet, run.plan.strategy, run.plan.strategy.aggregate.state
        run.tasks.begin(saved.round + 1)
        rule.kept, rule.random = dict(saved.aggregator), fleet.random("aggregate", fleet.round)
        if len(self._members()) < fleet.job.fleet.min_updates:
            run.enrolment.wait_for(fleet.job.fleet.min_updates, self._members)
            run.gather()
        began = run.transport.now()
        if allowed := run.privacy.rounds_left(saved.round):
            state = strategy.step(state, fleet)
        else:
            log.warning("The privacy budget is spent, so the run ends with the model of round %d", saved.round)
        run.note_failures()
        run.tasks.round.require_quorum(fleet.job.fleet.min_updates)
        outcome, last = strategy.outcome(state, fleet), attempt.last or allowed <= 1
        return replace(attempt, state=state, outcome=outcome, measure=unmeasured(outcome), last=last, began=began)

    def _members(self) -> list[str]:
        fleet = self._run.fleet
        self._run.enrolment.admit_newcomers(fleet)
        if len(fleet.devices) < fleet.job.fleet.min_updates:
            self._meanwhile()
            fleet.health.woken.update(fleet.health.failures)
        return fleet.devices
