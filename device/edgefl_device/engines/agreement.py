"""Whether two ways to compute a model agree, as far as rounding lets them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Results = Mapping[str, NDArray[Any]]

_TOLERANCE, _MOST_ALLOWED = 1e-3, 0.05


def differing(actual: Results, expected: Results, sizes: Mapping[str, float], allowance: float = 0.0) -> list[str]:
    """The results that are further apart than a small share of their `sizes`."""
    return [
        name for name in expected if not _gap(actual[name], expected[name]) <= (_TOLERANCE + allowance) * sizes[name]
    ]


def nudged(x: NDArray[np.float32]) -> NDArray[np.float32]:
    """By a few steps of rounding, and away from zero, so that ids stay what they are."""
    return x * (1 + np.random.default_rng(0).random(x.shape, np.float32) * np.float32(1e-5))


def unsteadiness(results: Results, of_nudged: Results, sizes: Mapping[str, float]) -> float:
    """The allowance that one way needs to agree with itself.

    Among ResNet-18's millions of ReLUs some tip in every batch, which moves its gradients by about 1%.
    """
    gaps = [_gap(results[name], of_nudged[name]) / sizes[name] for name in results if sizes[name]]
    return min(3 * max(filter(np.isfinite, gaps), default=0.0), _MOST_ALLOWED)


def _gap(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float(np.linalg.norm(first.ravel() - second.ravel()))
