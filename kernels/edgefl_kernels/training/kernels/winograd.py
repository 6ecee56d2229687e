"""Four outputs of three taps from six products, along the columns: F(4, 3) of Lavin and Gray, 2016.

A tile's six terms lie side by side, each `width` vectors long. Each `_back` applies its transform's transpose.
"""

from edgefl_kernels.training.kernels.functions import clamp
from edgefl_kernels.training.kernels.intrinsics import filled
from edgefl_kernels.training.kernels.language import Pair, Plane, Vector, Vectors, native


@native
def taps(u: Plane, w: Plane, rows: int, width: int) -> None:
    for i in range(rows):
        for v in range(width):
            a, b, c = w[i, 0, v], w[i, 1, v], w[i, 2, v]
            u[i, 0, v], u[i, 1, v], u[i, 2, v] = a * (1 / 4), (a + c + b) * (-1 / 6), (a + c - b) * (-1 / 6)
            even = a * (1 / 24) + c * (1 / 6)
            u[i, 3, v], u[i, 4, v], u[i, 5, v] = even + b * (1 / 12), even - b * (1 / 12), c


@native
def taps_back(w: Plane, u: Plane, rows: int, width: int) -> None:
    """It adds to w, and empties u."""
    for i in range(rows):
        for v in range(width):
            near, far = (u[i, 1, v] + u[i, 2, v]) * (-1 / 6), u[i, 3, v] + u[i, 4, v]
            w[i, 0, v] += u[i, 0, v] * (1 / 4) + near + far * (1 / 24)
            w[i, 1, v] += (u[i, 2, v] - u[i, 1, v]) * (1 / 6) + (u[i, 3, v] - u[i, 4, v]) * (1 / 12)
            w[i, 2, v] += near + far * (1 / 6) + u[i, 5, v]
            for n in range(6):
                u[i, n, v] = filled(0)


@native
def inputs(t: Plane, x: Plane, grid: Pair, width: int) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                a, b, c = x[i, 4 * j, v], x[i, 4 * j + 1, v], x[i, 4 * j + 2, v]
                d, e, f = x[i, 4 * j + 3, v], x[i, 4 * j + 4, v], x[i, 4 * j + 5, v]
                even, odd, outer, inner = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
                t[i, j, v], t[i, j, width + v], t[i, j, 2 * width + v] = 4 * (a - c) + outer, even + odd, even - odd
                t[i, j, 3 * width + v], t[i, j, 4 * width + v] = outer + inner, outer - inner
                t[i, j, 5 * width + v] = (f - d) - 2 * inner


@native
def inputs_back(x: Plane, t: Plane, grid: Pair, width: int, adds: int) -> None:
    """A tile's last two columns are the next one's first."""
    for i in range(grid[0]):
        for v in range(width):
            first = second = filled(0)
            for j in range(grid[1]):
                a, b, c = t[i, j, v], t[i, j, width + v], t[i, j, 2 * width + v]
                d, e, f = t[i, j, 3 * width + v], t[i, j, 4 * width + v], t[i, j, 5 * width + v]
                _put(x, i, 4 * j, v, first + 4 * a, adds)
                _put(x, i, 4 * j + 1, v, second + 4 * (f - (b - c)) - 2 * (d - e), adds)
                _put(x, i, 4 * j + 2, v, -5 * a - 4 * (b + c) - (d + e), adds)
                _put(x, i, 4 * j + 3, v, (b - c) + 2 * (d - e) - 5 * f, adds)
                first, second = a + (b + c) + (d + e), f
            _put(x, i, 4 * grid[1], v, first, adds)
            _put(x, i, 4 * grid[1] + 1, v, second, adds)


@native
def _put(x: Plane, i: int, j: int, v: int, value: Vector, adds: int) -> None:
    x[i, j, v] = x[i, j, v] + value if adds else value


@native
def outputs(y: Plane, t: Plane, bias: Vectors, grid: Pair, width: int, low: float, high: float) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                b, c, d, e = t[i, j, width + v], t[i, j, 2 * width + v], t[i, j, 3 * width + v], t[i, j, 4 * width + v]
                even, odd = b + c + bias[v], b - c + bias[v]
                y[i, 4 * j, v] = clamp(t[i, j, v] + even + (d + e), low, high)
                y[i, 4 * j + 1, v] = clamp(odd + 2 * (d - e), low, high)
                y[i, 4 * j + 2, v] = clamp(even + 4 * (d + e), low, high)
                y[i, 4 * j + 3, v] = clamp(odd + 8 * (d - e) + t[i, j, 5 * width + v], low, high)


@native
def outputs_back(t: Plane, y: Plane, grid: Pair, width: int) -> None:
    for i in range(grid[0]):
        for j in range(grid[1]):
            for v in range(width):
                a, b, c, d = y[i, 4 * j, v], y[i, 4 * j + 1, v], y[i, 4 * j + 2, v], y[i, 4 * j + 3, v]
                even, odd = a + 4 * c, 2 * b + 8 * d
                t[i, j, v], t[i, j, width + v], t[i, j, 2 * width + v] = a, (a + c) + (b + d), (a + c) - (b + d)
                t[i, j, 3 * width + v], t[i, j, 4 * width + v], t[i, j, 5 * width + v] = even + odd, even - odd, d
