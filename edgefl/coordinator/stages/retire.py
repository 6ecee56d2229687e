"""Taking out the devices that the operator has retired."""

from dataclasses import replace

from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.strategies.base import Forgetting
from edgefl_broker import log


class Retire(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        """The next model is handed over whatever it scores, since the good one has learnt from them."""
        run, fleet, state, strategy = self._run, self._run.fleet, attempt.state, self._run.plan.strategy
        self.attend()
        for device in sorted(run.actions.latest.retired & fleet.members.keys()):
            log.info("%s is retired", device)
            del fleet.members[device]
            run.tasks.cancel(one for one in run.tasks.open if one.device == device)
        if not (gone := sorted(run.actions.latest.retired & attempt.saved.members.keys())):
            return attempt
        for device in gone:
            state = strategy.without(state, device, fleet) if isinstance(strategy, Forgetting) else state
            for known in (run.tasks.notes, run.tasks.state.claims, run.tasks.sensors, fleet.health.failures):
                known.pop(device, None)
        guarded = replace(attempt.guarded, good=None) if isinstance(strategy, Forgetting) else attempt.guarded
        return replace(attempt, state=state, guarded=guarded, best=None, progress=None)

    def attend(self) -> None:
        self._run.enrolment.turn_away_retired()
