"""Greedy herding, as in BHerd (Luo et al., 2025): the vectors whose running sum stays nearest the mean."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import real_array, require_finite
from edgefl_kernels._gram import centred_gram
from edgefl_kernels._jit import INT, kernel, reads


def herding_order(vectors: ArrayLike, count: int) -> NDArray[np.intp]:
    """The first `count` indices of the rows of `vectors` [n, d], in herding order.

    The rows are centred on their mean. From s = 0, each pick is the unused row z with the least ‖s + z‖, which is
    then added to s. The lowest index wins a tie.
    """
    rows = real_array("vectors", vectors, np.float32, 2)
    if not 0 <= count <= len(rows) or count % 1:
        raise ValueError(f"count must be a whole number from 0 to the {len(rows)} vectors given, not {count}")
    if not len(rows):
        return np.empty(0, np.intp)
    gram = centred_gram(rows)
    if not np.isfinite(gram.diagonal()).all():  # found here, to spare sound vectors a pass of their own
        require_finite("vectors", rows)
        raise ValueError("vectors are too large to herd: their squares overflow float32")
    return pick_greedily(gram, int(count))


@kernel(reads("float64", 2), INT)
def pick_greedily(gram: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    # ‖s + z‖² = ‖s‖² + 2⟨s, z⟩ + ‖z‖², and the first term is the same for every z.
    costs = np.empty(len(gram))
    for i in range(costs.size):
        costs[i] = gram[i, i]
    order = np.empty(count, np.intp)
    for pick in range(count):
        best = 0
        for i in range(costs.size):
            if costs[i] < costs[best]:
                best = i
        order[pick] = best
        costs[best] = np.inf
        for i in range(costs.size):
            costs[i] += 2 * gram[best, i]
    return order
