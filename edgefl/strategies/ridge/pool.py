"""The fleet's sums, and whose they are.

Beside the totals, the sums of each cohort lie on a shelf, so that a device can be taken out again. A cohort is one
device until there are many. Its other devices are then asked for all of their sums again, which they keep.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from edgefl.fleet.results import Increment
from edgefl.fleet.shelf import Shelf
from edgefl.support.tags import stored
from edgefl_device.objectives.feature_sums import FeatureSums

_MOST_COHORTS = 64
_APART = 4  # every so many cohorts

stored("FeatureSums")(FeatureSums)


@stored("ridge.Cohort")
@dataclass(frozen=True)
class Cohort:
    devices: tuple[str, ...]
    apart: bool  # its devices may judge a model of the others
    files: tuple[str, ...] = ()  # of its two sums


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

    @property
    def devices(self) -> set[str]:
        return {device for cohort in self.cohorts for device in cohort.devices}

    @property
    def files(self) -> set[str]:
        return {file for cohort in self.cohorts for file in cohort.files}

    def widened(self, outputs: int) -> Self:
        return replace(self, total=self.total.widened(outputs), trained=self.trained.widened(outputs))

    def added(self, increments: Iterable[Increment], shelf: Shelf | None) -> Self:
        """Without a shelf, taking one device out means asking all again."""
        pool = self
        for one in increments:
            if one.whole and one.device in pool.devices:
                pool = pool.without(one.device, shelf)
            if one.whole or one.device in pool.devices:  # or its cohort has just gone, and it must send all
                pool = pool._with(one, shelf)
        return pool

    def without(self, device: str, shelf: Shelf | None) -> Self:
        """The others' sums are added up afresh: a subtraction would leave a wild device's rounding behind."""
        if device not in self.devices:
            return self
        pool = self.empty(*self.total.cross.shape, by_device=self.apart is not None)
        for cohort in self.cohorts:
            if device not in cohort.devices and (sums := self._read(cohort, shelf)):
                pool = replace(pool._plus(sums, cohort), cohorts=(*pool.cohorts, cohort))
        return pool

    def _with(self, one: Increment, shelf: Shelf | None) -> Self:
        cohorts, sums = list(self.cohorts), (one.total, one.trained)
        at = next((index for index, cohort in enumerate(cohorts) if one.device in cohort.devices), None)
        if at is not None and not any(own.count or own.cross.any() for own in sums):
            return self
        if at is None and len(cohorts) < _MOST_COHORTS:
            cohorts.append(Cohort((), len(cohorts) % _APART == 1))
        at = min(range(len(cohorts)), key=lambda index: len(cohorts[index].devices)) if at is None else at
        cohort = cohorts[at]
        files: tuple[str, ...] = ()
        if shelf and not cohort.devices:
            files = tuple(shelf.put(own.to_bytes()) for own in sums)
        elif shelf and (held := self._read(cohort, shelf)):
            files = tuple(shelf.put((old + new).to_bytes()) for old, new in zip(held, sums, strict=True))
        cohorts[at] = replace(cohort, devices=tuple(dict.fromkeys((*cohort.devices, one.device))), files=files)
        return replace(self._plus(sums, cohort), cohorts=tuple(cohorts))

    def _plus(self, sums: tuple[FeatureSums, ...], cohort: Cohort) -> Self:
        apart = self.apart + sums[0] if self.apart and cohort.apart else self.apart
        return replace(self, total=self.total + sums[0], trained=self.trained + sums[1], apart=apart)

    def _read(self, cohort: Cohort, shelf: Shelf | None) -> tuple[FeatureSums, ...]:
        """Nothing if a file is lost."""
        found = [data for file in cohort.files if shelf and (data := shelf.get(file))]
        outputs = len(self.total.targets)
        return tuple(FeatureSums.from_bytes(data).widened(outputs) for data in found) if len(found) == 2 else ()
