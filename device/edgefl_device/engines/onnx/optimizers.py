"""torch's SGD and Adam on one flat vector, in place and in as few passes over it as possible."""

import math

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.protocol.training import Optimizer, TrainingConfig

Vector = NDArray[np.float32]

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_FLUSH_EVERY = 16


class Penalty:
    """Weight decay, the proximal pull and the correction, which add up to slope·w + offset."""

    def __init__(self, config: TrainingConfig, start: Vector, correction: Vector | None, gain: float) -> None:
        self._slope = np.float32(gain * (config.weight_decay + config.proximal))
        self._scratch = np.empty_like(start) if self._slope else None
        self._offset = None
        if config.proximal or correction is not None:
            offset = (0 if correction is None else correction) - config.proximal * start
            self._offset = (gain * offset).astype(np.float32)

    def add_to(self, gradient: Vector, weights: Vector) -> None:
        if self._scratch is not None:
            gradient += np.multiply(weights, self._slope, out=self._scratch)
        if self._offset is not None:
            gradient += self._offset


class Sgd:
    def __init__(self, config: TrainingConfig, size: int) -> None:
        self.gain = -config.learning_rate  # the graph applies this to the gradient for nothing
        self._momentum = np.float32(config.momentum)
        self._velocity = np.zeros(size, np.float32) if config.momentum else None

    def change(self, gradient: Vector, step: int) -> Vector:
        """The weight change for gain·gradient, at a step counted from 1."""
        if self._velocity is None:
            return gradient
        if step % _FLUSH_EVERY == 0:
            _flush(self._velocity)
        self._velocity *= self._momentum
        self._velocity += gradient
        return self._velocity


class Adam:
    """The moments are kept without their factors 1 − β, which join the step size instead."""

    gain = 1.0

    def __init__(self, config: TrainingConfig, size: int) -> None:
        self._rate = config.learning_rate
        self._first, self._second = np.zeros((2, size), np.float32)

    def change(self, gradient: Vector, step: int) -> Vector:
        """The weight change, written over the gradient."""
        first, second = self._first, self._second
        if step % _FLUSH_EVERY == 0:
            _flush(first)
        first *= _BETA1
        first += gradient
        second *= _BETA2
        second += np.square(gradient, out=gradient)
        root = math.sqrt((1 - _BETA2**step) / (1 - _BETA2))
        np.sqrt(second, out=gradient)
        gradient += _EPSILON * root
        np.divide(first, gradient, out=gradient)
        gradient *= -self._rate * root * (1 - _BETA1) / (1 - _BETA1**step)
        return gradient


def make_optimizer(config: TrainingConfig, size: int) -> Sgd | Adam:
    return Adam(config, size) if config.optimizer == Optimizer.ADAM else Sgd(config, size)


def _flush(average: Vector) -> None:
    """Round values below 1e-25 to zero. A dead unit's would decay into denormals, which many processors crawl over."""
    average += 1e-18
    average -= 1e-18
