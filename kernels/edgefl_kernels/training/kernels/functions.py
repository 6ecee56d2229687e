"""Elementary functions of a vector, to within a few roundings. NaN stays NaN."""

import math

from edgefl_kernels.training.kernels.intrinsics import exponent_field, filled, if_less, into_exponent
from edgefl_kernels.training.kernels.language import Vector, native

_WHOLE = 1.5 * 2**23  # adding it leaves a float's nearest whole number in its lowest bits
_BIAS, _ROOT2 = 127, math.sqrt(2)
_LN2, _LN2_HIGH = math.log(2), 0.693359375  # the second has few bits, so its multiples are exact
_LN2_LOW = _LN2 - _LN2_HIGH
PEAK = 1 / math.sqrt(2 * math.pi)  # of the normal density
_RANGE = 60.0  # what is smaller than exp(−60) would breed denormals, which many processors crawl over


@native
def larger(a: Vector, b: Vector) -> Vector:
    return if_less(a, b, b, a)


@native
def smaller(a: Vector, b: Vector) -> Vector:
    return if_less(b, a, b, a)


@native
def clamp(x: Vector, low: float, high: float) -> Vector:
    if low > -math.inf:
        x = if_less(x, low, low, x)
    if high < math.inf:
        x = if_less(high, x, high, x)
    return x


@native
def unclamped(slope: Vector, y: Vector, low: float, high: float) -> Vector:
    """The slope where `clamp` left y as it was, and otherwise zero."""
    passes = filled(1)
    if low > -math.inf:
        passes = if_less(low, y, passes, 0)
    if high < math.inf:
        passes = if_less(y, high, passes, 0)
    return slope * passes  # LLVM would turn a choice into a masked store, which takes AMD's processors 18 cycles


@native
def exp(x: Vector) -> Vector:
    x = clamp(x, -_RANGE, _RANGE)
    rounded = x * (1 / _LN2) + (_WHOLE + _BIAS)
    twos = rounded - (_WHOLE + _BIAS)
    r = x - twos * _LN2_HIGH - twos * _LN2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * into_exponent(rounded)


@native
def log(x: Vector) -> Vector:
    twos = exponent_field(x * _ROOT2) - _BIAS
    rest = x * into_exponent((_WHOLE + _BIAS) - twos)
    s = (rest - 1) / (rest + 1)
    q = s * s
    series = s * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9)))))
    return if_less(0, x, twos * _LN2 + series, math.nan)


@native
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@native
def tanh(x: Vector) -> Vector:
    return 1 - 2 / (1 + exp(x + x))


@native
def normal_share(x: Vector) -> Vector:
    """The normal distribution's share below x, by formula 26.2.17 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.2316419 * if_less(x, 0, 0 - x, x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = series * exp(-0.5 * x * x) * PEAK
    return if_less(x, 0, tail, 1 - tail)
