"""The Gaussian mechanism. Noise comes from the operating system's generator, never from the job's seed."""

import math
import os
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.wire import Cursor, pack
from edgefl_device.privacy.steps import FORMAT

# Noise that spans this many rounding steps makes the sum of the devices' rounded values a function of one noisy sum,
# up to a chance of the order of exp(−(6π)²/2) < 1e-77 a value. docs/privacy.md has the argument.
LEAST_STEPS_OF_NOISE = 6
_LAYOUT = "ddd??Q"
_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Terms:
    """A PRIVACY blob. It comes with every task of a job that has an epsilon."""

    clip: float  # the most that one sample moves a device's vector
    rate: float  # each sample's chance of being in a step
    noise: float  # the deviation of a step's noise, in clips
    normalization: bool = False  # these two may leave as they are
    validation: bool = False
    run: int = 0

    def encode(self) -> bytes:
        return pack(_LAYOUT, *astuple(self), version=FORMAT)

    @classmethod
    def decode(cls, data: bytes) -> "Terms":
        terms = cls(*Cursor.after_version(data, FORMAT).fields(_LAYOUT))
        if not (1e-6 <= terms.clip <= 1e6 and 0 < terms.rate <= 1 and 0.01 <= terms.noise <= 1e9):
            raise ProtocolError("the terms of differential privacy are out of range")
        return terms

    def deviation(self, sharers: int = 1) -> float:
        """Of one device's noise, when that of so many is added up."""
        return self.clip * self.noise / math.sqrt(sharers)

    def require_step(self, factor: float, sharers: int) -> None:
        if not LEAST_STEPS_OF_NOISE <= self.deviation(sharers) * factor <= 2**32:
            raise ProtocolError("the masked sum's step does not suit its noise")


def with_noise(vector: NDArray[Any], deviation: float) -> NDArray[np.float64]:
    """Box and Muller's method, since NumPy's generators are predictable."""
    noisy = vector.astype(np.float64)
    for start in range(0, len(noisy), _AT_ONCE):
        piece = noisy[start : start + _AT_ONCE]
        first, second = np.frombuffer(os.urandom(16 * (len(piece) // 2 + 1)), np.uint64).reshape(2, -1)
        radius, angle = deviation * np.sqrt(-2 * np.log((first + 1.0) / 2.0**64)), second * (2 * np.pi / 2.0**64)
        piece += np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[: len(piece)]
    return noisy


def in_steps(noisy: NDArray[Any], factor: float) -> NDArray[np.int64]:
    """This device's part of a masked sum. It is never clipped, which would break the argument for rounding."""
    return np.asarray(np.rint(np.multiply(noisy, factor, dtype=np.float64)), np.int64)
