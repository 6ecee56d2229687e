"""A bound on the native engine's memory, from the list of layers alone."""

import math
from dataclasses import dataclass

from edgefl_device.engines.native.layer_list import UncoveredError, read_layers
from edgefl_device.engines.native.layers import Norm, Recurrent
from edgefl_device.engines.native.layout import LINE, padded
from edgefl_device.program import Program
from edgefl_kernels.training.frame import NORM_ROWS

_BYTES_PER_VALUE = 48  # of the model: its packed and transposed copies, and the tables of where each went


@dataclass(frozen=True)
class Footprint:
    fixed: int = 0  # bytes, beyond what any engine holds
    sample: int = 0  # for each sample in hand


def footprint(program: Program) -> Footprint:
    try:
        network = read_layers(program).training
    except UncoveredError:
        return Footprint()
    shapes, floats = network.shapes(program, program.training_shape), 2 * math.prod(program.shape)
    for layer, (rows, columns, channels) in zip(network.layers, shapes[1:], strict=True):
        copies = 8 if isinstance(layer, Recurrent) else 2  # values and slopes, and any gates
        positions = (rows + 2 * (rows > 1)) * (columns + 2 * (columns > 1))
        floats += (copies * positions + NORM_ROWS * isinstance(layer, Norm)) * padded(channels, LINE // 2)
    return Footprint(_BYTES_PER_VALUE * (program.weight_count + program.constant_count), 4 * floats)
