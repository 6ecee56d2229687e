"""What the stages of a run share."""

from edgefl.coordinator.actions import ActionLog
from edgefl.coordinator.evaluator import Evaluator
from edgefl.coordinator.joining.census import Census
from edgefl.coordinator.joining.enrolment import Enrolment
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.store.folder import RunFolder
from edgefl.coordinator.store.status import StatusWriter, device_status
from edgefl.fleet.dispatch import DispatchState
from edgefl.fleet.fleet import Fleet
from edgefl.fleet.transport import Transport
from edgefl.privacy import Privacy

_GATHERING_HEARTBEATS = 3  # how long the rest of a known fleet gets to come back after an outage


class Run:
    fleet: Fleet
    evaluator: Evaluator

    def __init__(self, plan: Plan, folder: RunFolder, transport: Transport, status: StatusWriter) -> None:
        self.plan, self.folder, self.transport, self.status = plan, folder, transport, status
        saved = folder.checkpoint
        self.privacy = Privacy(plan.job, plan.strategy, folder.path, resumed=saved is not None)
        self.tasks = self.privacy.dispatcher(plan.job, transport, saved.dispatch.copy() if saved else DispatchState())
        self.enrolment = Enrolment(plan, transport, self.tasks, status.waiting, folder.path)
        self.census, self.actions = Census(folder), ActionLog(folder.path)

    def use(self, fleet: Fleet) -> None:
        self.fleet, self.evaluator = fleet, Evaluator(self.plan, fleet)
        self.status.device_status = lambda: device_status(fleet, self.census.devices)

    def gather(self) -> None:
        patience = _GATHERING_HEARTBEATS * self.plan.job.fleet.heartbeat
        self.enrolment.wait_for(self.fleet.size, lambda: list(self.fleet.present), patience)

    def look_for_newcomers(self) -> None:
        table = self.plan.job.fleet
        self.enrolment.gather(table.min_devices and _GATHERING_HEARTBEATS * table.heartbeat)
        self.enrolment.admit_newcomers(self.fleet)

    def note_failures(self) -> None:
        round_ = self.tasks.round
        self.status.note(round_.receipts)
        self.fleet.health.note_failures(round_.number, round_.receipts, self.fleet.present)
