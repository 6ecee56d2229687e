"""Runs the graph of any frozen program, from a table with a row for each operation. It is compiled once.

An operation works on runs of values. For its result and each operand, it has a list of where the runs start, and the
step within one.
"""

import math

from edgefl_kernels.training import frame as its
from edgefl_kernels.training.kernels.filters import pool
from edgefl_kernels.training.kernels.functions import larger, log, smaller, tanh
from edgefl_kernels.training.kernels.intrinsics import (
    counting,
    filled,
    if_less,
    lane_max,
    lane_sum,
    load,
    registers,
    root,
    store,
)
from edgefl_kernels.training.kernels.language import LANES, Floats, Integers, Pair, Triple, Vector, native
from edgefl_kernels.training.kernels.system import floats_at, integers_at


@native
def run(table: Integers, operations: int, samples: int, wide: int, tie: float) -> None:
    """A product's panels are one vector wide, or `wide`."""
    for first in range(0, operations * its.COLUMNS, its.COLUMNS):
        operation, rows, length = table[first], samples * table[first + its.ROWS_EACH], table[first + its.RUN]
        y, a = table[first + its.Y_ROWS], table[first + its.A_ROWS]
        b, c = table[first + its.B_ROWS], table[first + its.C_ROWS]
        y_step, a_step, b_step = table[first + its.Y_STEP], table[first + its.A_STEP], table[first + its.B_STEP]
        steps = a_step, b_step, table[first + its.C_STEP]
        if operation == its.PRODUCT:  # b holds the panels, and c the places of a row's terms
            low = 0.0 if steps[2] else -math.inf
            if b_step == 1:
                _product(integers_at(y), integers_at(a), b, integers_at(c), rows, length, a_step, 1, low)
            else:
                _product(integers_at(y), integers_at(a), b, integers_at(c), rows, length, a_step, wide, low)
        elif operation == its.MIX:
            _mix(y, integers_at(a), integers_at(b), integers_at(c), rows, length, a_step, b_step, wide)
        elif operation >= its.ADD:
            _any_by_value(operation, (y, a, b), c, rows, length, steps)
        for row in range(rows if its.COPY <= operation < its.ADD else 0):
            out, x = floats_at(integers_at(y)[row]), floats_at(integers_at(a)[row])
            if operation == its.FILTERS:
                pool(out, x, integers_at(b), floats_at(c), floats_at(a_step), length, b_step, tie)
            elif operation == its.COPY:
                _copy(out, x, length, y_step, a_step)
            else:
                out[0] = _reduced(x, length, operation)


@native
def _any_by_value(operation: int, starts: Triple, c: int, rows: int, length: int, steps: Triple) -> None:
    """The commonest get loops of their own, without a choice for each vector."""
    if operation == its.ADD:
        _by_value(its.ADD, starts, c, rows, length, steps)
    elif operation == its.SUBTRACT:
        _by_value(its.SUBTRACT, starts, c, rows, length, steps)
    elif operation == its.MULTIPLY:
        _by_value(its.MULTIPLY, starts, c, rows, length, steps)
    elif operation == its.DIVIDE:
        _by_value(its.DIVIDE, starts, c, rows, length, steps)
    elif operation == its.LARGER:
        _by_value(its.LARGER, starts, c, rows, length, steps)
    elif operation == its.SMALLER:
        _by_value(its.SMALLER, starts, c, rows, length, steps)
    else:
        _by_value(operation, starts, c, rows, length, steps)


@native
def _by_value(operation: int, starts: Triple, third: int, rows: int, length: int, steps: Triple) -> None:
    for row in range(rows):
        y, a = floats_at(integers_at(starts[0])[row]), floats_at(integers_at(starts[1])[row])
        b, c = floats_at(integers_at(starts[2])[row]), floats_at(integers_at(third)[row])
        for at in range(0, length, LANES):
            store(y, at, _applied(operation, _read(a, at, steps[0]), _read(b, at, steps[1]), _read(c, at, steps[2])))


@native
def _read(x: Floats, at: int, step: int) -> Vector:
    return load(x, at) if step else filled(x[0])


