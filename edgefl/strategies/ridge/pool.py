"""The fleet's sums, and whose they are.

Beside the totals, the sums of each cohort lie on a shelf, so that a device can be taken out again. A cohort is the
devices whose sums came as one: under masks, or because there are many. To take one out, the others are asked for all
of their sums again, which they keep.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
from typing_extensions import Self

from edgefl.fleet.results import Increment
from edgefl.fleet.shelf import Shelf
from edgefl.support.tags import stored
from edgefl_device.objectives.feature_sums import FeatureSums

_MOST_COHORTS = 64

stored("FeatureSums")(FeatureSums)


@stored("ridge.Cohort")
@dataclass(frozen=True)
class Cohort:
    devices: tuple[str, ...]
    apart: bool  # its devices may judge a model of the others
    files: tuple[str, ...] = ()  # of its two sums
    doubled: bool = False  # one of them has begun afresh, and its earlier sums are still in
    alone: bool = False  # its device sends all of its sums each time, so it must never share a cohort


@stored("ridge.Pool")
@dataclass(frozen=True, eq=False)
class Pool:
    total: FeatureSums
    trained: FeatureSums  # of the training parts; for a detector, of all, but about each device's own mean
    apart: FeatureSums | None  # the total of some cohorts, where that is wanted
    cohorts: tuple[Cohort, ...] = ()

    @classmethod
    def empty(cls, width: int, outputs: int, *, by_device: bool = False) -> Self:
        zero = FeatureSums.zero(width, outputs, np.float64)
        return cls(zero, zero, zero if by_device else None)

    @cached_property
    def devices(self) -> set[str]:
        return {device for cohort in self.cohorts for device in cohort.devices}

    @property
    def files(self) -> set[str]:
        return {file for cohort in self.cohorts for file in cohort.files}

    def widened(self, outputs: int) -> Self:
        return replace(self, total=self.total.widened(outputs), trained=self.trained.widened(outputs))

    def added(self, increments: Iterable[Increment], shelf: Shelf | None) -> Self:
        """Without a shelf, taking one device out means asking all again."""
        pool, replaced = self, False
        for one in increments:
            if one.senders[0].replaces:  # many may come, so the totals are put right once, at the end
                others = tuple(cohort for cohort in pool.cohorts if cohort.devices != (one.senders[0].device,))
                pool, replaced = replace(pool, cohorts=others), replaced or others != pool.cohorts
            for sender in one.senders:
                if sender.whole and any(cohort.devices == (sender.device,) for cohort in pool.cohorts):
                    pool = pool.without(sender.device, shelf)
            known = pool.devices
            if all(sender.whole or sender.device in known for sender in one.senders):
                pool = pool._with(one, any(sender.whole and sender.device in known for sender in one.senders), shelf)
            else:  # a cohort has just gone, so these must send all
                for sender in one.senders:
                    pool = pool.without(sender.device, shelf)
        return pool._of(pool.cohorts, shelf) if replaced else pool

    def without(self, device: str, shelf: Shelf | None) -> Self:
        if device not in self.devices:
            return self
        return self._of([cohort for cohort in self.cohorts if device not in cohort.devices], shelf)

    def _of(self, cohorts: Iterable[Cohort], shelf: Shelf | None) -> Self:
        """Added up afresh: a subtraction would leave a wild device's rounding behind."""
        pool = self.empty(*self.total.cross.shape, by_device=self.apart is not None)
        for cohort in cohorts:
            if sums := self._read(cohort, shelf):
                pool = replace(pool._plus(sums, cohort), cohorts=(*pool.cohorts, cohort))
        return pool

    def _with(self, one: Increment, doubled: bool, shelf: Shelf | None) -> Self:
        devices, sums = {sender.device for sender in one.senders}, (one.total, one.trained)
        joined = [cohort for cohort in self.cohorts if not devices.isdisjoint(cohort.devices)]
        if joined and not doubled and not any(own.count or own.cross.any() for own in sums):
            return self
        alone, shared = one.senders[0].replaces, [cohort for cohort in self.cohorts if not cohort.alone]
        alike = [cohort for cohort in shared if cohort.apart == one.apart]
        if not joined and not alone and alike and len(shared) >= _MOST_COHORTS:
            joined = [min(alike, key=lambda cohort: len(cohort.devices))]
        files: tuple[str, ...] = ()
        if shelf and all(held := [self._read(cohort, shelf) for cohort in joined]):
            files = tuple(shelf.put(reduce(add, each).to_bytes()) for each in zip(sums, *held, strict=True))
        members = sorted(devices.union(*(cohort.devices for cohort in joined)))
        cohort = Cohort(tuple(members), one.apart, files, doubled or any(own.doubled for own in joined), alone)
        others = (other for other in self.cohorts if other not in joined)
        return replace(self._plus(sums, cohort), cohorts=(*others, cohort))

    def _plus(self, sums: tuple[FeatureSums, ...], cohort: Cohort) -> Self:
        apart = self.apart + sums[0] if self.apart and cohort.apart else self.apart
        return replace(self, total=self.total + sums[0], trained=self.trained + sums[1], apart=apart)

    def _read(self, cohort: Cohort, shelf: Shelf | None) -> tuple[FeatureSums, ...]:
        """Nothing if a file is lost."""
        found = [data for file in cohort.files if shelf and (data := shelf.get(file))]
        outputs = len(self.total.targets)
        return tuple(FeatureSums.from_bytes(data).widened(outputs) for data in found) if len(found) == 2 else ()
