"""A simulation's masked sum, without the masks. It rounds as devices do, and counts the bytes that they would move."""

from collections.abc import Sequence

import numpy as np

from edgefl.job import Job
from edgefl.privacy.groups import group_of
from edgefl.privacy.requests import Entry, Held
from edgefl.privacy.sums import Summed
from edgefl_device.objectives.feature_sums import Doubles
from edgefl_device.privacy import ring, shamir
from edgefl_device.privacy.contribution import integers
from edgefl_device.privacy.steps import KEY, SEALED, Share, Unmask, Upload

_MOST_BYTES = 256 << 20  # of vectors at once. Beyond that, each lot is rounded to steps of its own, which are finer


class Rehearsal:
    def __init__(self, summed: Summed) -> None:
        self._summed, self._bytes = summed, 0
        self._held: list[Held] = []
        self._totals: list[Doubles] = []

    def add(self, one: Held) -> None:
        self._held.append(one)
        self._bytes += sum(vector.nbytes for vector in one.vectors)
        if self._bytes > _MOST_BYTES:
            self._fold()

    def totals(self) -> list[Doubles]:
        self._fold()
        return self._totals

    def exchanges(self, entries: Sequence[Entry], job: Job) -> list[tuple[int, int]]:
        """For each further step, the bytes that a device is sent and that it answers."""
        group, scale = group_of(len(entries), job), self._summed.scale(entries, 1)
        holders, scales = len(group.holders(0)), [(part.width, 1.0) for part in scale.parts]
        sealed = dict.fromkeys(range(holders - 1), bytes(SEALED))
        upload = sum(part.size * part.width for part in (*scale.parts, ring.CHECK))
        return [
            (len(Share(group, 0, [bytes(2 * KEY)] * holders).encode()), SEALED * (holders - 1)),
            (len(Upload(group.session, scales, sealed, self._summed.form, scale.units).encode()), upload),
            (len(Unmask(group.session, frozenset(range(group.size))).encode()), shamir.SIZE * holders),
        ]

    def _fold(self) -> None:
        if not self._held:
            return
        summed, held = self._summed, sorted(self._held, key=lambda one: one.entry.device)
        scale = summed.scale([one.entry for one in held], 1)
        words = [np.zeros(part.size, np.uint64) for part in scale.parts]
        for one, factors in zip(held, scale.factors, strict=True):
            scales = [(part.width, factor) for part, factor in zip(scale.parts, factors, strict=True)]
            step = Upload(b"", scales, {}, summed.form, scale.units)
            for total, own in zip(words, integers(one.vectors, step, one.seed), strict=True):
                total += own
        signed = [ring.signed(total, part.width) for total, part in zip(words, scale.parts, strict=True)]
        totals = summed.totals(signed, scale.steps, scale.units)
        self._totals = [old + new for old, new in zip(self._totals, totals, strict=False)] or totals
        self._held, self._bytes = [], 0