@native
def _applied(operation: int, a: Vector, b: Vector, c: Vector) -> Vector:
    if operation == its.ADD:
        return a + b
    if operation == its.SUBTRACT:
        return a - b
    if operation == its.MULTIPLY:
        return a * b
    if operation == its.DIVIDE:
        return a / b
    if operation == its.LARGER:
        return larger(a, b)
    if operation == its.SMALLER:
        return smaller(a, b)
    if operation == its.ABOVE:
        return if_less(b, a, 1, 0)
    if operation == its.CHOOSE:
        return if_less(0, a, b, c)
    if operation == its.MISSING:
        return if_less(a, 1, 0, if_less(0, a, 0, 1))
    if operation == its.ROOT:
        return root(a)
    return log(a) if operation == its.LOGARITHM else tanh(a)


@native
def _copy(y: Floats, x: Floats, length: int, y_step: int, x_step: int) -> None:
    if y_step == 1 and x_step == 1 and length >= LANES:
        for at in range(0, length, LANES):
            store(y, min(at, length - LANES), load(x, min(at, length - LANES)))
    else:
        for at in range(length):
            y[at * y_step] = x[at * x_step]


@native
def _reduced(x: Floats, length: int, operation: int) -> float:
    """Among extremes NaN counts as infinite, so that a detector cannot take it for normal."""
    last = (length - 1) // LANES * LANES
    if operation < its.MOST_OF:
        sums = if_less(counting(), length - last, load(x, last), 0)
        if operation < its.SQUARES_OF:
            for at in range(0, last, LANES):
                sums += load(x, at)
        else:
            sums *= sums
            for at in range(0, last, LANES):
                sums += load(x, at) * load(x, at)
        return float(lane_sum(sums) / (length if operation == its.MEAN_OF or operation == its.POWER_OF else 1))
    sign = 1 if operation == its.MOST_OF else -1
    best = if_less(
        counting(), length - last, if_less(load(x, last), math.inf, load(x, last), math.inf) * sign, -math.inf
    )
    for at in range(0, last, LANES):
        best = larger(best, if_less(load(x, at), math.inf, load(x, at), math.inf) * sign)
    return float(sign * lane_sum(if_less(counting(), 1, lane_max(best), 0)))


@native
def _product(
    y: Integers, a: Integers, b: int, terms: Integers, rows: int, size: int, count: int, width: int, low: float
) -> None:
    whole = rows - rows % its.TILE
    for left in range(0, size, width * LANES):
        panel = floats_at(b + 4 * left * count)
        for top in range(0, whole, its.TILE):
            _tile(y, a, panel, width * LANES, terms, (top, left), count, its.TILE, width, low)
        for top in range(whole, rows):
            _tile(y, a, panel, width * LANES, terms, (top, left), count, 1, width, low)


@native
def _mix(
    y: int, x: Integers, columns: Integers, terms: Integers, rows: int, size: int, count: int, step: int, width: int
) -> None:
    """A product with a tile's worth of `columns`, along an axis of x that is not its innermost."""
    for row in range(rows // its.TILE):
        for left in range(0, size, width * LANES):
            own, panel = integers_at(y + 8 * its.TILE * row), floats_at(x[row] + 4 * left)
            _tile(own, columns, panel, step, terms, (0, left), count, its.TILE, width, -math.inf)


@native
def _tile(
    y: Integers,
    a: Integers,
    b: Floats,
    b_step: int,
    terms: Integers,
    corner: Pair,
    count: int,
    height: int,
    width: int,
    low: float,
) -> None:
    sums, right = registers(), registers()
    for n in range(height * width):
        sums[n] = filled(0)
    for term in range(count):
        for v in range(width):
            right[v] = load(b, term * b_step + v * LANES)
        for r in range(height):
            value = floats_at(a[corner[0] + r])[terms[term]]
            for v in range(width):
                sums[r * width + v] += value * right[v]
    for r in range(height):
        for v in range(width):
            store(floats_at(y[corner[0] + r]), corner[1] + v * LANES, larger(sums[r * width + v], filled(low)))
