"""Greedy herding, as in BHerd (Luo et al., 2025): the vectors whose running sum stays nearest the mean.

‖s + z‖² = ‖s‖² + 2⟨s, z⟩ + ‖z‖², and the first term is the same for every z. So each vector's cost starts at ‖z‖²,
and grows by twice its inner product with each pick.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import real_array, require_finite
from edgefl_kernels._gram import centred_gram
from edgefl_kernels._jit import kernel, reads, writes

_FEW_VECTORS = 256


def herding_order(vectors: ArrayLike, count: int) -> NDArray[np.intp]:
    """The first `count` indices of the rows of `vectors` [n, d], in herding order.

    The rows are centred on their mean. From s = 0, each pick is the unused row z with the least ‖s + z‖, which is
    then added to s. Of equal rows, the first is picked first.
    """
    rows = real_array("vectors", vectors, np.float32, 2)
    if not 0 <= count <= len(rows) or count % 1:
        raise ValueError(f"count must be a whole number from 0 to the {len(rows)} vectors given, not {count}")
    order = np.empty(int(count), np.intp)
    if not len(rows):
        return order
    if len(rows) <= max(_FEW_VECTORS, rows.shape[1] // 4):  # beyond, all inner products would outweigh the vectors
        gram = centred_gram(rows)
        # Catches NaN, infinity and squares outside float32's range, with no pass over the vectors.
        if 1e-20 < gram.diagonal().max() < np.inf:
            pick_from_gram(gram, gram.diagonal().copy(), order)
            return order
    require_finite("vectors", rows)
    pick_directly(rows, rows.mean(axis=0, dtype=np.float64), order)
    return order


@kernel(reads("float64", 2), writes("float64"), writes("intp"))
def pick_from_gram(gram: NDArray[np.float64], costs: NDArray[np.float64], order: NDArray[np.intp]) -> None:
    for pick in range(order.size):
        best = order[pick] = costs.argmin()
        costs[best] = np.inf
        for row in range(costs.size):
            costs[row] += 2 * gram[best, row]


@kernel(reads("float32", 2), reads("float64"), writes("intp"), fastmath=("contract", "reassoc"))
def pick_directly(vectors: NDArray[np.float32], mean: NDArray[np.float64], order: NDArray[np.intp]) -> None:
    count, width = vectors.shape
    costs, twice_sum = np.zeros(count), np.zeros(width)
    for pick in range(order.size):
        for row in range(count):
            if costs[row] != np.inf:
                cost = 0.0
                for i in range(width):
                    centred = vectors[row, i] - mean[i]
                    cost += centred * (centred + twice_sum[i])
                costs[row] = cost
        best = order[pick] = costs.argmin()
        costs[best] = np.inf
        for i in range(width):
            twice_sum[i] += 2 * (vectors[best, i] - mean[i])
