"""What to do when an attempt at a round has too few answers. Only a fault of the job fails a run."""

from collections.abc import Callable

from edgefl.fleet.fleet import Fleet
from edgefl.fleet.round import Receipt
from edgefl.fleet.transport import Transport
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError

_ATTEMPTS = 3  # at a round that the job itself seems to spoil
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 30.0


class Retries:
    """Serves one round."""

    def __init__(self, fleet: Fleet, transport: Transport, waiting: Callable[[str], None]) -> None:
        self._fleet, self._transport, self._waiting = fleet, transport, waiting
        self._receipts: list[Receipt] = []
        self._blamed, self._wait = 0, _FIRST_WAIT

    def after(self, problem: str) -> None:
        """Return when it is worth trying again. Those that failed now back off, so the next draw passes them over."""
        fleet, receipts = self._fleet, self._fleet.tasks.round.receipts
        self._receipts += receipts
        rejected = next((one for one in receipts if one.rejected), None)
        cause = f" {rejected.device}: {rejected.rejected}." if rejected else ""
        redraw = len(fleet.devices) >= fleet.job.fleet.min_updates and any(not one.usable for one in receipts)
        self._blamed += not redraw and self._job_at_fault()
        if not redraw and (self._blamed >= _ATTEMPTS or not self._transport.pause(0)):
            raise EdgeflError(f"Round {fleet.round} failed: {problem}.{cause}")
        hint = "" if rejected else " If devices need longer, raise fleet.round_timeout."
        log.warning("Round %d is repeated: %s.%s", fleet.round, problem, hint)
        if rejected and not redraw:
            self._waiting(f"Round {fleet.round} cannot do without a device that fails.{cause}")
            end, self._wait = self._transport.now() + self._wait, min(2 * self._wait, _LONGEST_WAIT)
            while (left := end - self._transport.now()) > 0 and self._transport.pause(left):
                fleet.tasks.meanwhile()
            self._waiting("")
        self._receipts = list({(one.device, one.usable): one for one in self._receipts}.values())

    def _job_at_fault(self) -> bool:
        """Devices that blame nothing of their own diverged, or none could do the task; and no absent one might."""
        blamed = {one.device: one for one in self._receipts if one.rejected and not one.own_fault}
        hopeless = not any(one.usable and one.contributes for one in self._receipts)
        diverged = any(one.diverged for one in blamed.values())
        witnessed = len(blamed) > 1 or (bool(blamed) and len(self._fleet.present) == self._fleet.size)
        return witnessed and (hopeless or diverged)
