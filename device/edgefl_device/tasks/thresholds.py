"""The constants that a device works out from its own data: its scaling, and its alarm's threshold."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from edgefl_broker.errors import ProtocolError, TellableError
from edgefl_device.data import Samples
from edgefl_device.objectives.statistics import channel_sums, mean_and_deviation
from edgefl_device.program import ANOMALY, Program, Values
from edgefl_device.support.payloads import Floats, to_array, to_bytes

if TYPE_CHECKING:
    from edgefl_device.engines.runtime import Runtime

_MOST_SCORED = 1024  # few enough for a microcontroller to hold their scores
_LEAST_THRESHOLD = 1e-12

_scalings: WeakKeyDictionary[Samples, Floats] = WeakKeyDictionary()


def with_own_scaling(program: Program, values: Values, train: Samples) -> Values:
    if not program.own_scaling or not len(train):
        return values
    return with_scaling(program, values, _scaling(train))


def with_scaling(program: Program, values: Values, scaling: Floats | None) -> Values:
    named: dict[str, ArrayLike] = {} if scaling is None else {"<mean>": scaling[0], "<deviation>": scaling[1]}
    return _with_constants(program, values, named) if named else values


def with_own_threshold(
    runtime: "Runtime", program: Program, values: Values, train: Samples, recent: Samples | None = None
) -> Values:
    """The threshold is a margin times a quantile of the training part's errors.

    That of the `recent` normal samples counts where it is higher: a model of a long history is slow to learn a drift.
    """
    if program.loss != ANOMALY:
        return values
    if not len(train):
        raise TellableError("it has no training samples to set its threshold from")
    given = {slot.name: float(values.constants[slot.offset]) for slot in program.given_constants}

    def error(samples: Samples, key: str) -> float:
        count = min(len(samples), _MOST_SCORED)
        scored = samples.subset(np.arange(count) * len(samples) // count)
        batches = runtime.outputs(program, with_threshold(program, values, 1.0), scored, key)
        errors = np.sort(np.concatenate([scores[:, 0] for _, scores, _ in batches]))
        if not np.isfinite(errors).all():
            raise TellableError("the model's errors are no longer finite. Lower training.learning_rate")
        rank = min(max(math.ceil(given["<quantile>"] * count - 0.001), 1), count)  # float32 may lie just above
        return float(errors[rank - 1])

    usual, lately = error(train, "threshold"), error(recent, "recent") if recent else 0.0
    return with_threshold(program, values, max(given["<margin>"] * max(usual, lately), _LEAST_THRESHOLD))


def with_threshold(program: Program, values: Values, threshold: float | None) -> Values:
    return values if threshold is None else _with_constants(program, values, {"<threshold>": threshold})


def filled(model_file: bytes, layout: bytes, values: Values) -> bytes:
    """The file with these values where the layout says: weights, buffers, then as many constants as it names."""
    own = b"".join(map(to_bytes, (values.weights, values.buffers, values.constants)))
    file, taken = bytearray(model_file), 0
    for offset, length in to_array(layout, (len(layout) // 8, 2), "<u4").tolist():
        if offset:
            file[offset : offset + length] = own[taken : taken + length]
        taken += length
    if not 4 * (values.weights.size + values.buffers.size) <= taken <= len(own) or len(file) != len(model_file):
        raise ProtocolError("the model file does not fit this device's own weights")
    return bytes(file)


def _scaling(samples: Samples) -> Floats:
    if samples not in _scalings:
        _scalings[samples] = mean_and_deviation(channel_sums(samples), len(samples))
    return _scalings[samples]


def _with_constants(program: Program, values: Values, named: dict[str, ArrayLike]) -> Values:
    constants = values.constants.copy()
    for slot in program.given_constants:
        if slot.name in named:
            slot.view(constants)[...] = named[slot.name]
    return replace(values, constants=constants)
