"""From ε to noise and back, by `dp-accounting`'s Rényi accountant, which a device's own ledger can follow."""

import functools
import logging
import math
from typing import Any

from edgefl_broker.errors import EdgeflError
from edgefl_device.privacy.renyi import ORDERS

_NOISES = (0.1, 1e6)


@functools.lru_cache(16)
def noise_for(epsilon: float, delta: float, rate: float, steps: int) -> float:
    """The least noise multiplier, to four digits, with which that many steps stay within the budget."""
    from scipy.optimize import brentq

    def excess(log_noise: float) -> float:
        return epsilon_of(math.exp(log_noise), delta, rate, steps) - epsilon

    low, high = map(math.log, _NOISES)
    if excess(high) > 0:
        raise EdgeflError(f"No noise keeps {steps:,} rounds within privacy.epsilon = {epsilon:g}. Raise it, or delta.")
    least = _NOISES[0] if excess(low) <= 0 else math.exp(brentq(excess, low, high, xtol=1e-4))
    return float(f"{least * 1.001:.4g}")  # above what the search and the rounding can take away


def epsilon_of(noise: float, delta: float, rate: float, steps: int) -> float:
    from dp_accounting.rdp import compute_epsilon

    return float(compute_epsilon(ORDERS, steps * _divergences(noise, rate), delta)[0]) if steps else 0.0


@functools.lru_cache(16)
def _divergences(noise: float, rate: float) -> Any:
    import dp_accounting

    logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of each order that it leaves out, which is safe
    accountant = dp_accounting.rdp.RdpAccountant(ORDERS.tolist())
    return accountant.compose(dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))).rdp
