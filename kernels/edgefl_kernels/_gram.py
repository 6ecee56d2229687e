"""The inner products of centred vectors, without a centred copy of them.

BLAS would need that copy, and may round differently for each number of threads.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgefl_kernels._jit import INT, helper, kernel, reads, writes
from edgefl_kernels._lanes import add_up_each, load, prefetch, repeat, store, widen
from edgefl_kernels._threads import in_parallel

_TILE = 512  # columns centred at a time
_LANES = 8
_RUN = 32
_LINE = 16  # float32 values in a cache line
_STRIDE = _TILE + _LINE  # so that rows fall into different cache sets
_MOST_PARTS = 8


def centred_gram(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    """Z·Zᵀ, where Z is `vectors` [n, d] less their mean. It is not finite if they are not, or if they overflow."""
    count, width = vectors.shape
    # Columns are shared out in parts that depend on the shape alone, so every number of threads rounds alike.
    parts = max(1, min(_MOST_PARTS, width // max(_TILE, 32 * count)))
    padded = -(-count // 12) * 12
    grams = np.zeros((parts, padded, padded))
    in_parallel(partial(add_products, grams, vectors), parts, count * count * width // 8)
    with np.errstate(invalid="ignore"):
        gram: NDArray[np.float64] = grams[:, :count, :count].sum(axis=0)
        for row in range(count):
            gram[row, :row] = gram[:row, row]
        for axis in (0, 1):  # removes what the float32 mean left behind
            gram -= gram.mean(axis=axis, keepdims=True)
    return gram


@helper
def _centre(vectors: NDArray[np.float32], start: int, length: int, tile: NDArray[np.float32]) -> None:
    """Copy `length` columns into `tile`, less their means, and zeros after them to fill the last lanes."""
    count, width = vectors.shape
    share, tail = np.float32(1 / count), length - length % _RUN
    for i in range(0, tail, _RUN):
        sums = repeat(np.float32(0), _RUN)
        for row in range(count):
            sums += load(vectors, row * width + start + i, _RUN)
        means = sums * repeat(share, _RUN)
        for row in range(count):
            store(tile, row * _STRIDE + i, load(vectors, row * width + start + i, _RUN) - means)
    for i in range(tail, length):
        mean = np.float32(0)
        for row in range(count):
            mean += share * vectors[row, start + i]
        for row in range(count):
            tile[row, i] = vectors[row, start + i] - mean
    for row in range(count):
        store(tile, row * _STRIDE + length, repeat(np.float32(0), _LANES))


@helper
def _multiply(tile: NDArray[np.float32], length: int, r: int, c: int, gram: NDArray[np.float64]) -> None:
    """Add the products of rows r to r + 3 with rows c to c + 2. Their twelve sums just fit AVX2's registers."""
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = repeat(np.float32(0), _LANES)
    for i in range(0, length, _LANES):
        left, right = r * _STRIDE + i, c * _STRIDE + i
        b0, b1 = load(tile, right, _LANES), load(tile, right + _STRIDE, _LANES)
        b2 = load(tile, right + 2 * _STRIDE, _LANES)
        a = load(tile, left, _LANES)
        s00, s01, s02 = s00 + a * b0, s01 + a * b1, s02 + a * b2
        a = load(tile, left + _STRIDE, _LANES)
        s10, s11, s12 = s10 + a * b0, s11 + a * b1, s12 + a * b2
        a = load(tile, left + 2 * _STRIDE, _LANES)
        s20, s21, s22 = s20 + a * b0, s21 + a * b1, s22 + a * b2
        a = load(tile, left + 3 * _STRIDE, _LANES)
        s30, s31, s32 = s30 + a * b0, s31 + a * b1, s32 + a * b2
    for j, sums in enumerate(
        (add_up_each(s00, s10, s20, s30), add_up_each(s01, s11, s21, s31), add_up_each(s02, s12, s22, s32))
    ):
        at = (c + j) * len(gram) + r
        store(gram, at, load(gram, at, 4) + widen(sums, np.float64))


@kernel(writes("float64", 3), reads("float32", 2), INT, INT, fastmath=("contract",))
def add_products(grams: NDArray[np.float64], vectors: NDArray[np.float32], first: int, last: int) -> None:
    parts, padded, _ = grams.shape
    count, width = vectors.shape
    tile = np.zeros((padded, _STRIDE), np.float32)
    for part in range(first, last):
        gram, end = grams[part], width * (part + 1) // parts
        for start in range(width * part // parts, end, _TILE):
            length = min(_TILE, end - start)
            _centre(vectors, start, length, tile)
            fetched = 0
            for r in range(0, count, 4):
                for c in range(0, r + 4, 3):
                    for _ in range(8):  # the next tile arrives from memory while this one is multiplied
                        if fetched < count * _TILE:
                            prefetch(vectors, fetched // _TILE * width + start + _TILE + fetched % _TILE)
                            fetched += _LINE
                    _multiply(tile, length, r, c, gram)
