"""The native engine's memory."""

from dataclasses import dataclass

from edgefl_device.engines.native.plan import Schedule
from edgefl_device.program import Program
from edgefl_kernels.training import frame

_PLANNING = 24  # bytes for each value of the largest tensor, while its places are worked out


@dataclass(frozen=True)
class Footprint:
    fixed: int = 0  # bytes, beyond what any engine holds
    sample: int = 0  # for each sample in hand


def footprint_of(program: Program, training: Schedule, forwards: list[Schedule], threads: int) -> Footprint:
    """Each schedule has its own packed copy of the model, and a table of where each value went."""
    fixed = _PLANNING * max(slot.size for slot in (*program.weights, *program.constants))
    for layout in (plan.layout for plan in (training, *forwards)):
        own = layout.sizes[frame.OWN] + layout.sizes[frame.WEIGHTS] * (layout is training.layout)
        fixed += sum(4 * layout.sizes[region] + places.nbytes for region, places in layout.places.items())
        fixed += 4 * threads * own
    fixed += sum(4 * threads * plan.piece * plan.layout.sample_size for plan in forwards)
    fixed -= 4 * program.weight_count  # every engine holds one gradient
    return Footprint(fixed, 4 * training.layout.sample_size)


def checking_bytes(program: Program) -> int:
    """About what it takes to run a model on both engines."""
    return 130_000_000 + 100 * (program.weight_count + program.constant_count) + 25 * program.sample_bytes
