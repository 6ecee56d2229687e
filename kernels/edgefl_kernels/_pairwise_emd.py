"""The label EMD between every two of many histograms."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._emd import shares_of
from edgefl_kernels._jit import INT, kernel, reads, writes
from edgefl_kernels._lanes import load, repeat, store
from edgefl_kernels._threads import in_parallel

_RUN = 32


def pairwise_label_emd(counts: ArrayLike) -> NDArray[np.float64]:
    """The label EMD between every two rows of `counts` [n, c], as [n, n]."""
    shares = shares_of("counts", counts, 2)
    out = np.empty((len(shares),) * 2)
    in_parallel(partial(l1_rows, out, shares, np.ascontiguousarray(shares.T)), len(shares), len(shares) * shares.size)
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
