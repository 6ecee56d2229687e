"""Checks and adds up entropy-coded vectors straight from their bits. docs/protocol.md specifies those."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from edgefl_kernels._jit import FLOAT, INT, kernel, reads, writes

_NO_TOTAL = np.zeros(0)


def code_squares(unary: memoryview, binary: memoryview, size: int) -> float:
    """The sum of the squares of a segment's codes. Raises ValueError unless the streams hold one of that size."""
    return _walked(_NO_TOTAL, unary, binary, size, 0.0)


def add_codes(total: NDArray[np.float64], unary: memoryview, binary: memoryview, factor: float) -> None:
    """`total += factor * codes`, for a segment that `code_squares` has passed."""
    _walked(total, unary, binary, total.size, factor)


def _walked(total: NDArray[np.float64], unary: memoryview, binary: memoryview, size: int, factor: float) -> float:
    squares = walk(total, np.frombuffer(unary, np.uint8), np.frombuffer(binary, np.uint8), size, factor)
    if squares < 0:
        raise ValueError("its codes are damaged")
    return squares


@kernel(writes("float64"), reads("uint8"), reads("uint8"), INT, FLOAT)
def walk(
    total: NDArray[np.float64], unary: NDArray[np.uint8], binary: NDArray[np.uint8], size: int, factor: float
) -> float:
    """−1 if the streams are damaged. `total` is empty, or has `size` values."""
    squares, position, last_one, width = 0.0, -1, -1, 0
    bits = held = taken = 0  # what has been read of the binary stream, and not used yet
    for start in range(0, unary.size, 7):
        word = 0
        for index in range(min(7, unary.size - start)):
            word |= int(unary[start + index]) << 8 * index
        while word:
            one = 8 * start + trailing_zeros(word)
            number, last_one = one - last_one, one
            word &= word - 1
            if not width:
                width = number
                continue
            if width > 32:
                return -1.0
            while held < width and taken < binary.size:
                bits |= int(binary[taken]) << held
                held, taken = held + 8, taken + 1
            low = bits & ((1 << width) - 1)
            position += (low | 1 << width) >> 1
            if held < width or position >= size:
                return -1.0
            bits, held, width = bits >> width, held - width, 0
            squares += float(number) ** 2
            if total.size:
                total[position] += factor * (number * (1 - 2 * (low & 1)))
    whole = not width and not bits and taken == binary.size and (last_one + 8) // 8 == unary.size
    return squares if whole else -1.0
