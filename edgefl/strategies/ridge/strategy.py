"""A round: ask each device for the sums of its new samples, solve, and ask how well the model suits it."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgefl.fleet.requests import SumFeatures
from edgefl.fleet.results import Evaluation, Increment
from edgefl.fleet.round import TooFewRepliesError
from edgefl.fleet.schema import Schema
from edgefl.fleet.shelf import Shelf
from edgefl.strategies import Fleet, Model, Outcome, Strategy
from edgefl.strategies.evaluation import evaluations
from edgefl.strategies.ridge.fits import fitted, with_thresholds
from edgefl.strategies.ridge.gains import gains
from edgefl.strategies.ridge.pool import Pool
from edgefl.support.plaintext import listed
from edgefl.support.tags import stored
from edgefl_broker import log
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.data.live.holdings import ENDLESS_SAMPLES
from edgefl_device.objectives.linear import statistic_of

_SHAPING = ("classes", "mean", "deviation", "target_scale")
_ATTEMPTS = 3  # for a device that gives no usable sums
# An endless job asks at once for a device that has a tenth more samples, and for less the later the less it is.
_GROWTH, _SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 10.0, 3600.0


@stored("ridge.Visit")
@dataclass(frozen=True)
class Visit:
    """A device as it was when it was last asked."""

    boot: int
    arrived: int | None
    failures: int  # visits in a row that have left it with more to give


@stored("ridge.State")
@dataclass(frozen=True, eq=False)
class Summed:
    model: Model
    schema: Schema  # that the model was made for
    pool: Pool
    visits: dict[str, Visit] = field(default_factory=dict)
    retired: tuple[str, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    solved: float = 0.0  # when, by the wall clock


@dataclass(frozen=True)
class Ridge(Strategy):
    needs, iterative = frozenset({Capability.FEATURE_SUMS}), False

    def start(self, fleet: Fleet) -> Summed:
        model = fleet.new_model()
        outputs = statistic_of(model.program, model.values).outputs
        pool = Pool.empty(model.program.feature_width, outputs, by_device=fleet.job.data.time_left)
        return Summed(model, fleet.schema, pool)

    def step(self, state: Summed, fleet: Fleet) -> Summed:
        if shelf := _shelf(fleet):
            shelf.keep_only(state.pool.files)
        state, present, answers = self._following(state, fleet), fleet.present, {}
        blank, counted = replace(state.model.with_weights(0 * state.model.weights), fit=b""), state.pool.devices
        tasks = {whole: SumFeatures(blank, whole=whole, lasting=not fleet.simulated) for whole in (False, True)}
        asked = [device for device in fleet.devices if device in present and device not in state.retired]

        def noted(one: Increment) -> Increment:
            answers[one.device] = one.cut_short
            return one

        replies = fleet.run({device: tasks[device not in counted] for device in asked})
        pool, visits = state.pool.added(map(noted, replies), shelf), dict(state.visits)
        for device in asked:
            hello, earlier = present[device], state.visits.get(device)
            failures = 1 + (earlier.failures if earlier and earlier.boot == hello.boot else 0)
            unlisted = device in fleet.tasks.unknown_classes and not fleet.job.data.classes  # soon to be added
            done = device in answers and not unlisted
            visits[device] = Visit(hello.boot, hello.arrived, int(answers[device]) if done else failures)
        return self._solved(replace(state, pool=pool, visits=visits), fleet)

    def without(self, state: Summed, device: str, fleet: Fleet) -> Summed:
        """As if that device had never joined, but for the scaling. The next round gives the model of the others."""
        kept = {other: gain for other, gain in state.details.get("gains", {}).items() if other != device}
        pool, details = state.pool.without(device, _shelf(fleet)), state.details | {"gains": kept}
        return replace(state, pool=pool, retired=(*state.retired, device), visits={}, details=details)

    def outcome(self, state: Summed, fleet: Fleet) -> Outcome:
        return Outcome((state.model,), evaluations=state.evaluations, details=state.details)

    def rounds_left(self, state: Summed, fleet: Fleet) -> int:
        most = super().rounds_left(state, fleet)
        if fleet.job.endless:
            return most
        capped = "rounds" in fleet.job.model_fields_set and most <= 0
        return int(not capped and (not state.pool.total.count or bool(self._owing(state, fleet, growing=False))))

    def due(self, state: Summed, fleet: Fleet) -> bool:
        """Sums cost the same for one new sample as for a million."""
        return bool(self._owing(state, fleet, growing=True))

    def _owing(self, state: Summed, fleet: Fleet, *, growing: bool) -> list[str]:
        """The devices that may have more to give. A job with an end does not chase a log that grows."""
        owing, counted, waited = [], state.pool.devices, time.time() - state.solved
        for device, hello in fleet.present.items():
            if (visit := state.visits.get(device)) is None or visit.boot != hello.boot:
                more = True
            else:
                more = 0 < visit.failures < _ATTEMPTS or (not visit.failures and device not in counted)
                more = more or (growing and not 0 <= waited < _wait(visit, hello.arrived))
            owing += [device] * (more and device not in state.retired)
        return sorted(set(owing) & set(fleet.devices))

    def _following(self, state: Summed, fleet: Fleet) -> Summed:
        """With the fleet's classes and scaling as they are now."""
        if all(np.array_equal(getattr(state.schema, key), getattr(fleet.schema, key)) for key in _SHAPING):
            return state
        fresh, old = self.start(fleet), state.model
        if fresh.model.program.features_digest(fresh.model.values) == old.program.features_digest(old.values):
            pool = state.pool.widened(len(fresh.pool.total.targets))
            return replace(state, model=fresh.model, schema=fleet.schema, pool=pool)
        log.info("The features have changed, so each device sums the samples that it holds again")
        if away := sorted(state.pool.devices - fleet.present.keys()):
            log.warning("The model lacks the samples of %s until they are back", listed(away, 10))
        return replace(fresh, retired=state.retired)

    def _solved(self, state: Summed, fleet: Fleet) -> Summed:
        if not state.pool.total.count:
            raise TooFewRepliesError("no device had a sample to learn from")
        model, chosen = fitted(state.model, state.pool, fleet.job)
        asked = [device for device in fleet.devices if device not in state.retired]
        found = evaluations(Outcome((model,)), fleet, asked, last=True)
        personal = {one.device: one.comparison.personal for one in found if one.comparison and one.comparison.personal}
        details = {"features": model.program.feature_width, "samples": state.pool.total.count} | chosen
        details["gains"] = state.details.get("gains", {}) | gains(found, fleet.job.objective.traits)
        model = replace(with_thresholds(model, found), personal=personal)
        return replace(state, model=model, evaluations=tuple(found), details=details, solved=time.time())


def _wait(visit: Visit, arrived: int | None) -> float:
    """The seconds between rounds that a device's new samples call for."""
    if arrived is None or visit.arrived is None:  # it cannot tell
        return 6 * _SHORTEST_WAIT
    held = min(max(visit.arrived, 1), ENDLESS_SAMPLES)  # new samples must be summed before they leave
    growth = abs(arrived - visit.arrived) / held
    return math.inf if not growth else 0 if growth >= _GROWTH else min(_SHORTEST_WAIT * _GROWTH / growth, _LONGEST_WAIT)


def _shelf(fleet: Fleet) -> Shelf | None:
    """Simulated devices can always be asked again."""
    return None if fleet.simulated else Shelf(fleet.folder / "sums")
