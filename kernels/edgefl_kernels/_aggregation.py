"""Weighted sums and norms of updates, which are expanded only in registers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_kernels._checks import finite_array
from edgefl_kernels._jit import INT, kernel, reads, writes
from edgefl_kernels._lanes import add_up, load, repeat, store
from edgefl_kernels._quantization import BLOCK, block_count
from edgefl_kernels._threads import in_parallel
from edgefl_kernels._updates import (
    RUN,
    TABLE,
    Table,
    Update,
    Updates,
    all_int8,
    code_at,
    codes_at,
    int8_codes_at,
    scale_at,
)


def accumulate(total: NDArray[np.float64], update: Update, weight: float) -> None:
    """`total += weight * update`, in float64. A refused update leaves `total` as it was."""
    accumulate_many(total, [update], [weight])


def accumulate_many(
    total: NDArray[np.float64], updates: Sequence[Update], weights: ArrayLike, *, check_finite: bool = True
) -> None:
    """`accumulate` for each update in turn, with the same result to the bit, in one pass over `total`.

    `check_finite=False` saves a pass over float32 updates that are known to be finite.
    """
    factors = finite_array("weights", weights, np.float64, 1)
    checked = Updates(updates, check_finite=check_finite)
    if factors.size != checked.count:
        raise ValueError(f"there are {checked.count} updates but {factors.size} weights")
    if not (isinstance(total, np.ndarray) and total.dtype == np.float64 and total.ndim == 1 and total.flags.carray):
        raise ValueError("total must be a writable, contiguous float64 vector")
    if checked.count and checked.size != total.size:
        raise ValueError(f"the update has {checked.size} values, but the total has {total.size}")

    def work(first: int, last: int) -> None:
        add_blocks(total, checked.table, factors, first, last)

    in_parallel(work, block_count(total.size), total.size * checked.count)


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
    factors, only_int8 = np.empty(len(table)), all_int8(table)
    for block in range(first * BLOCK, last * BLOCK, BLOCK):
        end = min(block + BLOCK, total.size)
        tail = end - end % RUN
        for row in range(len(table)):
            factors[row] = weights[row] * scale_at(table, row, block)
        for start in range(block, tail, RUN):
            sums = load(total, start, RUN)
            if only_int8:  # without a choice of codec inside the loop, the sums stay in registers
                for row in range(len(table)):
                    sums += repeat(factors[row], RUN) * int8_codes_at(table, row, start, np.float64)
            else:
                for row in range(len(table)):
                    sums += repeat(factors[row], RUN) * codes_at(table, row, start, np.float64)
            store(total, start, sums)
        for index in range(tail, end):
            for row in range(len(table)):
                total[index] += factors[row] * code_at(table, row, index)


@kernel(TABLE, INT, fastmath=("contract",))
def sum_squares(table: Table, size: int) -> float:
    tail = size - size % RUN
    sums = repeat(0.0, RUN)
    for start in range(0, tail, RUN):
        values = repeat(np.float64(scale_at(table, 0, start)), RUN) * codes_at(table, 0, start, np.float64)
        sums += values * values
    total: float = add_up(sums)
    for index in range(tail, size):
        total += (np.float64(scale_at(table, 0, index)) * code_at(table, 0, index)) ** 2
    return total
