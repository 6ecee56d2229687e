"""One step of DP-SGD. Abadi et al., 2016: "Deep Learning with Differential Privacy".

Batches and noise come from the operating system's generator, never from the job's seed.
"""

import math
import os
import secrets
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.tasks import Option, Role, Selector
from edgefl_broker.protocol.wire import Cursor, pack
from edgefl_device.privacy.steps import FORMAT
from edgefl_device.support.payloads import Floats, to_floats
from edgefl_device.tasks.assignment import Assignment

# Noise that spans this many rounding steps makes the sum of the devices' rounded values a function of one noisy sum,
# up to a chance of the order of exp(−(6π)²/2) < 1e-77 a value. docs/privacy.md has the argument.
LEAST_STEPS_OF_NOISE = 6
_LAYOUT = "ddd??"
_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Terms:
    """A PRIVACY blob. It comes with every task of a job that has an epsilon."""

    clip: float
    rate: float  # each sample's chance of being in a step
    noise: float  # the deviation of a step's noise, in clips
    normalization: bool = False  # these two may leave as they are
    validation: bool = False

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


def clipped_sum(work: Assignment, terms: Terms) -> Floats:
    """Over a Poisson batch of the training part. One sample moves it by at most the clip."""
    task, program, samples = work.task, work.program, work.parts.train
    if program.batch_statistics or program.buffers or program.own_scaling:
        raise ProtocolError("in this model one sample changes the gradients of others")
    extras = work.blobs.keys() & {Role.CONTROL, Role.PROTOTYPES, Role.SHARED_SAMPLES}
    if extras or Option.PERSONAL in task.options or task.selector is not Selector.ALL or program.cached_features:
        raise ProtocolError("differential privacy covers only a plain gradient step")
    drawn = np.frombuffer(os.urandom(4 * len(samples)), np.uint32)
    batch = np.flatnonzero(drawn < int(terms.rate * 2**32)) if terms.rate < 1 else np.arange(len(samples))
    config = replace(task.config, seed=secrets.randbits(32))
    return work.runtime.engine(program).clipped_sum(work.values, samples, batch, config, terms.clip)


def with_noise(vector: NDArray[Any], deviation: float) -> NDArray[np.float64]:
    """Box and Muller's method, since NumPy's generators are predictable."""
    noisy = vector.astype(np.float64)
    for start in range(0, len(noisy), _AT_ONCE):
        piece = noisy[start : start + _AT_ONCE]
        first, second = np.frombuffer(os.urandom(16 * (len(piece) // 2 + 1)), np.uint64).reshape(2, -1)
        radius, angle = deviation * np.sqrt(-2 * np.log((first + 1.0) / 2.0**64)), second * (2 * np.pi / 2.0**64)
        piece += np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[: len(piece)]
    return noisy


def noisy_integers(total: Floats, terms: Terms, sharers: int, factor: float) -> NDArray[np.int64]:
    """This device's part of a masked sum. It is never clipped, which would break the argument for rounding."""
    deviation = terms.deviation(sharers)
    if not LEAST_STEPS_OF_NOISE <= deviation * factor <= 2**32:
        raise ProtocolError("the masked sum's step does not suit its noise")
    noisy = with_noise(total, deviation)
    return np.rint(np.multiply(noisy, factor, out=noisy), out=noisy).astype(np.int64)


def sgd_change(mean_gradient: NDArray[Any], weights: Floats, learning_rate: float, weight_decay: float) -> Floats:
    return to_floats(-learning_rate * (mean_gradient + weight_decay * weights))
