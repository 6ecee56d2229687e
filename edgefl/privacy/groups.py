"""How many neighbours a device needs, and how many devices must be left."""

import functools
import math
import secrets

from edgefl.job import Job
from edgefl_device.privacy.steps import SMALLEST_GROUP, Group

_ALL_NEIGHBOURS = 64  # devices; up to here nothing is left to chance
_FAILURE = 1e-3  # the chance that the most dropouts allowed, falling at random, spoil a sum


def group_of(size: int, job: Job) -> Group:
    table = job.privacy
    least = max(size - math.floor(size * table.dropouts + 1e-9), fewest(job, size))
    hidden = table.epsilon is not None and table.colluders < threshold_of(size)  # or each adds the whole noise
    sharers = max(least - table.colluders, 1) if hidden else 1
    return Group(secrets.token_bytes(16), size, _reach(size), least, sharers)


def threshold_of(size: int) -> int:
    """How many devices of a sum of that size can together unmask another."""
    return Group(b"", size, _reach(size), size, 1).threshold


def fewest(job: Job, size: int) -> int:
    """The fewest updates that a masked sum of so many devices may hold. Unmasked ones may make up a quorum."""
    return max(SMALLEST_GROUP, job.fleet.min_updates if job.privacy.insists else min(job.fleet.min_updates, size))


@functools.lru_cache(64)
def _reach(size: int) -> int:
    """The least with which every device keeps most of its holders when a third of the devices drop out."""
    if size <= _ALL_NEIGHBOURS:
        return size // 2
    from scipy.stats import hypergeom

    for reach in range(_ALL_NEIGHBOURS // 2, size // 2):
        if size * hypergeom.sf(reach, size, size // 3, 2 * reach + 1) <= _FAILURE:
            return reach
    return size // 2
