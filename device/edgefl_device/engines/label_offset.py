"""Logit adjustment (Menon et al., 2021): in training, a device's scores lean toward the classes that it holds."""

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import TellableError
from edgefl_device.engines.base import Data
from edgefl_device.program import Program, Slot

_LEAST_SHARE = 1e-8  # that of a class which the device lacks
_VALUES_AT_ONCE = 1 << 18


def offset_bias(program: Program) -> Slot:
    """The bias through which an offset reaches the scores."""
    if program.head is None or program.head[1] is None:
        raise TellableError(
            "training.label_offset needs scores that come from a last, trainable nn.Linear with a bias."
        )
    return program.head[1]


def label_offsets(program: Program, data: Data, strength: float) -> NDArray[np.float32]:
    """strength · log(each class's share of the samples)."""
    offset_bias(program)
    counts, step = np.zeros(program.outputs), max(1, _VALUES_AT_ONCE // program.outputs)
    for start in range(0, len(data), step):
        labels = data.targets(np.arange(start, min(start + step, len(data)))).argmax(axis=1)
        counts += np.bincount(labels, minlength=program.outputs)
    return (strength * np.log(np.maximum(counts / len(data), _LEAST_SHARE))).astype(np.float32)
