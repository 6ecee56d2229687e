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
        self._met: dict[str, tuple[int, int]] = {}  # that round, and the device's boot
        self._unlearnt = 0  # the samples that have come since the model last trained to a standstill

    def due(self, saved: Checkpoint) -> float:
        """By the transport's clock. Infinity while there is nothing to learn."""
        run, every = self._run, self._run.plan.job.fleet.every
        began = min(saved.began, run.transport.now())
        if run.plan.live and run.has_orders(saved):
            return began
        if not saved.round or not self._rests:
            return began + ((every or 0) if saved.round else 0)
        arrived = self._arrived()
        new = self._new(arrived)
        if self._is_learning(saved) or self._has_strangers(saved):
            return began
        if not run.plan.strategy.due(saved.state, run.fleet):
            return math.inf
        if not run.plan.strategy.iterative or new >= _WORTH_A_ROUND * self._held():
            return began
        return began + _LONGEST_WAIT if new or None in arrived.values() else math.inf

    def begin(self, saved: Checkpoint) -> bool:
        """Note that a round begins. Whether the data has changed so much that earlier scores say nothing."""
        run, arrived = self._run, self._arrived()
        self._unlearnt += self._new(arrived)
        changed = self._unlearnt >= _WORTH_TRAINING * self._held() or bool(arrived.keys() - run.fleet.members.keys())
        changed |= self._rests and self._has_strangers(saved)
        self._unlearnt *= not changed
        self._seen |= arrived
        self._met |= {device: (saved.round + 1, hello.boot) for device, hello in run.transport.present().items()}
        return changed

    @property
    def _rests(self) -> bool:
        plan = self._run.plan
        return plan.job.endless and plan.live and plan.job.fleet.every is None

    def _is_learning(self, saved: Checkpoint) -> bool:
        """It never rests on a model that the devices have not been offered."""
        plan = self._run.plan
        stalled = saved.progress and saved.progress.has_stalled(saved.round)
        return plan.strategy.iterative and not (stalled and plan.publishes(saved.round))

    def _has_strangers(self, saved: Checkpoint) -> bool:
        """Devices that are new, that try again after a refusal, or that were away while the model last gained."""
        gained, members = saved.progress.gained if saved.progress else 0, self._run.fleet.members
        for device, hello in self._run.transport.present().items():
            round_, boot = self._met.get(device, (-1, None))
            if round_ < gained or (device not in members and boot != hello.boot):
                return True
        return False

    def _arrived(self) -> dict[str, int | None]:
        return {device: hello.arrived for device, hello in self._run.transport.present().items()}

    def _new(self, arrived: dict[str, int | None]) -> int:
        pairs = ((now, self._seen.get(device)) for device, now in arrived.items())
        return sum(abs(now - then) for now, then in pairs if now is not None and then is not None)

    def _held(self) -> int:
        return max(sum(claim.believed for claim in self._run.tasks.state.claims.values()), 1)
