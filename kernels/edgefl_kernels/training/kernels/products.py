"""One matrix product serves dense layers, convolutions and both of their gradients.

Its rows and its terms are each counted along three axes, with strides of their own. So a convolution's windows are
read where they lie, and nothing is unfolded.
"""

from edgefl_kernels.training.frame import BIAS, ITSELF, LINE
from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.intrinsics import filled, load, prefetch, quotient, registers, store
from edgefl_kernels.training.kernels.language import LANES, Floats, Triple, native

_SPLIT = 4
_TILES_AHEAD = 4  # under BatchNorm, a result goes to memory that has left the cache


@native
def _place(first: int, row: int, height: int, rows: Triple, strides: Triple) -> int:
    """Where a row of a tile starts. A tile that passes the end repeats the last row."""
    rest = 0
    if rows[2] % height == 0:
        rest = row * strides[2]
    else:
        first = min(first + row, rows[0] * rows[1] * rows[2] - 1)
    middle = quotient(first, rows[2]) if rows[2] > 1 else first
    outer = quotient(middle, rows[1]) if rows[1] > 1 else middle
    wraps = outer * (strides[0] - rows[1] * strides[1]) + middle * (strides[1] - rows[2] * strides[2])
    return int(wraps + first * strides[2] + rest)


@native
def product(
    c: Floats,
    a: Floats,
    b: Floats,
    bias: Floats,
    rows: Triple,
    c_rows: Triple,
    a_rows: Triple,
    terms: Triple,
    a_terms: Triple,
    b_terms: Triple,
    height: int,
    width: int,
    start: int,
    low: float,
    high: float,
) -> None:
    """c[row] = clamp(start + Σ a[row, term] · b[term]), for `width` vectors, `height` rows at a time."""
    sums, right = registers(), registers()
    if rows[0] == rows[1] == rows[2] == 1 and terms[2] % _SPLIT == 0 and start != ITSELF:
        _one_row(c, a, b, bias, terms, a_terms, b_terms, width, start, low, high)
        return
    for first in range(0, rows[0] * rows[1] * rows[2], height):
        for r in range(height):
            at = _place(first, r, height, rows, c_rows)
            for v in range(0, width * LANES, LINE):
                prefetch(c, at + v + _TILES_AHEAD * height * c_rows[2])
            for v in range(width):
                if start == ITSELF:
                    sums[r * width + v] = load(c, at + v * LANES)
                else:
                    sums[r * width + v] = load(bias, v * LANES) if start == BIAS else filled(0)
        for i in range(terms[0]):
            for j in range(terms[1]):
                for k in range(terms[2]):
                    for v in range(width):
                        right[v] = load(b, i * b_terms[0] + j * b_terms[1] + k * b_terms[2] + v * LANES)
                    term = i * a_terms[0] + j * a_terms[1] + k * a_terms[2]
                    for r in range(height):
                        left = a[_place(first, r, height, rows, a_rows) + term]
                        for v in range(width):
                            sums[r * width + v] += left * right[v]
        for r in range(height):
            at = _place(first, r, height, rows, c_rows)
            for v in range(width):
                store(c, at + v * LANES, clamp(sums[r * width + v], low, high))


@native
def _one_row(
    c: Floats,
    a: Floats,
    b: Floats,
    bias: Floats,
    terms: Triple,
    a_terms: Triple,
    b_terms: Triple,
    width: int,
    start: int,
    low: float,
    high: float,
) -> None:
    """The terms take turns in several sums, so that none waits for the last."""
    sums = registers()
    for n in range(_SPLIT * width):
        sums[n] = load(bias, n * LANES) if start == BIAS and n < width else filled(0)
    for i in range(terms[0]):
        for j in range(terms[1]):
            for k in range(0, terms[2], _SPLIT):
                for n in range(_SPLIT * width):
                    left = a[i * a_terms[0] + j * a_terms[1] + (k + n // width) * a_terms[2]]
                    at = i * b_terms[0] + j * b_terms[1] + (k + n // width) * b_terms[2]
                    sums[n] += left * load(b, at + n % width * LANES)
    for n in range(width, _SPLIT * width):
        sums[n % width] += sums[n]
    for v in range(width):
        store(c, v * LANES, clamp(sums[v], low, high))
