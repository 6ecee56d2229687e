"""torch's SGD and Adam on a range of the weights. Each leaves that range of the gradient at zero."""

from edgefl_kernels.training import frame as slots
from edgefl_kernels.training.kernels.intrinsics import filled, if_less, lane_sum, root
from edgefl_kernels.training.kernels.language import Integers, Vector, Vectors, native
from edgefl_kernels.training.kernels.system import doubles_at, vectors_at

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_RUN = 64  # vectors whose squares are summed in float32


@native
def _flushed(x: Vector, least: float) -> Vector:
    """A dead unit's averages would decay into denormals, which many processors crawl over."""
    return if_less(x, least, if_less(-least, x, 0, x), x)


@native
def squares(x: Vectors, first: int, last: int) -> float:
    total = 0.0
    for start in range(first, last, _RUN):
        even = odd = filled(0)
        for v in range(start, min(start + _RUN, last)):
            even, odd = odd, even + x[v] * x[v]
        total += lane_sum(even + odd)
    return total


@native
def pour(total: Vectors, x: Vectors, factor: float, first: int, last: int) -> None:
    """Add factor · x to the total, and empty x. A factor of 0 adds nothing, even of NaN."""
    scale = filled(factor)
    for v in range(first, last):
        if factor:
            total[v] += x[v] * scale
        x[v] = filled(0)


@native
def step(frame: Integers, gradient: Vectors, factor: float, first: int, last: int) -> None:
    """The gradient counts as factor · gradient + slope · weights + offset."""
    rates, weights = doubles_at(frame[slots.RATES]), vectors_at(frame[slots.WEIGHTS])
    offset, means, powers = frame[slots.OFFSET], frame[slots.FIRST_MOMENT], frame[slots.SECOND_MOMENT]
    rates[slots.FIRST_DECAY] *= _BETA1
    rates[slots.SECOND_DECAY] *= _BETA2
    rate, spread = rates[slots.RATE], root(1 - rates[slots.SECOND_DECAY])
    if powers:
        rate *= spread / (1 - rates[slots.FIRST_DECAY])
    scale, slope, momentum = filled(factor), filled(rates[slots.SLOPE]), filled(rates[slots.MOMENTUM])
    length, floor = filled(rate), filled(_EPSILON * spread)
    for v in range(first, last):
        change = gradient[v] * scale + weights[v] * slope
        gradient[v] = filled(0)
        if offset:
            change += vectors_at(offset)[v]
        if powers:
            mean = _flushed(vectors_at(means)[v] * _BETA1 + change * (1 - _BETA1), 1e-25)
            power = _flushed(vectors_at(powers)[v] * _BETA2 + change * change * (1 - _BETA2), 1e-35)
            vectors_at(means)[v], vectors_at(powers)[v] = mean, power
            change = mean / (root(power) + floor)
        elif means:
            vectors_at(means)[v] = change = _flushed(vectors_at(means)[v] * momentum + change, 1e-25)
        weights[v] -= change * length
