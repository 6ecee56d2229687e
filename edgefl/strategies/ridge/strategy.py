"""A round: ask each device for the sums of its new samples, solve, and ask how well the model suits it."""

import math
import time
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from edgefl.fleet.requests import SumFeatures
from edgefl.fleet.results import Evaluation, Increment, Sender
from edgefl.fleet.round import TooFewRepliesError
from edgefl.fleet.schema import Schema
from edgefl.fleet.shelf import Shelf
from edgefl.job.split import FLOOR_CURE
from edgefl.strategies import Fleet, Model, Outcome, Strategy
from edgefl.strategies.evaluation import evaluations
from edgefl.strategies.ridge.fits import fitted, with_thresholds
from edgefl.strategies.ridge.gains import gains
from edgefl.strategies.ridge.pool import Cohort, Pool
from edgefl.support.plaintext import listed
from edgefl.support.tags import stored
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.data.live.holdings import ENDLESS_SAMPLES
from edgefl_device.objectives.linear import statistic_of
from edgefl_device.privacy.steps import SMALLEST_GROUP

_SHAPING = ("classes", "mean", "deviation", "target_scale")
_APART = 4
ATTEMPTS = 3  # for a device that gives no usable sums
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
    retired: tuple[str, ...] = ()  # never set, but stored
    evaluations: tuple[Evaluation, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    solved: float = 0.0  # when, by the wall clock


@dataclass(frozen=True)
class Ridge(Strategy):
    needs, iterative, needs_only_sums = frozenset({Capability.FEATURE_SUMS}), False, True

    def start(self, fleet: Fleet) -> Summed:
        model = fleet.new_model()
        outputs = statistic_of(model.program, model.values).outputs
        pool = Pool.empty(model.program.feature_width, outputs, by_device=fleet.job.data.time_left)
        return Summed(model, fleet.schema, pool)

    def step(self, state: Summed, fleet: Fleet) -> Summed:
        state, present, shelf = self._following(state, fleet), fleet.present, _shelf(fleet)
        pool, senders, fleet.tasks.waiting_for_masks = state.pool, dict[str, Sender](), set()
        for cohort in _to_count_again(pool, fleet):
            pool = pool.without(cohort.devices[0], shelf)
        asked = [device for device in fleet.devices if device in present]

        def noted(one: Increment) -> Increment:
            senders.update({sender.device: sender for sender in one.senders})
            return one

        pool = pool.added(map(noted, fleet.run(_requests(state.model, pool, asked, fleet))), shelf)
        visits, waiting = dict(state.visits), fleet.tasks.waiting_for_masks
        for device in asked:
            hello, earlier = present[device], state.visits.get(device)
            failures = 1 + (earlier.failures if earlier and earlier.boot == hello.boot else 0)
            unlisted = device in fleet.tasks.unknown_classes and not fleet.job.data.classes  # soon to be added
            failures = int(senders[device].cut_short) if device in senders and not unlisted else failures
            visits[device] = Visit(hello.boot, hello.arrived, ATTEMPTS if device in waiting else failures)
        held = state.details.get("held_back", {}) | {device: sender.held_back for device, sender in senders.items()}
        held = {device: count for device, count in held.items() if count}
        details = state.details | {"held_back": held, "waiting_for_masks": sorted(waiting)}
        return self._solved(replace(state, pool=pool, visits=visits, details=details), fleet)

    def commit(self, state: Summed, fleet: Fleet) -> None:
        if shelf := _shelf(fleet):
            shelf.keep_only(state.pool.files)

    def without(self, state: Summed, device: str, fleet: Fleet) -> Summed:
        """As if that device had never joined, but for the scaling. The next round gives the model of the others."""
        details = dict(state.details)
        for key in details.keys() & {"gains", "held_back"}:
            details[key] = {other: own for other, own in details[key].items() if other != device}
        return replace(state, pool=state.pool.without(device, _shelf(fleet)), visits={}, details=details)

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
        able, resting = set(fleet.devices), fleet.health.backing_off(fleet.round + 1, present := fleet.present)
        for device, hello in present.items():
            if (visit := state.visits.get(device)) is None or visit.boot != hello.boot:
                more = True
                able |= {device} - resting.keys()  # its restart may have cost it a task of the round that is over
            else:
                more = 0 < visit.failures < ATTEMPTS or (not visit.failures and device not in counted)
                more = more or (growing and not 0 <= waited < _wait(visit, hello.arrived))
            owing += [device] * more
        owing += [cohort.devices[0] for cohort in _to_count_again(state.pool, fleet)]
        return sorted(set(owing) & able)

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
        return fresh

    def _solved(self, state: Summed, fleet: Fleet) -> Summed:
        if not state.pool.total.count:
            if state.details["held_back"] and fleet.simulated:
                raise EdgeflError(f"No device has enough samples for a sum. {FLOOR_CURE}")
            raise TooFewRepliesError("no device had enough samples to learn from")
        model, chosen = fitted(state.model, state.pool, fleet.job)
        found = evaluations(Outcome((model,)), fleet, fleet.devices, last=True)
        personal = {one.device: one.comparison.personal for one in found if one.comparison and one.comparison.personal}
        details = state.details | {"features": model.program.feature_width, "samples": state.pool.total.count} | chosen
        details["gains"] = state.details.get("gains", {}) | gains(found, fleet.job.objective.traits)
        model = replace(with_thresholds(model, found), personal=personal)
        return replace(state, model=model, evaluations=tuple(found), details=details, solved=time.time())


def _requests(model: Model, pool: Pool, asked: list[str], fleet: Fleet) -> dict[str, SumFeatures]:
    blank, apart = replace(model.with_weights(0 * model.weights), fit=b""), _apart(pool, asked, fleet)
    start = digest_of(repr((sorted(pool.devices), sorted(pool.files), sorted(fleet.members))).encode()).hex()
    tasks = {
        (whole, own): SumFeatures(blank, whole=whole, lasting=not fleet.simulated, apart=own, start=start)
        for whole, own in product((False, True), repeat=2)
    }
    return {device: tasks[device not in pool.devices, device in apart] for device in asked}


def _apart(pool: Pool, asked: list[str], fleet: Fleet) -> set[str]:
    """Every fourth device, where some are to judge the others' model. Masks need three on either side."""
    if pool.apart is None:
        return set()
    new = [device for device in asked if device not in pool.devices]
    chosen = new[(1 - len(pool.devices)) % _APART :: _APART]
    if fleet.tasks.masks(new) and len(chosen) < SMALLEST_GROUP:
        chosen = new[1::2][:SMALLEST_GROUP] * (len(new) >= 2 * SMALLEST_GROUP)
    return {*chosen, *(device for cohort in pool.cohorts if cohort.apart for device in cohort.devices)}


def _to_count_again(pool: Pool, fleet: Fleet) -> list[Cohort]:
    """Until all of a cohort are here, counting one device twice does less harm than losing the absent ones."""
    doubled = [cohort for cohort in pool.cohorts if cohort.doubled]
    return [cohort for cohort in doubled if set(cohort.devices) <= set(fleet.devices)]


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
