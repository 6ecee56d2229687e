"""A network as passes of kernel calls, and what an engine must know to feed them."""

from dataclasses import dataclass, replace

from edgefl_device.engines.native.frozen_layers import Part, cut
from edgefl_device.engines.native.layer_list import LayerList, UncoveredError
from edgefl_device.engines.native.layers import MOST_VALUES
from edgefl_device.engines.native.layout import LINE, Layout, padded
from edgefl_device.engines.native.network import Walk
from edgefl_device.engines.native.rules.arranging import copy
from edgefl_device.engines.native.tensors import COUNT, Tensor
from edgefl_device.engines.native.writer import Writer
from edgefl_device.program import Program
from edgefl_kernels.training import frame
from edgefl_kernels.training.code import FRAME, Address, Code, Pass, Variable
from edgefl_kernels.training.cpu import Cpu

_MOST_SAMPLE_SIZE = 16 * MOST_VALUES
_TOTAL, _LOSS = Variable(frame.TOTAL), Address(frame.RATES, 2 * frame.LOSS)


@dataclass(frozen=True)
class Schedule:
    """A row of extras holds outputs or targets, then features or prototypes, the pull and each mask's seed."""

    entry: str
    passes: dict[str, Code]
    layout: Layout
    outputs: slice  # of a row of extras
    features: slice
    pull: int
    extra_size: int
    x_size: int
    scaling: int  # in the constants: a mean for each value of a sample, and later the inverse deviations
    offsets: int  # in the constants: what is added to each score
    piece: int  # the samples that are best taken at once
    work: int

    @property
    def inverses(self) -> int:
        return self.scaling + padded(self.x_size, LINE)


def passes_of(program: Program, layers: LayerList, target: Cpu) -> dict[str, Code]:
    frozen, training = plan_training(program, layers, target)
    return training.passes | plan_forward(program, layers, target).passes | (frozen.passes if frozen else {})


def plan_training(program: Program, layers: LayerList, target: Cpu) -> tuple[Schedule | None, Schedule]:
    """Where there is a schedule of frozen layers, the other takes its outputs in place of samples."""
    frozen, rest = cut(program, layers.training)
    return _planned(program, frozen, target, "encode") if frozen else None, _planned(program, rest, target, "train")


def plan_forward(program: Program, layers: LayerList, target: Cpu) -> Schedule:
    return _planned(program, Part(layers.forward, layers.forward.shapes(program, program.shape)), target, "evaluate")


def _planned(program: Program, part: Part, target: Cpu, entry: str) -> Schedule:
    size = _plan(program, part, target, entry, 1 << 30).layout.sizes[frame.SAMPLES]
    if size > _MOST_SAMPLE_SIZE:
        raise UncoveredError("a sample's activations are too large")
    # An odd number of lines apart, the same tensor of several samples spreads over the cache's sets.
    return _plan(program, part, target, entry, size | LINE)


def _plan(program: Program, part: Part, target: Cpu, entry: str, sample_size: int) -> Schedule:
    layout, training, network, shapes = (
        Layout(program, target.lanes, sample_size),
        entry == "train",
        part.network,
        part.shapes,
    )
    writer = Writer(program, target, layout, training=training)
    x_size, outputs, features = shapes[0][2], shapes[network.outputs][2], program.feature_width
    with_features = program.prototypes if training else entry == "evaluate"
    start = padded(outputs, LINE)
    pull = start + with_features * padded(features, LINE)
    writer.seeds, writer.extra_size = Address(frame.EXTRAS, pull + 1), pull + 1 + len(program.masks)
    scaling = layout.reserve(frame.CONSTANTS, 2 * padded(x_size, LINE))
    offsets = layout.reserve(frame.CONSTANTS, outputs)

    walk = Walk(writer, network, shapes, {network.outputs, *[network.features] * with_features})
    raw, scales = (
        (Address(frame.X), Address(frame.X), Variable(frame.X_BYTES)),
        (scaling, scaling + padded(x_size, LINE)),
    )
    writer.code.call("moving.standardise", walk.tensors[0].origin, sample_size, raw, scales, COUNT, x_size)
    walk.forward()

    def extras(number: int, offset: int) -> tuple[Tensor, Tensor]:
        tensor = walk.tensors[number]
        return tensor, replace(tensor, origin=Address(frame.EXTRAS, offset), strides=(writer.extra_size, 0, 0))

    if training:
        _loss(writer, *extras(network.outputs, 0), offsets)
        if program.prototypes:
            _squared_error(writer, *extras(network.features, start), Address(frame.EXTRAS, pull), writer.extra_size)
        walk.backward()
        if not layout.places[frame.WEIGHTS].all() or not layout.places[frame.BUFFERS].all():
            raise UncoveredError("it trains tensors that belong to none of its layers")
        passes = {"prepare": writer.prepare, "gradient": writer.whole(), "finish": writer.finish}
        passes |= {name: _entry(name, *passes) for name in ("train", "clipped_sum")} | writer.stages
    else:
        for source, row in [extras(network.outputs, 0), *[extras(network.features, start)] * with_features]:
            copy(writer, row, source, adds=False)
        passes = {f"{entry}.prepare": writer.prepare, f"{entry}.forward": writer.code}
        passes[entry] = _entry("evaluate", f"{entry}.forward")
    piece = writer.piece(sample_size, layout.sizes[frame.WEIGHTS])
    rows = slice(outputs), slice(start, start + features)
    return Schedule(
        entry,
        passes,
        layout,
        *rows,
        pull,
        writer.extra_size,
        x_size,
        scaling.offset,
        offsets.offset,
        piece,
        writer.work,
    )


def _entry(name: str, *passes: str) -> Code:
    code = Code()
    code.call(f"steps.{name}", FRAME, *map(Pass, passes))
    return code


def _loss(writer: Writer, y: Tensor, targets: Tensor, offsets: Address) -> None:
    if writer.program.loss == "cross_entropy":
        planes = writer.slopes(y)[0].rows, y.rows, targets.rows
        writer.code.call("losses.cross_entropy", planes, offsets, _LOSS, COUNT, y.width // writer.lanes, _TOTAL)
    else:
        _squared_error(writer, y, targets, writer.layout.literal([1 / y.channels]), 0)


def _squared_error(writer: Writer, y: Tensor, targets: Tensor, weights: Address, step: int) -> None:
    planes = writer.totals(y).rows, y.rows, targets.rows
    writer.code.call("losses.squared_error", planes, weights, step, _LOSS, COUNT, y.width // writer.lanes, _TOTAL)
