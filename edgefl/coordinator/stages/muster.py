"""The start of a round: newcomers are admitted, and it waits until enough devices are there."""

from edgefl.coordinator.stages.base import Attempt, Stage


class Muster(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        run, least = self._run, self._run.plan.job.fleet.min_updates
        run.tasks.begin(attempt.saved.round + 1)
        if len(self._devices()) < least:
            run.enrolment.wait_for(least, self._devices)
            run.gather()
        return attempt

    def _devices(self) -> list[str]:
        """With those that join as soon as the model has their classes."""
        fleet = self._run.fleet
        self._run.enrolment.admit_newcomers(fleet)
        if len(fleet.devices) < fleet.job.fleet.min_updates:
            fleet.tasks.meanwhile()
            fleet.health.woken.update(fleet.health.failures)
        return sorted({*fleet.devices, *fleet.tasks.unknown_classes.keys() - fleet.members.keys()})
