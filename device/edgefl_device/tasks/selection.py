"""Choosing which local steps to send (BHerd; Luo et al., 2025). Each selector sees every step's weight change."""

import math
from collections.abc import Callable
from itertools import count as counter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

import edgefl_kernels
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.tasks import Selector
from edgefl_device.support.payloads import Floats
from edgefl_device.support.shuffle import shuffled

Order = Callable[[Floats, int], NDArray[np.intp]]  # picks that many of the steps

_COLUMNS_AT_ONCE = 1 << 17  # values, in a block of the steps


class StepSelector(Protocol):
    def add(self, change: Floats) -> None: ...
    def update(self) -> Floats: ...


def held_bytes(selector: Selector, size: int, window: int) -> int:
    """What a selector holds for `size` weights. A window comes with its steps' inner products, and a total."""
    if selector is Selector.ALL:
        return 0
    return 16 * size if selector is Selector.GRAB else 4 * size * (window + 1) + 16 * window**2


def window_steps(size: int, steps: int, memory: int) -> int:
    """How many steps of `size` weights to herd at a time: equal windows, as few as fit in `memory` bytes."""
    most = (math.isqrt(size**2 + 4 * max(memory - 4 * size, 0)) - size) // 8  # held_bytes, solved for the window
    if most < min(2, steps):
        raise EdgeflError(
            f"herding needs room for two steps, {held_bytes(Selector.HERDING, size, 2):,} bytes, and has {memory:,}. "
            'Raise strategy.memory, or set strategy.selector = "grab".'
        )
    return -(-steps // -(-steps // most))


class Windowed:
    """Keeps a share of each window of steps, scaled up to stand for the whole window."""

    def __init__(self, size: int, window: int, keep: float, order: Order) -> None:
        # Filled, so that the memory is taken now and a task that ends early shows the same peak.
        self._changes = np.full((window, size), 0, dtype=np.float32)
        self._total = np.zeros(size, dtype=np.float32)
        self._keep, self._order = keep, order
        self._held = 0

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
            changes[step] *= np.float32(self._held / count)
            self._total += changes[step]
        self._held = 0


class Grab:
    """GraB-FedAvg: keeps a step when it points against the running balance. It holds four vectors, no more."""

    def __init__(self, size: int, steps: int) -> None:
        self._all, self._kept, self._balance, self._centred = (np.zeros(size, dtype=np.float32) for _ in range(4))
        self._planned = steps
        self._seen = self._chosen = 0

    def add(self, change: Floats) -> None:
        self._all += change
        self._seen += 1
        np.subtract(change, np.divide(self._all, self._planned, out=self._centred), out=self._centred)
        if np.einsum("i,i", self._balance, self._centred) < 0:
            self._kept += change
            self._chosen += 1
            self._balance += self._centred
        else:
            self._balance -= self._centred

    def update(self) -> Floats:
        if not self._chosen:
            return self._all
        return np.multiply(self._kept, np.float32(self._seen / self._chosen), out=self._centred)


def herding_without_numba(changes: Floats, count: int) -> NDArray[np.intp]:
    """The kernel's order, for a device that has no room to load Numba."""
    gram, width = np.zeros((len(changes), len(changes))), max(1, _COLUMNS_AT_ONCE // len(changes))
    for start in range(0, changes.shape[1], width):
        block = changes[:, start : start + width].astype(np.float64)
        block -= block.mean(axis=0)
        gram += block @ block.T
    costs, order = gram.diagonal().copy(), np.empty(count, dtype=np.intp)
    for pick in range(count):
        order[pick] = costs.argmin()
        costs += 2 * gram[order[pick]]
        costs[order[pick]] = np.inf
    return order


def _herding(changes: Floats, count: int) -> NDArray[np.intp]:
    try:
        return edgefl_kernels.herding_order(changes, count)
    except ValueError:  # a step is not finite; the check of the weights then names the cause
        return np.arange(count)


def selection(
    selector: Selector, *, size: int, steps: int, keep: float, window: int, seed: int, numba: bool = True
) -> StepSelector:
    if selector is Selector.GRAB:
        return Grab(size, steps)
    if selector is Selector.HERDING:
        return Windowed(size, window, keep, _herding if numba else herding_without_numba)
    windows = counter()
    return Windowed(size, window, keep, lambda changes, count: shuffled(len(changes), ~seed, next(windows))[:count])
