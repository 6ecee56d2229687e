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
from edgefl_kernels.training.kernels.language import LANES, Floats, Integers, Triple, Vector, native
from edgefl_kernels.training.kernels.system import floats_at, integers_at

_HEIGHT = 6


@native
def run(table: Integers, operations: int, samples: int, wide: int, tie: float) -> None:
    """A product's panels are one vector wide, or `wide`."""
    for first in range(0, operations * its.COLUMNS, its.COLUMNS):
        operation, rows, length = table[first], samples * table[first + its.ROWS_EACH], table[first + its.RUN]
        y, a = table[first + its.Y_ROWS], table[first + its.A_ROWS]
        b, c = table[first + its.B_ROWS], table[first + its.C_ROWS]
        y_step, a_step, b_step = table[first + its.Y_STEP], table[first + its.A_STEP], table[first + its.B_STEP]
        if operation == its.PRODUCT:  # b holds the panels, and c the places of a row's terms
            if b_step == 1:
                _product(integers_at(y), integers_at(a), floats_at(b), integers_at(c), rows, length, a_step, 1)
            else:
                _product(integers_at(y), integers_at(a), floats_at(b), integers_at(c), rows, length, a_step, wide)
        for row in range(0 if operation == its.PRODUCT else rows):
            out, x = floats_at(integers_at(y)[row]), floats_at(integers_at(a)[row])
            if operation == its.FILTERS:
                pool(out, x, integers_at(b), floats_at(c), floats_at(a_step), length, b_step, tie)
            elif operation == its.COPY:
                _copy(out, x, length, y_step, a_step)
            elif operation < its.ADD:
                out[0] = _reduced(x, length, operation)
            else:
                second, third = floats_at(integers_at(b)[row]), floats_at(integers_at(c)[row])
                steps = a_step, b_step, table[first + its.C_STEP]
                if operation == its.ADD:  # the commonest get loops of their own
                    _by_value(its.ADD, out, x, second, third, length, steps)
                elif operation == its.SUBTRACT:
                    _by_value(its.SUBTRACT, out, x, second, third, length, steps)
                elif operation == its.MULTIPLY:
                    _by_value(its.MULTIPLY, out, x, second, third, length, steps)
                elif operation == its.LARGER:
                    _by_value(its.LARGER, out, x, second, third, length, steps)
                else:
                    _by_value(operation, out, x, second, third, length, steps)


@native
def _by_value(operation: int, y: Floats, a: Floats, b: Floats, c: Floats, length: int, steps: Triple) -> None:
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
    if operation == its.SIZE:
        return larger(a, 0 - a)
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
    if operation < its.MOST_OF:
        sums = filled(0)
        for at in range(0, length, LANES):
            sums += if_less(counting(), length - at, load(x, at), 0)
        return float(lane_sum(sums) / (length if operation == its.MEAN_OF else 1))
    best, sign = filled(-math.inf), 1 if operation == its.MOST_OF else -1
    for at in range(0, length, LANES):
        values = if_less(load(x, at), math.inf, load(x, at), math.inf) * sign
        best = larger(best, if_less(counting(), length - at, values, -math.inf))
    return float(sign * lane_sum(if_less(counting(), 1, lane_max(best), 0)))


@native
def _product(
    y: Integers, a: Integers, b: Floats, terms: Integers, rows: int, size: int, count: int, width: int
) -> None:
    whole = rows - rows % _HEIGHT
    for left in range(0, size, width * LANES):
        for top in range(0, whole, _HEIGHT):
            _tile(y, a, b, terms, top, left, count, _HEIGHT, width)
        for top in range(whole, rows):
            _tile(y, a, b, terms, top, left, count, 1, width)


@native
def _tile(
    y: Integers, a: Integers, b: Floats, terms: Integers, top: int, left: int, count: int, height: int, width: int
) -> None:
    sums, right = registers(), registers()
    for n in range(height * width):
        sums[n] = filled(0)
    for term in range(count):
        for v in range(width):
            right[v] = load(b, left * count + (term * width + v) * LANES)
        for r in range(height):
            value = floats_at(a[top + r])[terms[term]]
            for v in range(width):
                sums[r * width + v] += value * right[v]
    for r in range(height):
        for v in range(width):
            store(floats_at(y[top + r]), left + v * LANES, sums[r * width + v])
