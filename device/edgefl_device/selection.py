"""Choosing which local steps to send (BHerd; Luo et al., 2025). Each selector sees every step's weight change."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

import edgefl_kernels
from edgefl_broker.errors import EdgeflError
from edgefl_broker.tasks import Selector
from edgefl_device.payloads import Floats
from edgefl_device.shuffle import shuffled


class Selection(Protocol):
    def add(self, change: Floats) -> None: ...
    def update(self) -> Floats: ...


def window_steps(size: int, steps: int, memory: int) -> int:
    """How many steps of `size` weights to herd at a time: equal windows, as few as fit in `memory` bytes."""
    most = int((np.sqrt(size**2 + 2 * memory) - size) / 4)  # a window of n takes 4·n·size bytes, and 8·n² for costs
    if most < min(2, steps):
        raise EdgeflError(
            f"herding needs room for two steps, {8 * size + 32:,} bytes, and has {memory:,}. "
            'Raise strategy.memory or the device\'s --memory, or set strategy.selector = "grab".'
        )
    return -(-steps // -(-steps // most))


class Windowed:
    """Keeps a share of each window of steps, scaled up to stand for the whole window."""

    def __init__(self, size: int, window: int, keep: float, random_seed: int | None) -> None:
        self._changes = np.empty((window, size), dtype=np.float32)
        self._total = np.zeros(size, dtype=np.float32)
        self._keep, self._random_seed = keep, random_seed
        self._held = self._windows = 0

    def add(self, change: Floats) -> None:
        self._changes[self._held] = change
        self._held += 1
        if self._held == len(self._changes):
            self._choose()

    def update(self) -> Floats:
        if self._held:
            self._choose()
        return self._total

    def _choose(self) -> None:
        changes, count = self._changes[: self._held], max(1, round(self._keep * self._held))
        for step in self._order(changes, count):
            self._total += np.float32(self._held / count) * changes[step]
        self._held, self._windows = 0, self._windows + 1

    def _order(self, changes: Floats, count: int) -> NDArray[np.intp]:
        if self._random_seed is None:
            return edgefl_kernels.herding_order(changes, count)
        return shuffled(len(changes), ~self._random_seed, self._windows)[:count]


class Grab:
    """GraB-FedAvg: keeps a step when it points against the running balance. It holds four vectors, no more."""

    def __init__(self, size: int, steps: int) -> None:
        self._all, self._kept, self._balance, self._centred = np.zeros((4, size), dtype=np.float32)
        self._planned = steps
        self._seen = self._chosen = 0

    def add(self, change: Floats) -> None:
        self._all += change
        self._seen += 1
        np.subtract(change, self._all / self._planned, out=self._centred)
        if np.einsum("i,i", self._balance, self._centred) < 0:
            self._kept += change
            self._chosen += 1
            self._balance += self._centred
        else:
            self._balance -= self._centred

    def update(self) -> Floats:
        update: Floats = self._kept * np.float32(self._seen / self._chosen) if self._chosen else self._all
        return update


def selection(selector: Selector, *, size: int, steps: int, keep: float, memory: int, seed: int) -> Selection:
    if selector is Selector.GRAB:
        return Grab(size, steps)
    return Windowed(size, window_steps(size, steps, memory), keep, seed if selector is Selector.RANDOM else None)
