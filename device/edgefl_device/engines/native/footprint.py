"""A bound on the native engine's memory, from the list of layers alone."""

import math
from dataclasses import dataclass

from edgefl_device.engines.native.layer_list import UncoveredError, read_layers
from edgefl_device.engines.native.layers import Norm, Recurrent
from edgefl_device.engines.native.layout import LINE, padded
from edgefl_device.engines.native.plan import Schedule
from edgefl_device.program import Program
from edgefl_kernels.training import frame
from edgefl_kernels.training.frame import NORM_ROWS

_BYTES_PER_VALUE = 48  # of the model: its packed and transposed copies, and the tables of where each went
_PLANNING = 24  # bytes for each value of the largest tensor, while its places are worked out


@dataclass(frozen=True)
class Footprint:
    fixed: int = 0  # bytes, beyond what any engine holds
    sample: int = 0  # for each sample in hand


def footprint_of(program: Program, training: Schedule, evaluation: Schedule, threads: int) -> Footprint:
    """Each schedule has its own packed copy of the model, and a table of where each value went."""
    fixed = _PLANNING * max(slot.size for slot in (*program.weights, *program.constants))
    for layout in (training.layout, evaluation.layout):
        own = layout.sizes[frame.OWN] + layout.sizes[frame.WEIGHTS] * (layout is training.layout)
        fixed += sum(4 * layout.sizes[region] + places.nbytes for region, places in layout.places.items())
        fixed += 4 * threads * own
    fixed += 4 * threads * evaluation.piece * evaluation.layout.sample_size
    return Footprint(fixed, 4 * training.layout.sample_size)


def checking_bytes(program: Program) -> int:
    """About what the compiler takes to run a model on both engines, beyond what it takes for any."""
    return 100 * (program.weight_count + program.constant_count) + 25 * program.sample_bytes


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
