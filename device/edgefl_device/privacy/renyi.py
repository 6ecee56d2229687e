"""Mironov, Talwar and Zhang, 2019: "Rényi Differential Privacy of the Sampled Gaussian Mechanism".

A device's own accountant. The coordinator's, `dp-accounting`, needs SciPy, which is too large for a device.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

ORDERS = np.array([*(tenths / 10 for tenths in range(11, 110)), *range(11, 64), *range(64, 256, 8), 256, 384, 512])


def epsilon_of(steps: Iterable[tuple[float, float, int]], delta: float) -> float:
    """What they spend together. Each entry is a sampling rate, a noise multiplier and a count."""
    total = sum(count * _divergences(rate, noise) for rate, noise, count in steps)
    if not np.any(total):
        return 0.0
    bounds = total + np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1)  # Balle et al., 2020, theorem 21
    return max(float(bounds.min()), 0.0)


@functools.lru_cache(1024)
def _divergences(rate: float, noise: float) -> NDArray[np.float64]:
    """log E[(1 − q + q·exp((2z − 1) / 2σ²))^α] / (α − 1) for z ~ N(0, σ²), by the trapezoidal rule."""
    unsampled: NDArray[np.float64] = ORDERS / (2 * noise**2)
    if rate == 1 or noise < 0.1:
        return unsampled
    found, step = [], noise / 16
    for order in ORDERS:
        z = np.arange(-12 * noise, order + 12 * noise, step)
        ratio = np.logaddexp(math.log1p(-rate), math.log(rate) + (2 * z - 1) / (2 * noise**2))
        area = np.logaddexp.reduce(order * ratio - z**2 / (2 * noise**2))
        found.append((area + math.log(step / (noise * math.sqrt(2 * math.pi)))) / (order - 1))
    return np.clip(found, 1e-300, unsampled, out=unsampled)
