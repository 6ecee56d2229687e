"""Vectors of integers that wrap around at `width` bytes, and the masks that hide them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WORDS = {2: "<u2", 3: "<u4", 4: "<u4", 8: "<u8"}  # what holds a value of each width
_AT_ONCE = 1 << 13  # values, which stay in the cache


class Part(NamedTuple):
    size: int
    width: int


CHECK = Part(1, 8)  # ends every upload. Each device puts 0 there, so any mask that is left over shows


def largest(width: int) -> int:
    """The largest magnitude that a sum may reach. Beyond 53 bits, float64 would not hold it."""
    return (1 << min(8 * width - 1, 52)) - 1


def apply_mask(vectors: Sequence[NDArray[Any]], parts: Sequence[Part], key: bytes, *, add: bool) -> None:
    """Add or subtract that key's mask, in place."""
    from edgefl_device.privacy.primitives import stream

    draw = stream(key)
    for vector, part in zip(vectors, parts, strict=True):
        word = np.dtype(WORDS[part.width])
        for start in range(0, part.size, _AT_ONCE):
            piece = vector[start : start + _AT_ONCE]
            (np.add if add else np.subtract)(piece, np.frombuffer(draw(len(piece) * word.itemsize), word), out=piece)


def packed(vector: NDArray[Any], width: int) -> bytes | memoryview:
    if width != 3:
        return vector.astype(WORDS[width], copy=False).view(np.uint8).data
    return vector.view(np.uint8).reshape(len(vector), vector.itemsize)[:, :width].tobytes()


def signed(total: NDArray[np.uint64], width: int) -> NDArray[np.int64]:
    spare = 64 - 8 * width
    return (total << np.uint64(spare)).view(np.int64) >> spare
