"""Activations, dropout, sums and products."""

from dataclasses import replace

from edgefl_device.engines.native.layers import Activation, Add, Dropout, Multiply
from edgefl_device.engines.native.rules.arranging import copy
from edgefl_device.engines.native.tensors import COUNT, Tensor
from edgefl_device.engines.native.writer import Backward, Step, Writer
from edgefl_kernels.training.frame import ACTIVATIONS


def activation(writer: Writer, layer: Activation, step: Step) -> Backward:
    present = (writer.layout.channel_values(None, step.x.channels, 1.0).values, 0, 0)
    function = ACTIVATIONS.index(layer.function), layer.a, layer.b
    writer.sweep("activations.activate", [step.y, step.x], function, given=[present])

    def backward(slopes: Tensor) -> None:
        totals, adds = writer.slopes(step.x)
        writer.sweep("activations.activate_back", [totals, slopes, step.x, step.y], function, adds, given=[present])

    return backward


def dropout(writer: Writer, layer: Dropout, step: Step) -> Backward:
    def drop(y: Tensor, x: Tensor, adds: bool) -> None:
        with writer.code.loop(COUNT) as n:
            seed, keep = (writer.seeds + layer.mask).at(n, writer.extra_size), writer.program.masks[layer.mask].keep
            planes = y.sample(n).plane, x.sample(n).plane
            writer.code.call(
                "elementwise.dropout", planes, seed, x.size, x.width // writer.lanes, layer.numbering, keep, adds
            )

    def backward(slopes: Tensor) -> None:
        totals, adds = writer.slopes(step.x)
        drop(totals, slopes, adds)

    drop(step.y, step.x, False)
    return backward


def add(writer: Writer, layer: Add, step: Step) -> Backward:
    writer.sweep("elementwise.add", [step.y, *step.sources], step.bounds)

    def backward(slopes: Tensor) -> None:
        writer.unclamp(slopes, step)
        for x in step.sources:
            if x in writer.learnt:
                totals, adds = writer.slopes(x)
                copy(writer, totals, slopes, adds=adds)

    return backward


def multiply(writer: Writer, layer: Multiply, step: Step) -> Backward:
    def spread(x: Tensor) -> Tensor:
        return x if x.size == step.y.size else replace(x, size=step.y.size, strides=(x.strides[0], 0, 0))

    writer.sweep("elementwise.multiply", [step.y, *map(spread, step.sources)], False)

    def backward(slopes: Tensor) -> None:
        for x, other in (step.sources, step.sources[::-1]):
            if x in writer.learnt:
                writer.sweep("elementwise.multiply", [spread(writer.totals(x)), slopes, spread(other)], True)

    return backward
