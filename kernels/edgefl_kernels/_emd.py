"""Earth mover's distances from histograms to one reference. That is done before Numba would have loaded."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import finite_array


def label_emd(counts: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """The L1 distance, 0 to 2, from each row of `counts` [n, c] to `reference` [c]. Both are counts or shares."""
    shares, target = _against(counts, reference)
    return np.asarray(np.abs(shares - target).sum(axis=1))


def histogram_emd(counts: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """The distance from each row of `counts` [n, bins] to `reference` [bins] for ordered bins, in bin widths."""
    shares, target = _against(counts, reference)
    return np.asarray(np.abs((shares - target).cumsum(axis=1)).sum(axis=1))


def _against(counts: ArrayLike, reference: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    shares, target = shares_of("counts", counts, 2), shares_of("reference", reference, 1)
    if shares.shape[1] != target.shape[1]:
        raise ValueError(f"counts has {shares.shape[1]} columns, but reference has {target.shape[1]}")
    return shares, target


def shares_of(name: str, counts: ArrayLike, ndim: int) -> NDArray[np.float64]:
    rows = np.atleast_2d(finite_array(name, counts, np.float64, ndim))
    if rows.min(initial=0) < 0:
        raise ValueError(f"{name} must not be negative, but holds {rows.min()}")
    totals = rows.sum(axis=1, keepdims=True)
    if not totals.all():
        where = f"row {totals.argmin()} of {name}" if ndim == 2 else name
        raise ValueError(f"{where} adds up to 0, so it has no shares to compare")
    shares: NDArray[np.float64] = rows / totals
    return shares
