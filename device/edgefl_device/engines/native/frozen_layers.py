"""Cuts a network where training begins. What comes before gives the same for a sample in every epoch."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from edgefl_device.engines.native import layers
from edgefl_device.engines.native.layer_list import Network
from edgefl_device.engines.native.layers import MOST_VALUES, Arrange, Run, Shape
from edgefl_device.program import CLASSIFIER, Program


@dataclass(frozen=True)
class Part:
    network: Network
    shapes: list[Shape]  # of every tensor


def cut(program: Program, network: Network) -> tuple[Part | None, Part]:
    """The frozen layers, if they are worth it, whose outputs are one row; and the others, which then start from it."""
    whole = Part(network, shapes := network.shapes(program, program.training_shape))
    numbered, frozen = dict(enumerate(network.layers, 1)), {0}
    for number, layer in numbered.items():
        varies = isinstance(layer, layers.Dropout) or (isinstance(layer, layers.BatchNorm) and layer.batch)
        if frozen.issuperset(layer.sources) and not varies and not layer.names((*program.weights, *program.buffers)):
            frozen.add(number)
    used = {network.outputs, network.features}.union(*(own.sources for n, own in numbered.items() if n not in frozen))
    edge = sorted(used & frozen)
    sizes = [math.prod(shapes[number]) for number in edge]
    works = any(isinstance(numbered[number], layers.Convolution | layers.Recurrent) for number in frozen - {0})
    # Other objectives compare the outputs with the sample itself.
    if not works or 0 in edge or sum(sizes) > MOST_VALUES or program.loss not in (CLASSIFIER, "regression"):
        return None, whole
    row, starts = (1, 1, sum(sizes)), [sum(sizes[:n]) for n in range(len(sizes))]
    runs = tuple(Run(0, start, ((size, 1, 1),)) for start, size in zip(starts, sizes, strict=True))
    joined = Arrange(sources=tuple(edge), shape=row, runs=runs)
    for number, run in zip(edge, runs, strict=True):
        numbered[number] = Arrange(sources=(0,), shape=shapes[number], runs=(Run(run.to, 0, run.axes),))
    before = Network((*network.layers, joined), len(shapes), len(shapes))
    return Part(before, [*shapes, row]), Part(replace(network, layers=tuple(numbered.values())), [row, *shapes[1:]])
