"""Weighted sums and norms of updates, which are expanded no more than a block at a time."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import finite_array
from edgefl_kernels._jit import INT, kernel, reads, writes
from edgefl_kernels._quantization import BLOCK, block_count
from edgefl_kernels._threads import in_parallel
from edgefl_kernels._updates import BITS, TABLE, Table, Update, Updates, expand, int8_codes, scale_at


def accumulate(total: NDArray[np.float64], update: Update, weight: float) -> None:
    """`total += weight * update`, in float64. A refused update leaves `total` as it was."""
    accumulate_many(total, [update], [weight])


def accumulate_many(total: NDArray[np.float64], updates: Sequence[Update], weights: ArrayLike) -> None:
    """`accumulate` for each update in turn, with the same result to the bit, in one pass over `total`."""
    factors = finite_array("weights", weights, np.float64, 1)
    checked = Updates(updates)
    if factors.size != checked.count:
        raise ValueError(f"there are {checked.count} updates but {factors.size} weights")
    if not (isinstance(total, np.ndarray) and total.dtype == np.float64 and total.ndim == 1 and total.flags.carray):
        raise ValueError("total must be a writable, contiguous float64 vector")
    if checked.count and checked.size != total.size:
        raise ValueError(f"the update has {checked.size} values, but the total has {total.size}")
    in_parallel(partial(add_blocks, total, checked.table, factors), block_count(total.size), total.size * checked.count)


def accumulate_clipped(total: NDArray[np.float64], update: Update, weight: float, max_norm: float) -> None:
    """`accumulate`, with the update first shortened to a Euclidean norm of `max_norm` if it is longer."""
    if not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, not {max_norm}")
    norm = update_norm(update)
    accumulate(total, update, weight * (max_norm / norm) if norm > max_norm else weight)


def update_norm(update: Update) -> float:
    """The Euclidean norm, summed in float64."""
    checked = Updates([update])
    return math.sqrt(sum_squares(checked.table, checked.size))


@kernel(writes("float64"), TABLE, reads("float64"), INT, INT, fastmath=("contract",))
def add_blocks(total: NDArray[np.float64], table: Table, weights: NDArray[np.float64], first: int, last: int) -> None:
    values = np.empty(BLOCK, np.float32)
    for start in range(first * BLOCK, last * BLOCK, BLOCK):
        part = total[start : start + BLOCK]
        for row in range(len(table)):
            if table[row, BITS] == 8:
                codes = int8_codes(table, row, start, part.size)
                factor = weights[row] * scale_at(table, row, start)
                for i in range(part.size):
                    part[i] += factor * codes[i]
            else:
                expand(table, row, start, part.size, values)
                factor = weights[row]
                for i in range(part.size):
                    part[i] += factor * values[i]


@kernel(TABLE, INT, fastmath=("contract", "reassoc"))
def sum_squares(table: Table, size: int) -> float:
    values = np.empty(BLOCK, np.float32)
    total = 0.0
    for start in range(0, size, BLOCK):
        length = min(BLOCK, size - start)
        expand(table, 0, start, length, values)
        for i in range(length):
            total += np.float64(values[i]) ** 2
    return total
