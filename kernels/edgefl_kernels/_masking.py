"""The sum of masked updates, straight from the bytes that travelled."""

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import kernel, reads, writes


def accumulate_masked(total: NDArray[np.uint64], data: bytes | memoryview, width: int) -> None:
    """Add little-endian integers of `width` bytes to `total`, wrapping around. Only that many of its bytes count."""
    if not (isinstance(total, np.ndarray) and total.dtype == np.uint64 and total.ndim == 1 and total.flags.carray):
        raise ValueError("total must be a writable, contiguous uint64 vector")
    if not 1 <= width <= 8 or len(data) != width * total.size:
        raise ValueError(f"{len(data)} bytes are not {total.size} values of {width} bytes")
    add_words(total, np.frombuffer(data, np.uint8).reshape(total.size, width))


@kernel(writes("uint64"), reads("uint8", 2))
def add_words(total: NDArray[np.uint64], words: NDArray[np.uint8]) -> None:
    width, flat = words.shape[1], words.reshape(-1)
    if width == 2:  # the usual width; with a fixed stride the loop is vectorised
        for i in range(total.size):
            total[i] += np.uint64(flat[2 * i]) | np.uint64(flat[2 * i + 1]) << np.uint64(8)
        return
    for i in range(total.size):
        for byte in range(width):
            total[i] += np.uint64(words[i, byte]) << np.uint64(8 * byte)
