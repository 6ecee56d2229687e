"""When the next round is due. A job without an end rests until there is something new to learn."""

import math

from edgefl.coordinator.run import Run
from edgefl.coordinator.store.checkpoint import Checkpoint

# Shares of the fleet's samples. The first is worth a round at once, and the second as many as go on gaining.
_WORTH_A_ROUND, _WORTH_TRAINING = 0.01, 0.1
_LONGEST_WAIT = 60.0  # seconds, for less new data than that, and for devices that cannot tell whether they have any


class Pacing:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._seen: dict[str, int | None] = {}  # what each device had taken in when it last had a round
        self._unlearnt = 0  # the samples that have come since the model last trained to a standstill

    def due(self, saved: Checkpoint) -> float:
        """By the transport's clock. Infinity while there is nothing to learn."""
        run, every = self._run, self._run.plan.job.fleet.every
        began = min(saved.began, run.transport.now())
        if not saved.round or every is not None or not (run.plan.job.endless and run.plan.live):
            return began + ((every or 0) if saved.round else 0)
        learning = run.plan.strategy.iterative and not (saved.progress and saved.progress.has_stalled(saved.round))
        arrived = self._arrived()
        new = self._new(arrived)
        if learning or arrived.keys() - self._seen.keys():
            return began
        if not run.plan.strategy.due(saved.state, run.fleet):
            return math.inf
        if not run.plan.strategy.iterative or new >= _WORTH_A_ROUND * self._held():
            return began
        return began + _LONGEST_WAIT if new or None in arrived.values() else math.inf

    def begin(self) -> bool:
        """Note that a round begins. Whether the data has changed so much that earlier scores say nothing."""
        arrived, members, plan = self._arrived(), self._run.fleet.members, self._run.plan
        resumed = not self._seen and plan.job.endless and plan.live  # what came meanwhile is unknown
        self._unlearnt += self._new(arrived)
        self._seen |= arrived
        changed = resumed or bool(arrived.keys() - members.keys()) or self._unlearnt >= _WORTH_TRAINING * self._held()
        self._unlearnt *= not changed
        return changed

    def _arrived(self) -> dict[str, int | None]:
        return {device: hello.arrived for device, hello in self._run.transport.present().items()}

    def _new(self, arrived: dict[str, int | None]) -> int:
        pairs = ((now, self._seen.get(device)) for device, now in arrived.items())
        return sum(abs(now - then) for now, then in pairs if now is not None and then is not None)

    def _held(self) -> int:
        return max(sum(claim.believed for claim in self._run.tasks.state.claims.values()), 1)
