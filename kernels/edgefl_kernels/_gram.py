"""The inner products of centred vectors, without a centred copy of them."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import INT, helper, kernel, reads, writes
from edgefl_kernels._threads import in_parallel

TILE = 512
_MOST_PARTS = 8


def centred_gram(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    """Z·Zᵀ, where Z is `vectors` [n, d] less their mean."""
    count, width = vectors.shape
    # Columns are shared out in parts that depend on the shape alone, so every number of threads rounds alike.
    parts = max(1, min(_MOST_PARTS, width // max(TILE, 32 * count)))
    padded = -(-count // 3) * 3
    grams = np.zeros((parts, padded, padded))
    in_parallel(partial(add_products, grams, vectors), parts, count * count * width // 8)
    lower = np.tril(grams.sum(axis=0)[:count, :count])
    return lower + np.tril(lower, -1).T


@helper
def _centre(vectors: NDArray[np.float32], start: int, stop: int, tile: NDArray[np.float32]) -> None:
    mean = np.zeros(stop - start)
    for row in range(len(vectors)):
        values = vectors[row, start:stop]
        for i in range(values.size):
            mean[i] += values[i]
    for i in range(mean.size):
        mean[i] /= len(vectors)
    for row in range(len(vectors)):
        values = vectors[row, start:stop]
        for i in range(values.size):
            tile[row, i] = values[i] - mean[i]


@kernel(writes("float64", 3), reads("float32", 2), INT, INT, fastmath=("contract", "reassoc"))
def add_products(grams: NDArray[np.float64], vectors: NDArray[np.float32], first: int, last: int) -> None:
    parts, padded, _ = grams.shape
    width = vectors.shape[1]
    tile = np.zeros((padded, TILE), np.float32)
    for part in range(first, last):
        gram, end = grams[part], width * (part + 1) // parts
        for start in range(width * part // parts, end, TILE):
            length = min(TILE, end - start)
            _centre(vectors, start, start + length, tile)
            for r in range(0, padded, 3):
                for c in range(0, r + 1, 3):
                    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = np.float32(0)
                    for i in range(length):
                        a0, a1, a2 = tile[r, i], tile[r + 1, i], tile[r + 2, i]
                        b0, b1, b2 = tile[c, i], tile[c + 1, i], tile[c + 2, i]
                        s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                        s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                        s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
                    for k, product in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                        gram[r + k // 3, c + k % 3] += product
