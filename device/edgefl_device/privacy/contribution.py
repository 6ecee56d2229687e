"""What a device puts into a masked sum: vectors that add up across devices, and then integers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.program import Program
from edgefl_device.support.payloads import section_array

_MOST_EXPONENT = 120
_AT_ONCE = 1 << 16
_OF_UPDATES = (Section.UPDATE, Section.BUFFERS, Section.CONTROL_CHANGE)
OPEN = (Section.NOTE, Section.CLASSES)  # all else of a summed task's reply is kept back


def vectors_of(reply: Reply, program: Program) -> list[NDArray[Any]]:
    """Of a float32 update: its change, buffers and control change. Of class statistics: counts, sums and products."""
    if Section.UPDATE in reply.sections:
        return [np.frombuffer(reply.sections.get(tag, b""), "<f4") for tag in _OF_UPDATES]
    held, width = section_array(reply, Section.HELD_CLASSES, None, "<u4"), program.feature_width
    counts, means = np.zeros(program.outputs), np.zeros((program.outputs, width))
    counts[held], means[held] = 1, section_array(reply, Section.CLASS_MEANS, (len(held), width))
    if Section.LABEL_COUNTS in reply.sections:
        counts[:] = section_array(reply, Section.LABEL_COUNTS, counts.shape, "<u4")
    sums, products = counts[:, None] * means, np.zeros(0)
    if Section.FEATURE_SCATTER in reply.sections:
        products = section_array(reply, Section.FEATURE_SCATTER, None) + (means.T @ sums)[np.triu_indices(width)]
    return [np.concatenate([counts, sums.ravel(), products])]


def exponent_of(vector: NDArray[Any]) -> int:
    """Every value is smaller than 2 to this power. From these the coordinator picks a step that clips nothing."""
    most = _largest_of(vector)
    if not most < 2.0**_MOST_EXPONENT:
        raise EdgeflError("its result holds NaN, infinity or a number too large to be real")
    return max(math.frexp(most)[1], -_MOST_EXPONENT) if most else -_MOST_EXPONENT


def rounded(vector: NDArray[Any], factor: float, largest: int, seed: int) -> NDArray[np.int64]:
    """Up or down at random, so that small values are right on average. This hides nothing, so it follows the seed."""
    if _largest_of(vector) * factor >= largest:
        raise ProtocolError("its update would overflow the masked sum")
    integers, random = np.empty(len(vector), np.int64), np.random.default_rng(seed)
    for start in range(0, len(vector), _AT_ONCE):
        scaled = np.multiply(vector[start : start + _AT_ONCE], factor, dtype=np.float64)
        integers[start : start + _AT_ONCE] = np.floor(scaled + random.random(len(scaled)))
    return integers


def _largest_of(vector: NDArray[Any]) -> float:
    return float(np.maximum(vector.max(initial=0), -vector.min(initial=0)))
