"""Checks and adds up entropy-coded vectors straight from their bits. docs/internals/protocol.md specifies those."""

from typing import Protocol

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from edgefl_kernels._jit import FLOAT, INT, kernel, reads, writes

_NO_TOTAL = np.zeros(0)


class CodeList(Protocol):
    @property
    def place(self) -> slice: ...
    @property
    def large(self) -> bool: ...
    @property
    def order(self) -> int: ...
    @property
    def unary(self) -> memoryview: ...
    @property
    def binary(self) -> memoryview: ...


def add_codes(total: NDArray[np.float64] | None, codes: CodeList, factor: float) -> bool:
    """`total[codes.place] += factor * codes`, and whether they are whole. Ask that first, without a total."""
    part = _NO_TOTAL if total is None else total[codes.place]
    size = codes.place.stop - codes.place.start if total is None else part.size
    unary, binary = np.frombuffer(codes.unary, np.uint8), np.frombuffer(codes.binary, np.uint8)
    return walk(part, unary, binary, size, codes.order, int(codes.large), factor)


@kernel(writes("float64"), reads("uint8"), reads("uint8"), INT, INT, INT, FLOAT)
def walk(
    total: NDArray[np.float64],
    unary: NDArray[np.uint8],
    binary: NDArray[np.uint8],
    size: int,
    order: int,
    large: int,
    factor: float,
) -> bool:
    """`total` is empty, or has `size` values."""
    position, last_one, width = -1, -1, 0
    bits = held = taken = 0  # what has been read of the binary stream, and not used yet
    for start in range(0, unary.size, 7):
        word = 0
        for index in range(min(7, unary.size - start)):
            word |= int(unary[start + index]) << 8 * index
        while word:
            one = 8 * start + trailing_zeros(word)  # type: ignore[call-arg]
            number, last_one = one - last_one, one
            word &= word - 1
            if not width:
                width = number + order
                if large:  # its magnitude follows
                    continue
            if width > 32:
                return False
            while held < width and taken < binary.size:
                bits |= int(binary[taken]) << held
                held, taken = held + 8, taken + 1
            field = bits & ((1 << width) - 1)
            position += ((field | 1 << width) >> 1) - (1 << order) + 1
            if held < width or position >= size:
                return False
            bits, held, width = bits >> width, held - width, 0
            if total.size:
                total[position] += factor * ((1 + large * number) * (1 - 2 * (field & 1)))
    return not width and not bits and taken == binary.size and (last_one + 8) // 8 == unary.size
