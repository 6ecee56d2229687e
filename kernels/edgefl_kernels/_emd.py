"""Earth mover's distances between histograms."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import finite_array
from edgefl_kernels._jit import INT, kernel, reads, writes
from edgefl_kernels._lanes import load, repeat, store
from edgefl_kernels._threads import in_parallel

_RUN = 32


def label_emd(counts: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """The L1 distance, 0 to 2, from each row of `counts` [n, c] to `reference` [c]. Both are counts or shares."""
    shares, target = _against(counts, reference)
    return _distances(target, shares).ravel()


def histogram_emd(counts: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """The distance from each row of `counts` [n, bins] to `reference` [bins] for ordered bins, in bin widths."""
    shares, target = _against(counts, reference)
    return _distances(target.cumsum(axis=1), shares.cumsum(axis=1)).ravel()


def pairwise_label_emd(counts: ArrayLike) -> NDArray[np.float64]:
    """The label EMD between every two rows of `counts` [n, c], as [n, n]."""
    shares = _shares("counts", counts, 2)
    return _distances(shares, shares)


def _against(counts: ArrayLike, reference: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    shares, target = _shares("counts", counts, 2), _shares("reference", reference, 1)
    if shares.shape[1] != target.shape[1]:
        raise ValueError(f"counts has {shares.shape[1]} columns, but reference has {target.shape[1]}")
    return shares, target


def _shares(name: str, counts: ArrayLike, ndim: int) -> NDArray[np.float64]:
    rows = np.atleast_2d(finite_array(name, counts, np.float64, ndim))
    if rows.min(initial=0) < 0:
        raise ValueError(f"{name} must not be negative, but holds {rows.min()}")
    totals = rows.sum(axis=1, keepdims=True)
    if not totals.all():
        where = f"row {totals.argmin()} of {name}" if ndim == 2 else name
        raise ValueError(f"{where} adds up to 0, so it has no shares to compare")
    shares: NDArray[np.float64] = rows / totals
    return shares


def _distances(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.float64]:
    out = np.empty((len(left), len(right)))
    in_parallel(partial(l1_rows, out, left, np.ascontiguousarray(right.T)), len(left), len(left) * right.size)
    return out


@kernel(writes("float64", 2), reads("float64", 2), reads("float64", 2), INT, INT)
def l1_rows(
    out: NDArray[np.float64], left: NDArray[np.float64], columns: NDArray[np.float64], first: int, last: int
) -> None:
    # Vector lanes run across devices, of which there are many, and not across the few classes.
    classes, count = columns.shape
    tail = count - count % _RUN
    for row in range(first, last):
        for start in range(0, tail, _RUN):
            distances = repeat(0.0, _RUN)
            for c in range(classes):
                distances += abs(repeat(left[row, c], _RUN) - load(columns, c * count + start, _RUN))
            store(out, row * count + start, distances)
        for other in range(tail, count):
            distance = 0.0
            for c in range(classes):
                distance += abs(left[row, c] - columns[c, other])
            out[row, other] = distance
